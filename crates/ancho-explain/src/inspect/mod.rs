//! Looking at a sandboxed process from outside.
//!
//! All of this comes from the kernel, or from the process that launched the sandbox. A program in
//! a sandbox can dress a child up as another sandbox, so only the outermost counts.

mod descriptors;
mod lineage;
mod record;

use std::path::PathBuf;
use std::time::Duration;

use ancho_agent::Status;
use ancho_plan::Error;
use ancho_policy::{Engine, Grant, Map};

pub use self::descriptors::Descriptor;
#[doc(hidden)]
pub use self::record::Origin;
use self::record::{Record, RecordedGrant};

/// A host publishes its record a moment after the start.
const ATTEMPTS: u32 = 100;
const PAUSE: Duration = Duration::from_millis(20);

/// A process in a sandbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// The process.
    pub pid: i32,
    /// The name that it has given itself.
    pub name: String,
    /// The process that launched the sandbox, and vouches for the rest.
    pub host: i32,
    /// That process's executable.
    pub host_program: PathBuf,
    /// The engine that enforces the policy.
    pub engine: Engine,
    /// What the policy granted at the start, and what the program needs in order to run.
    pub grants: Vec<Grant>,
    /// What every sandbox gets.
    pub default_grants: Vec<Grant>,
    /// The patterns that are denied.
    pub denials: Vec<String>,
    /// The patterns that are masked.
    pub masks: Vec<String>,
    /// What appears at another path.
    pub maps: Vec<Map>,
    /// The policy's network and limits, as the names of flags and their values.
    pub flags: Vec<(String, String)>,
    /// Its descriptors, unless it has made itself non-dumpable.
    pub descriptors: Option<Vec<Descriptor>>,
}

/// Inspects `process` if it is in a sandbox, or else the program of the one that it has launched.
pub fn inspect(process: u32) -> Result<Option<Inspection>, Error> {
    let pid = process.cast_signed();
    let status = Status::of(pid).map_err(|errno| {
        Error::cannot(format_args!("inspect {process}"), errno)
            .with_help("`ps -e` lists the processes")
    })?;
    let pid = status.number("Tgid").unwrap_or(pid);
    let Some((pid, keeper)) = lineage::subject(pid) else {
        return Ok(None);
    };
    let host = lineage::parent(keeper).unwrap_or(0);
    let record = await_record(host, keeper)?;
    let engines = [Engine::View, Engine::Agent, Engine::Lean];
    let engine = engines
        .into_iter()
        .find(|it| it.to_string() == record.engine);
    let grants = |is_default| {
        let chosen = record
            .grants
            .iter()
            .filter(|it| it.is_default == is_default);
        widest(chosen.filter_map(RecordedGrant::grant))
    };
    let maps = record.maps.iter().map(|(inside, outside)| Map {
        inside: inside.into(),
        outside: outside.into(),
    });
    Ok(Some(Inspection {
        pid,
        name: lineage::name(pid).unwrap_or_default(),
        host,
        host_program: std::fs::read_link(format!("/proc/{host}/exe")).unwrap_or_default(),
        engine: engine.ok_or_else(|| unvouched(host))?,
        grants: grants(false),
        default_grants: grants(true),
        maps: maps.collect(),
        descriptors: descriptors::of(pid, &record),
        denials: record.denials,
        masks: record.masks,
        flags: record.flags,
    }))
}

/// The grants, less each that the next or the last, of the same path, covers.
fn widest(grants: impl Iterator<Item = Grant>) -> Vec<Grant> {
    let covers = |one: &Grant, other: &Grant| {
        one.path == other.path && one.privileges.covers(&other.privileges)
    };
    let mut kept: Vec<Grant> = Vec::new();
    for grant in grants {
        kept.pop_if(|last| covers(&grant, last));
        if !kept.last().is_some_and(|last| covers(last, &grant)) {
            kept.push(grant);
        }
    }
    kept
}

fn await_record(host: i32, keeper: i32) -> Result<Record, Error> {
    for _ in 0..ATTEMPTS {
        let record = Record::read(host, keeper).map_err(|cause| {
            Error::cannot(
                format_args!("look into {host}, which launched the sandbox"),
                cause,
            )
            .with_help("inspect it as the user who started it")
        })?;
        match record {
            Some(record) => return Ok(record),
            None => std::thread::sleep(PAUSE),
        }
    }
    Err(unvouched(host))
}

fn unvouched(host: i32) -> Error {
    Error::refused(format!(
        "cannot inspect the sandbox: {host}, which launched it, has published nothing about it"
    ))
    .with_help(
        "use the same version of ancho; a library's host publishes once it waits for the sandbox",
    )
}
