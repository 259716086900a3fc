//! From a refusal to the narrowest flag that lifts it.

use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use ancho_policy::{NetworkAccess, Rights, Target};
use ancho_sys::Errno;
use rustix::fs::Access as Permission;

use super::events::{Process, Refusal};
use super::{Access, Act, Denial, Flag};

/// Why no flag allows an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// A deny pattern covers it.
    Denied,
    /// The file's own permissions refuse it too.
    Permissions,
    /// A grant is named at or beneath it, and so it stays where it is.
    Pinned,
    /// No sandbox may have it.
    Reserved,
    /// A command line cannot hold its name.
    Unnameable,
    /// No sandbox may make this system call, or make it so.
    Unsupported,
    /// The program's system calls are those of another processor.
    Foreign,
    /// A profile leaves the file out on purpose.
    Hidden,
    /// The agent would have to stop the process, which a debugger traces.
    Debugged,
    /// The agent would have to check the new program of a process that a debugger traces.
    Unchecked,
    /// The agent cannot get at the sockets of a process that a debugger traces.
    Unfetched,
    /// Calls reach the agent by ptrace, so nothing else may trace.
    Traced,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Obstacle::Denied => "a --deny covers it, and a deny always wins",
            Obstacle::Permissions => "the file's own permissions refuse it too",
            Obstacle::Pinned => "it would take a file out from under a narrower grant or a --deny",
            Obstacle::Reserved => "no sandbox may have it",
            Obstacle::Unnameable => "a command line cannot hold its name",
            Obstacle::Unsupported => "the sandbox refuses this call whatever is granted",
            Obstacle::Foreign => "each of its system calls gets ENOSYS; use a 64-bit build",
            Obstacle::Hidden => "a profile hides it on purpose",
            Obstacle::Debugged => {
                "a debugger keeps ancho from stopping the process; start it in the directory that it needs, and keep what it runs in a granted directory, not in /tmp or a map"
            }
            Obstacle::Unchecked => {
                "a debugger keeps ancho from checking the new program; leave out --ask, and beside each -w FILE grant its directory with -r"
            }
            Obstacle::Unfetched => {
                "a debugger keeps ancho from stopping the process, and this host refuses pidfd_getfd; let the container make that call, or run without the debugger"
            }
            Obstacle::Traced => {
                "calls reach ancho by ptrace, and a process has one tracer; leave out --intercept ptrace, or skip the search for leaks with --env ASAN_OPTIONS=detect_leaks=0"
            }
        })
    }
}

/// The rights that make a name.
const MAKING: Rights = Rights::CREATE_FILE
    .union(Rights::CREATE_DIR)
    .union(Rights::ADD_SYMLINK)
    .union(Rights::ADD_LINK)
    .union(Rights::RENAME_TO);
/// The rights that take a name away.
pub(super) const REMOVING: Rights = Rights::UNLINK
    .union(Rights::UNLINK_FILE)
    .union(Rights::UNLINK_DIR)
    .union(Rights::UNLINK_SYMLINK);
pub(super) const MOVING: Rights = Rights::RENAME.union(Rights::RENAME_FROM);

/// The denial that `refusal` is, unless its file is missing outside the sandbox too.
pub(super) fn denial(process: &Process, refusal: Refusal) -> Option<Denial> {
    if refusal.wanted.intersects(Rights::SOCKET) {
        let is_socket = refusal.on_host.metadata().ok()?.file_type().is_socket();
        let access = NetworkAccess::Connect(Target::Unix(without_dots(&refusal.path)));
        return is_socket.then(|| of_network(process, &access));
    }
    let (act, remedy) = of_file(refusal)?;
    Some(Denial {
        access: Access::new(process, act),
        remedy,
    })
}

pub(super) fn of_network(process: &Process, access: &NetworkAccess) -> Denial {
    let remedy = match access {
        NetworkAccess::Connect(Target::Abstract(name))
            if name.is_empty() || name.contains(&0) || str::from_utf8(name).is_err() =>
        {
            Err(Obstacle::Unnameable)
        }
        _ => Ok(Flag::for_network(access)),
    };
    Denial {
        access: Access::new(process, Act::of_network(access)),
        remedy,
    }
}

fn of_file(mut refusal: Refusal) -> Option<(Act, Result<Flag, Obstacle>)> {
    let found = refusal.on_host.metadata();
    let found = found.or_else(|_| refusal.on_host.symlink_metadata());
    let is_closed =
        matches!(&found, Err(error) if Errno::from_io_error(error) == Some(Errno::ACCESS));
    let found = found.ok();
    let can_be_made = || refusal.on_host.parent().is_some_and(Path::is_dir);
    match &found {
        // What a dangling link leads to is missing too.
        Some(link) if link.is_symlink() && Rights::READ_ONLY.contains(refusal.wanted) => {
            return None;
        }
        Some(file) if file.is_dir() && refusal.wanted == Rights::READ => {
            refusal.wanted = Rights::CONTENTS;
        }
        Some(_) if refusal.wanted.contains(Rights::APPEND) => refusal.wanted -= Rights::CREATE_FILE,
        Some(_) => {}
        None if refusal.wanted.intersects(MAKING) && can_be_made() => {}
        None if is_closed && !Rights::LOOK.contains(refusal.wanted) => {}
        None => return None,
    }
    let remedy = flag(&refusal, found.as_ref());
    let act = Act::File {
        path: refusal.path,
        rights: refusal.wanted,
    };
    Some((act, remedy))
}

fn flag(refusal: &Refusal, found: Option<&Metadata>) -> Result<Flag, Obstacle> {
    let Refusal {
        path, wanted, held, ..
    } = refusal;
    let on_host = refusal.on_host.as_path();
    if refusal.is_denied {
        return Err(Obstacle::Denied);
    } else if !path.is_absolute() || path.starts_with("/proc") || path.starts_with("/dev/pts") {
        return Err(Obstacle::Reserved);
    } else if *wanted == Rights::RENAME && held.contains(Rights::FILE) {
        return Err(Obstacle::Pinned);
    }
    let is_file = found.is_some_and(Metadata::is_file) && !on_host.is_symlink();
    // A grant of a missing path is for one regular file, whose name must be known beforehand.
    let takes_directory = match found {
        None => !wanted.contains(Rights::CREATE_FILE | Rights::APPEND) || refusal.is_temporary,
        Some(_) if wanted.intersects(MOVING | Rights::ADD_LINK | Rights::RENAME_TO) => true,
        Some(_) => wanted.intersects(REMOVING) && !is_file,
    };
    if !is_permitted(on_host, *wanted, found.is_some(), takes_directory) {
        return Err(Obstacle::Permissions);
    }
    let path = without_dots(path);
    Ok(if takes_directory {
        Flag::Write(path.parent().unwrap_or(&path).to_owned())
    } else if Rights::READ_ONLY.contains(*wanted) {
        Flag::Read(path)
    } else if *wanted - Rights::CREATE_FILE == Rights::APPEND
        && held.is_empty()
        && (is_file || found.is_none())
    {
        // With other rights there already, this grant would replace them.
        Flag::Append(path)
    } else {
        Flag::Write(path)
    })
}

/// Whether the permissions of `file`, or of its directory, would let a grant be used.
fn is_permitted(file: &Path, wanted: Rights, exists: bool, takes_directory: bool) -> bool {
    let directory = file.parent().unwrap_or(file);
    let (path, permission) = if !exists {
        (directory, Permission::WRITE_OK | Permission::EXEC_OK)
    } else if takes_directory || wanted.intersects(REMOVING) {
        (directory, Permission::WRITE_OK)
    } else if wanted.intersects(Rights::OVERWRITE) {
        (file, Permission::WRITE_OK)
    } else if wanted.intersects(Rights::READ | Rights::CONTENTS) {
        (file, Permission::READ_OK)
    } else if wanted.contains(Rights::EXEC) {
        (file, Permission::EXEC_OK)
    } else {
        return true;
    };
    rustix::fs::access(path, permission).is_ok()
}

/// `path` with the host's meaning of any `..` in it.
fn without_dots(path: &Path) -> PathBuf {
    let last = path.ancestors().find(|start| start.ends_with(".."));
    let resolved = last.and_then(|start| {
        let rest = path.strip_prefix(start).ok()?;
        Some(start.canonicalize().ok()?.iter().chain(rest).collect())
    });
    resolved.unwrap_or_else(|| path.to_owned())
}
