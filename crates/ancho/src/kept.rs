//! `ancho kept`.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ancho_config::{Kind, Stored};
use ancho_plan::text::{nearest, shown};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;

use crate::failure::Failure;
use crate::output::print;
use crate::util::real;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Kept {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Remove kept homes and caches, with all that they hold
    Remove(Remove),
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true))]
struct Remove {
    /// A name from the list, or the path of a project, such as `.`, for all that it has
    #[arg(value_name = "NAME|PROJECT", group = "which")]
    names: Vec<String>,
    /// Every cache
    #[arg(long, group = "which")]
    caches: bool,
    /// All that belongs to projects whose directories are gone
    #[arg(long, group = "which")]
    gone: bool,
    /// Every home and cache
    #[arg(long, group = "which")]
    all: bool,
}

impl Kept {
    pub fn run(self) -> Result<u8, Failure> {
        let all = Stored::all().map_err(|cause| {
            Failure::new(format!("cannot list the kept homes and caches: {cause}"))
                .with_help("check the modes of ~/.local/share/ancho and ~/.cache/ancho")
        })?;
        match self.action {
            Some(Action::Remove(remove)) => remove.run(&all),
            None if self.json => print(as_json(&all)).map(|()| 0),
            None => print(as_table(&all)).map(|()| 0),
        }
    }
}

impl Remove {
    fn run(self, all: &[Stored]) -> Result<u8, Failure> {
        // A misspelt name is found before anything is removed.
        for name in &self.names {
            if !all.iter().any(|it| is_called(it, name)) {
                let help = match nearest(name, all.iter().map(|it| it.name.as_str())) {
                    Some(near) => format!("did you mean {near}?"),
                    None => "`ancho kept` lists them".to_owned(),
                };
                let message = format!("nothing is kept for {}", shown(name));
                return Err(Failure::new(message).with_help(&help));
            }
        }
        let is_chosen = |it: &&Stored| {
            self.all
                || self.caches && it.kind == Kind::Cache
                || self.gone && it.is_orphan
                || self.names.iter().any(|name| is_called(it, name))
        };
        let mut status = 0;
        for stored in all.iter().filter(is_chosen) {
            let what = format!("the {} {}", kind(stored), stored.name);
            match stored.remove(remove_tree) {
                Ok(()) => print(format!("removed {what}\n"))?,
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    let failure = Failure::new(format!("cannot remove {what}: it is in use"));
                    status = failure.with_help("end its sandboxes first").report();
                }
                Err(cause) => {
                    let failure = Failure::new(format!("cannot remove {what}: {cause}"));
                    let help = format!("see what is left in {}", shown(&stored.folder));
                    status = failure.with_help(&help).report();
                }
            }
        }
        Ok(status)
    }
}

/// Removes the caches that no run can use again. Without this, each job that builds in a new
/// temporary folder would leave one behind.
pub fn remove_orphans() {
    for stored in Stored::all().into_iter().flatten() {
        if stored.kind == Kind::Cache && stored.is_orphan {
            // One that is in use stays for the next time.
            let _ = stored.remove(remove_tree);
        }
    }
}

fn remove_tree(folder: &Path) -> io::Result<()> {
    Ok(ancho_sandbox::remove_tree(folder)?)
}

fn is_called(stored: &Stored, name: &str) -> bool {
    if name.contains('/') || name == "." || name == ".." {
        return stored.project == Some(real(Path::new(name)));
    }
    stored.name == name
}

fn kind(stored: &Stored) -> &'static str {
    match stored.kind {
        Kind::Home => "home",
        Kind::Cache => "cache",
    }
}

/// The bytes of disk that `folder` takes, as far as it can be read. No link is followed.
fn disk_usage(folder: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(folder).follow_root_links(false);
    let files = entries.into_iter().flatten().flat_map(|it| it.metadata());
    let mut seen = HashSet::new();
    let once = files.filter(|file| file.nlink() == 1 || seen.insert(file.ino()));
    once.map(|file| file.blocks() * 512).sum()
}

fn as_table(all: &[Stored]) -> String {
    if all.is_empty() {
        return "No home or cache is kept.\n".to_owned();
    }
    let mut rows = vec![["KIND", "NAME", "SIZE", "USED", "PROJECT"].map(String::from)];
    for stored in all {
        let project = match &stored.project {
            Some(path) if stored.is_orphan => format!("{} (gone)", shown(path)),
            Some(path) => shown(path),
            None => "any".to_owned(),
        };
        let mut day = humantime::format_rfc3339_seconds(stored.used).to_string();
        day.truncate("YYYY-MM-DD".len());
        let size = format!("{}M", disk_usage(&stored.folder).div_ceil(1 << 20));
        rows.push([kind(stored).into(), stored.name.clone(), size, day, project]);
    }
    let width = rows.iter().map(|row| row[1].chars().count()).max();
    let width = width.unwrap_or_default();
    let lines = rows.iter().map(|[kind, name, size, used, project]| {
        format!("{kind:5}  {name:width$}  {size:>6}  {used:10}  {project}\n")
    });
    lines.collect()
}

fn as_json(all: &[Stored]) -> String {
    let entries = all.iter().map(|stored| {
        json!({
            "kind": kind(stored),
            "name": stored.name,
            "directory": stored.folder.to_string_lossy(),
            "project": stored.project.as_deref().map(Path::to_string_lossy),
            "gone": stored.is_orphan,
            "bytes": disk_usage(&stored.folder),
            "used": humantime::format_rfc3339_seconds(stored.used).to_string(),
        })
    });
    format!(
        "{:#}\n",
        json!({"version": 1, "kept": Vec::from_iter(entries)})
    )
}
