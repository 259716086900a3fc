//! `ancho inspect`.

use ancho_policy::{Grant, Privileges, Rights};
use ancho_sandbox::inspect::{self, Descriptor, Inspection};
use ancho_sandbox::watch::text::plain;
use clap::Args;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output::print;

/// Raised when a field of the JSON is removed or changes its meaning.
const VERSION: u32 = 1;

#[derive(Args)]
pub struct Inspect {
    /// A process in a sandbox or in capability mode, or the ancho that runs one
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pid: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(self) -> Result<(), Failure> {
        let page = match (inspect::inspect(self.pid)?, self.json) {
            (Some(sandboxed), true) => format!("{:#}\n", sandbox_json(&sandboxed)),
            (Some(sandboxed), false) => sandbox_page(&sandboxed),
            (None, true) => format!("{:#}\n", capsicum_json(&self.capsicum()?)),
            (None, false) => self.capsicum()?.to_string(),
        };
        print(page)
    }

    fn capsicum(&self) -> Result<ancho_cap::Inspection, Failure> {
        ancho_cap::inspect(self.pid).map_err(|cause| {
            Failure::new(format!("cannot inspect {}: {cause}", self.pid)).with_help(
                "only root can inspect another user's process, or one that is not dumpable",
            )
        })
    }
}

fn capsicum_json(process: &ancho_cap::Inspection) -> Value {
    let descriptors = process.descriptors.iter().map(|descriptor| {
        let limit = descriptor.limit.as_ref();
        let rights = limit.map(|limit| limit.rights().to_string());
        json!({
            "number": descriptor.number,
            "kind": descriptor.kind,
            "target": descriptor.target.to_string_lossy(),
            "access": descriptor.access,
            "rights": rights.as_ref().map(|all| all.split(',').collect::<Vec<_>>()),
            "limit": limit.map(ToString::to_string),
        })
    });
    json!({
        "version": VERSION,
        "pid": process.pid,
        "name": process.command,
        "confinement": match process.sandboxed {
            Some(true) => "capability-mode",
            Some(false) => "none",
            None => "unknown",
        },
        "descriptors": descriptors.collect::<Value>(),
    })
}

fn sandbox_json(process: &Inspection) -> Value {
    let grant = |grant: &Grant| {
        json!({
            "path": grant.path.to_string_lossy(),
            "rights": grant.privileges.rights().privileges().collect::<Value>(),
            "privileges": grant.privileges.to_string(),
        })
    };
    let descriptor = |descriptor: &Descriptor| {
        json!({
            "number": descriptor.number,
            "kind": descriptor.kind,
            "target": descriptor.target.to_string_lossy(),
            "rights": descriptor.rights.privileges().collect::<Value>(),
        })
    };
    let maps = process.maps.iter().map(|map| {
        json!({"inside": map.inside.to_string_lossy(), "outside": map.outside.to_string_lossy()})
    });
    let flags = process.flags.iter();
    let descriptors = process.descriptors.as_ref();
    json!({
        "version": VERSION,
        "pid": process.pid,
        "name": process.name,
        "confinement": "sandbox",
        "engine": process.engine.to_string(),
        "host": {"pid": process.host, "program": process.host_program.to_string_lossy()},
        "grants": process.grants.iter().map(grant).collect::<Value>(),
        "default_grants": process.default_grants.iter().map(grant).collect::<Value>(),
        "denials": process.denials,
        "masks": process.masks,
        "maps": maps.collect::<Value>(),
        "flags": flags.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
        "descriptors": descriptors.map(|all| all.iter().map(descriptor).collect::<Value>()),
    })
}

fn sandbox_page(process: &Inspection) -> String {
    let mut lines = vec![
        format!(
            "{} {}: in a sandbox of the {} engine",
            process.pid,
            plain(&process.name),
            process.engine
        ),
        format!(
            "launched by {} {}",
            process.host,
            plain(&process.host_program)
        ),
        "\nGrants".to_owned(),
    ];
    let grant = |it: &Grant| format!("  {:8} {}", summary(&it.privileges), plain(&it.path));
    lines.extend(process.grants.iter().map(grant));
    let denials = process.denials.iter();
    lines.extend(denials.map(|pattern| format!("  deny     {}", plain(pattern))));
    let masks = process.masks.iter();
    lines.extend(masks.map(|pattern| format!("  mask     {}", plain(pattern))));
    let maps = process.maps.iter();
    lines.extend(maps.map(|it| format!("  map      {}={}", plain(&it.inside), plain(&it.outside))));
    let flags = process.flags.iter();
    lines.extend(flags.map(|(name, value)| format!("  {:8} {}", plain(name), plain(value))));
    lines.push(format!(
        "  and the {} that every sandbox gets, which --json lists",
        process.default_grants.len()
    ));
    lines.push("\nDescriptors".to_owned());
    match &process.descriptors {
        Some(all) => lines.extend(all.iter().map(|it| {
            format!(
                "{:4} {:6} {}  {}",
                it.number,
                it.kind,
                plain(&it.target),
                it.rights
            )
        })),
        None => lines.push("  unknown: the process has ended or is not dumpable".to_owned()),
    }
    lines.join("\n") + "\n"
}

/// The flag that gives these privileges, or else their list.
fn summary(privileges: &Privileges) -> String {
    let flags = [
        (Rights::READ_ONLY, "read"),
        (Rights::READ_WRITE, "write"),
        (Rights::APPEND_ONLY, "append"),
    ];
    let flag = flags
        .into_iter()
        .find(|(rights, _)| *privileges == (*rights).into());
    flag.map_or_else(|| privileges.to_string(), |(_, name)| name.to_owned())
}
