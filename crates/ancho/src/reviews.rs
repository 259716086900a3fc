//! `ancho changes`, `diff`, `apply` and `discard`, and what they share with the end of a run.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use ancho_review::{Change, Review, Selection, Store};
use ancho_sandbox::watch::json::{printable, with_path};
use ancho_sandbox::watch::text::plain;
use clap::Args;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output::{print, remark};
use crate::util::real;

/// Raised when a field of `--json` is removed or changes its meaning.
const VERSION: u32 = 1;

#[derive(Args)]
pub struct Which {
    /// The review. By default, the newest that was started in this directory
    #[arg(value_name = "ID")]
    id: Option<String>,
}

#[derive(Args)]
pub struct Changes {
    #[command(flatten)]
    which: Which,
    /// List the kept reviews instead
    #[arg(long, conflicts_with = "id")]
    list: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    which: Which,
    /// Apply only the changes at and beneath PATH, and keep the rest
    #[arg(long, value_name = "PATH")]
    only: Vec<PathBuf>,
    /// Leave out the changes at and beneath PATH, and keep them
    #[arg(long, value_name = "PATH")]
    except: Vec<PathBuf>,
    /// Overwrite what was also changed outside
    #[arg(long)]
    force: bool,
}

pub fn store() -> Result<Store, Failure> {
    let path = ancho_config::reviews_folder().ok_or_else(|| {
        Failure::new("cannot find the directory of reviews: there is no home directory")
            .with_help("set XDG_STATE_HOME to the whole path of a directory that you can write")
    })?;
    Ok(Store::at(path))
}

/// The review `id`, or else the newest of this folder.
pub fn find(id: Option<&str>) -> Result<Review, Failure> {
    Ok(match id {
        Some(id) => store()?.open(id)?,
        None => store()?.newest_in(&real(Path::new(".")))?,
    })
}

impl Which {
    pub fn diff(self) -> Result<(), Failure> {
        diff(
            &find(self.id.as_deref())?,
            io::stdout().is_terminal(),
            |text| print(text),
        )
    }

    pub fn discard(self) -> Result<(), Failure> {
        discard(&find(self.id.as_deref())?)
    }
}

impl Changes {
    pub fn run(self) -> Result<(), Failure> {
        if self.list {
            return list(self.json);
        }
        let review = find(self.which.id.as_deref())?;
        let changes = review.changes()?;
        if !self.json {
            return print(review.listing(&changes));
        }
        let mut document = described(&review);
        document["changes"] = changes.iter().map(change_as_json).collect();
        print_json(&document)
    }
}

impl Apply {
    pub fn run(self) -> Result<(), Failure> {
        // A link that is changed is named, and not followed.
        let resolve = |path: &PathBuf| match path.parent().zip(path.file_name()) {
            Some((parent, name)) => real(&Path::new(".").join(parent)).join(name),
            None => real(path),
        };
        let selection = Selection {
            only: self.only.iter().map(resolve).collect(),
            except: self.except.iter().map(resolve).collect(),
            force: self.force,
        };
        apply(&find(self.which.id.as_deref())?, &selection)
    }
}

fn list(as_json: bool) -> Result<(), Failure> {
    let all = store()?.all()?;
    if as_json {
        return print_json(&all.iter().map(described).collect());
    }
    let line = |review: &Review| {
        let time = humantime::format_rfc3339_seconds(review.started_at());
        let (id, directory) = (review.id(), plain(review.started_in()));
        let state = if review.is_running() {
            " (running)"
        } else {
            ""
        };
        format!("{id}  {time}  {directory}  {}{state}\n", review.command())
    };
    print(all.iter().map(line).collect::<String>())
}

fn described(review: &Review) -> Value {
    json!({
        "version": VERSION,
        "id": review.id(),
        "directory": review.started_in().to_string_lossy(),
        "command": review.command(),
        "started": humantime::format_rfc3339_seconds(review.started_at()).to_string(),
        "running": review.is_running(),
    })
}

fn change_as_json(change: &Change) -> Value {
    let record = json!({
        "change": change.action(),
        "type": change.file_type(),
        "marks": Vec::from_iter(change.marks.iter().map(|mark| mark.name())),
        "conflict": change.is_conflict,
    });
    with_path(record, &change.path)
}

fn print_json(document: &Value) -> Result<(), Failure> {
    print(printable(&format!("{document:#}\n")))
}

/// `count` changes, in words.
pub fn counted(count: usize) -> String {
    match count {
        1 => "1 change".to_owned(),
        count => format!("{count} changes"),
    }
}

pub fn diff(
    review: &Review,
    is_for_reading: bool,
    mut output: impl FnMut(&[u8]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let changes = review.changes()?;
    let mut write =
        |text: &[u8]| output(text).map_err(|it| ancho_review::Error::refused(it.message));
    let too_large = review.patch(&changes, is_for_reading, &mut write)?;
    if too_large.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(too_large.iter().map(plain)).join(", ");
    let failure = Failure::new(format!("the patch lacks what is too large for it: {names}"));
    Err(failure.with_help("`ancho apply` has no such limit"))
}

pub fn apply(review: &Review, selection: &Selection) -> Result<(), Failure> {
    let (applied, left) = review.apply(selection)?;
    let mut text = format!("applied {}", counted(applied.len()));
    if left > 0 {
        text += &format!("; review {} keeps {left} more", review.id());
    }
    remark(&(text + "\n"));
    Ok(())
}

pub fn discard(review: &Review) -> Result<(), Failure> {
    review.discard()?;
    remark(&format!("discarded review {}\n", review.id()));
    Ok(())
}
