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

fn create(features: &Features) -> Result<Ruleset, Error> {
    Ruleset::new(features).map_err(|cause| Error::cannot("make a Landlock ruleset", cause))
}

fn allow(
    ruleset: &Ruleset,
    path: &Path,
    is_directory: bool,
    access: FileAccess,
) -> Result<(), Error> {
    if access.is_empty() {
        return Ok(());
    }
    let opened = super::nested::open_source(path);
    let allowed = opened.and_then(|fd| match is_directory {
        true => ruleset.allow_beneath(fd.as_fd(), access),
        false => ruleset.allow_file(fd.as_fd(), access),
    });
    match allowed {
        // What has gone since the survey is not granted.
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(Error::cannot(format_args!("grant {}", shown(path)), errno)),
    }
}

/// Allows `access` on an item's files on the host. For a file that may be replaced, only a rule
/// on its directory can.
fn allow_item(ruleset: &Ruleset, item: &Item, access: FileAccess) -> Result<(), Error> {
    match &item.source {
        Source::Host(source) if item.is_slot => {
            allow(ruleset, source.parent().unwrap_or(source), true, access)
        }
        Source::Host(source) => allow(ruleset, source, item.is_directory(), access),
        Source::Proc | Source::Ptys => allow(ruleset, &item.path, true, access),
        _ => Ok(()),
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
    let is_readable = |item: &Item| item.fit != Fit::Shown || item.reach.contains(Rights::READ);
    layout.items.iter().all(is_readable)
}

/// The program's ruleset. It refuses every port, and every socket and process outside itself.
pub(super) fn of_program(
    host: &Host,
    engine: Engine,
    layout: &Layout,
    descriptors: &Descriptors,
    scratch: Option<&Path>,
) -> Result<Ruleset, Error> {
    let ruleset = create(&host.landlock)?;
    let blanket = if engine == Engine::View && reads_everything(layout) {
        Rights::READ_ONLY
    } else {
        Rights::empty()
    };
    for item in &layout.items {
        let rights = match (engine, item.fit, &item.source) {
            (Engine::Agent, ..) | (_, Fit::Served, _) => item.reach & Rights::EXEC,
            // The view's own file systems get their rules when they are made.
            (Engine::View, _, Source::Proc | Source::Ptys) | (_, _, Source::Ptys) => continue,
            (_, Fit::Shown, _) => item.reach & Rights::READ_ONLY,
            _ if item.path == Path::new("/dev/ptmx") => continue,
            _ => item.reach,
        };
        // Landlock walks up from each file that is opened to the nearest rule, and most are in `/usr`.
        if item.fit == Fit::Served || !blanket.contains(rights) || item.path.as_os_str() == "/usr" {
            allow_item(&ruleset, item, access(rights))?;
        }
    }
    if engine == Engine::Agent {
        scratch.map_or(Ok(()), |scratch| allow(&ruleset, scratch, true, EXECUTE))?;
    } else {
        allow_descriptors(&ruleset, descriptors, Rights::READ | Rights::OVERWRITE);
    }
    Ok(ruleset)
}

/// The ruleset of the agent and the keeper, which bounds the harm of a mistake in a handler. The
/// program's is nested in it, which is what lets the agent read the program and not the reverse.
pub(super) fn of_agent(
    host: &Host,
    layout: &Layout,
    descriptors: &Descriptors,
    scratch: &Path,
) -> Result<Ruleset, Error> {
    let files = host.landlock.files & !AccessFs::ResolveUnix;
    let ruleset = create(&Features {
        files,
        network: BitFlags::EMPTY,
        scopes: BitFlags::EMPTY,
        ..host.landlock
    })?;
    for item in &layout.items {
        // A new file is opened as it is made, whatever its creator may do with it afterwards.
        let rights = if item.is_slot {
            Rights::READ_WRITE
        } else {
            item.reach
        };
        allow_item(&ruleset, item, access(rights))?;
    }
    allow_descriptors(&ruleset, descriptors, Rights::all());
    descriptors
        .appended()
        .for_each(|fd| _ = ruleset.allow_file(fd, access(Rights::APPEND)));
    allow(&ruleset, scratch, true, access(Rights::READ_WRITE))?;
    allow(
        &ruleset,
        scratch.parent().unwrap_or(scratch),
        true,
        AccessFs::RemoveDir.into(),
    )?;
    Ok(ruleset)
}
