//! Looking at a sandboxed process from outside.
//!
//! All of this comes from the kernel, or from the process that launched the sandbox. A program in
//! a sandbox can dress a child up as another sandbox, so only the outermost counts.

mod descriptors;
mod record;

use std::path::PathBuf;
use std::time::Duration;

use ancho_agent::{Family, Status};
use ancho_policy::{Engine, Grant, Map};

pub use self::descriptors::Descriptor;
pub(crate) use self::record::Origin;
use self::record::Record;
use crate::Error;

const KEEPER: &str = "sandbox-keeper";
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
    let Some((pid, keeper)) = keeper_above(pid)
        .map(|keeper| (pid, keeper))
        .or_else(|| launched_by(pid))
    else {
        return Ok(None);
    };
    let host = parent(keeper).unwrap_or(0);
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
        widest(chosen.filter_map(descriptors::grant))
    };
    let maps = record.maps.iter().map(|(inside, outside)| Map {
        inside: inside.into(),
        outside: outside.into(),
    });
    Ok(Some(Inspection {
        pid,
        name: name(pid).unwrap_or_default(),
        host,
        host_program: std::fs::read_link(format!("/proc/{host}/exe")).unwrap_or_default(),
        engine: engine.ok_or_else(|| unvouched(host))?,
        grants: grants(false),
        default_grants: grants(true),
        maps: maps.collect(),
        descriptors: descriptors::of(pid, &record),
        denials: record.denials,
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

fn parent(pid: i32) -> Option<i32> {
    Status::of(pid).ok()?.number("PPid").filter(|it| *it > 0)
}

fn name(pid: i32) -> Option<String> {
    let name = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// Any process can take a keeper's name, but none can shed a filter or `no_new_privs`.
fn is_kept_by(pid: i32, keeper: i32) -> bool {
    let number = |pid, field| Status::of(pid).ok()?.number::<u32>(field);
    name(keeper).is_some_and(|name| name == KEEPER)
        && number(pid, "NoNewPrivs") == Some(1)
        && number(pid, "Seccomp_filters") > number(keeper, "Seccomp_filters")
}

/// Whether `pid` stands between the keeper and the program, as in a view that is used again.
fn is_starter(pid: i32) -> bool {
    name(pid).is_some_and(|name| name.as_bytes() == ancho_sys::launch::reuse::STARTER.to_bytes())
        && Status::of(pid).is_ok_and(|status| status.words("NSpid").last() == Some("1"))
}

fn keeper_above(pid: i32) -> Option<i32> {
    let ancestors = std::iter::successors(parent(pid), |pid| parent(*pid));
    ancestors.filter(|it| is_kept_by(pid, *it)).last()
}

/// The program and keeper of the first sandbox that `pid` has launched, or that it keeps.
fn launched_by(pid: i32) -> Option<(i32, i32)> {
    let mut candidates = std::iter::once(pid).chain(Family::children(pid));
    candidates.find_map(|keeper| {
        let first_child = |parent| Family::children(parent).first().copied();
        let mut program = first_child(keeper)?;
        if is_starter(program) {
            program = first_child(program)?;
        }
        is_kept_by(program, keeper).then_some((program, keeper))
    })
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
