//! The Landlock rulesets: the program's, and where there is no view, the agent's around it.

use std::os::fd::AsFd;
use std::path::Path;

use ancho_policy::{Engine, Rights};
use ancho_sys::Errno;
use ancho_sys::landlock::{AccessFs, BitFlags, Features, FileAccess, Ruleset, make_bitflags};

use super::layout::{Fit, Item, Layout};
use super::survey::Source;
use crate::Error;
use crate::descriptors::Descriptors;
use crate::error::shown;
use crate::host::Host;

/// The kernel opens a program for reading in order to execute it.
const EXECUTE: FileAccess = make_bitflags!(AccessFs::{Execute | ReadFile});
const MAKE: FileAccess = make_bitflags!(AccessFs::{MakeReg | MakeFifo | MakeSock});
const MAKE_ANY: FileAccess =
    make_bitflags!(AccessFs::{MakeReg | MakeFifo | MakeSock | MakeDir | MakeSym | Refer});
const REMOVE_ANY: FileAccess = make_bitflags!(AccessFs::{RemoveFile | RemoveDir | Refer});

/// The least of Landlock's rights with which all of `rights` can be used.
pub(super) fn access(rights: Rights) -> FileAccess {
    let table = [
        (
            Rights::READ,
            make_bitflags!(AccessFs::{ReadFile | IoctlDev}),
        ),
        (
            Rights::APPEND,
            make_bitflags!(AccessFs::{WriteFile | IoctlDev}),
        ),
        (Rights::WRITE, AccessFs::Truncate.into()),
        (Rights::EXEC, EXECUTE),
        (Rights::CONTENTS, AccessFs::ReadDir.into()),
        (Rights::CREATE_FILE, MAKE),
        (Rights::CREATE_DIR, AccessFs::MakeDir.into()),
        (Rights::ADD_SYMLINK, AccessFs::MakeSym.into()),
        (Rights::ADD_LINK | Rights::RENAME_TO, MAKE_ANY),
        (
            Rights::UNLINK_FILE | Rights::UNLINK_SYMLINK,
            AccessFs::RemoveFile.into(),
        ),
        (Rights::UNLINK_DIR, AccessFs::RemoveDir.into()),
        (Rights::LINK, AccessFs::Refer.into()),
        (Rights::RENAME_FROM, REMOVE_ANY),
    ];
    table
        .into_iter()
        .filter(|(any, _)| rights.intersects(*any))
        .fold(BitFlags::EMPTY, |all, (_, access)| all | access)
}

pub(super) fn create(features: &Features) -> Result<Ruleset, Error> {
    Ruleset::new(features).map_err(|cause| Error::cannot("make a Landlock ruleset", cause))
}

/// Adds a rule for `path` to each ruleset that is given any access.
fn allow(
    path: &Path,
    is_directory: bool,
    rules: [(Option<&Ruleset>, FileAccess); 2],
) -> Result<(), Error> {
    let rules =
        rules.map(|(ruleset, access)| ruleset.zip(Some(access).filter(|it| !it.is_empty())));
    if rules.iter().all(Option::is_none) {
        return Ok(());
    }
    let allowed = super::nested::open_source(path).and_then(|fd| {
        let mut rules = rules.into_iter().flatten();
        rules.try_for_each(|(ruleset, access)| match is_directory {
            true => ruleset.allow_beneath(fd.as_fd(), access),
            false => ruleset.allow_file(fd.as_fd(), access),
        })
    });
    match allowed {
        // What has gone since the survey is not granted.
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(Error::cannot(format_args!("grant {}", shown(path)), errno)),
    }
}

/// Where on the host an item's rules go, and whether that is a directory. For a file that may be
/// replaced, only a rule on its directory will do.
fn place_of(item: &Item) -> Option<(&Path, bool)> {
    match &item.source {
        Source::Host(source) if item.is_slot => Some((source.parent().unwrap_or(source), true)),
        Source::Host(source) => Some((source, item.is_directory())),
        Source::Proc | Source::Ptys => Some((&item.path, true)),
        _ => None,
    }
}

/// Lets `/dev/stdout` and its kin be opened as the descriptors behind them were.
fn allow_descriptors(ruleset: &Ruleset, descriptors: &Descriptors, mask: Rights) {
    for (fd, rights) in descriptors.files() {
        // Pipes and sockets are on no file system that Landlock governs, and it says so.
        let _ = ruleset.allow_file(
            fd,
            access(
                if rights.contains(Rights::WRITE) {
                    rights
                } else {
                    rights - Rights::APPEND
                } & mask,
            ),
        );
    }
}

/// Whether one rule on a view's root can allow reading all that is in it.
pub(super) fn reads_everything(layout: &Layout) -> bool {
    let is_readable = |item: &Item| match item.fit {
        Fit::Shown => item.reach.contains(Rights::READ),
        Fit::Exact | Fit::Served => true,
    };
    layout.items.iter().all(is_readable)
}

/// What the kernel is to let the program do with an item, beyond the `blanket` on a view's root.
fn of_program(engine: Engine, item: &Item, blanket: Rights) -> Rights {
    let rights = match (engine, item.fit, &item.source) {
        (Engine::Agent, ..) | (_, Fit::Served, _) => item.reach & Rights::EXEC,
        // The view's own file systems get their rules when they are made.
        (Engine::View, _, Source::Proc | Source::Ptys) | (_, _, Source::Ptys) => Rights::empty(),
        (_, Fit::Shown, _) => item.reach & Rights::READ_ONLY,
        _ if item.path.as_os_str() == "/dev/ptmx" => Rights::empty(),
        _ => item.reach,
    };
    // Landlock walks up from each file that is opened to the nearest rule, and most are in `/usr`.
    match item.fit == Fit::Served || !blanket.contains(rights) || item.path.as_os_str() == "/usr" {
        true => rights,
        false => Rights::empty(),
    }
}

fn of_agent(item: &Item) -> Rights {
    // A new file is opened as it is made, whatever its creator may do with it afterwards.
    match item.is_slot {
        true => Rights::READ_WRITE,
        false => item.reach,
    }
}

/// Fills the `program`'s ruleset, which refuses every port, and every socket and process outside
/// itself.
///
/// Without a view, also returns the ruleset of the agent and the keeper, which bounds the harm of a
/// mistake in a handler. The program's is nested in it, which is what lets the agent read the
/// program and not the reverse.
pub(super) fn lay(
    program: &Ruleset,
    host: &Host,
    engine: Engine,
    layout: &Layout,
    descriptors: &Descriptors,
    scratch: Option<&Path>,
) -> Result<Option<Ruleset>, Error> {
    let of_files = Features {
        files: host.landlock.files & !AccessFs::ResolveUnix,
        network: BitFlags::EMPTY,
        scopes: BitFlags::EMPTY,
        ..host.landlock
    };
    let agent = (engine != Engine::View)
        .then(|| create(&of_files))
        .transpose()?;
    let both = |of_program, of_agent| [(Some(program), of_program), (agent.as_ref(), of_agent)];
    let blanket = match engine == Engine::View && reads_everything(layout) {
        true => Rights::READ_ONLY,
        false => Rights::empty(),
    };
    for item in &layout.items {
        if let Some((path, is_directory)) = place_of(item) {
            let rules = both(
                access(of_program(engine, item, blanket)),
                access(of_agent(item)),
            );
            allow(path, is_directory, rules)?;
        }
    }
    if engine != Engine::Agent {
        allow_descriptors(program, descriptors, Rights::READ | Rights::OVERWRITE);
    }
    if let Some((agent, scratch)) = agent.as_ref().zip(scratch) {
        allow_descriptors(agent, descriptors, Rights::all());
        for fd in descriptors.appended() {
            let _ = agent.allow_file(fd, access(Rights::APPEND));
        }
        let none = BitFlags::EMPTY;
        let executes = if engine == Engine::Agent {
            EXECUTE
        } else {
            none
        };
        allow(scratch, true, both(executes, access(Rights::READ_WRITE)))?;
    }
    Ok(agent)
}
