//! How likely it is that a program cannot do without what it was denied.

use std::path::Path;

use ancho_policy::{NetworkAccess, Rights, Target};

use super::Act;

/// The system calls that programs try, and do without when they fail.
#[rustfmt::skip]
const OPTIONAL_CALLS: &[&str] = &[
    "file_getattr", "file_setattr", "getxattrat", "io_setup", "io_uring_setup", "ioctl",
    "landlock_create_ruleset", "listmount", "listxattrat", "name_to_handle_at",
    "pidfd_send_signal", "removexattrat", "setsockopt", "setxattrat", "socket", "statmount",
];
/// Where programs look for settings and facts that they have defaults for.
const OPTIONAL_FOLDERS: [&str; 6] = ["/dev", "/etc", "/proc", "/run", "/sys", "/var/run"];

/// From the least likely cause of a failure to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Suspicion {
    /// Programs try this all the time, and go on without it.
    Routine,
    /// It only asked whether a file is there.
    Slight,
    /// It wanted to read, change or reach something in particular.
    Strong,
    /// Nothing can work without it.
    Certain,
}

impl Suspicion {
    pub(super) fn of(act: &Act) -> Suspicion {
        match act {
            Act::Foreign(_) | Act::Descriptor(_) => Suspicion::Certain,
            Act::Call { name, .. } if OPTIONAL_CALLS.contains(name) => Suspicion::Routine,
            Act::File { path, rights } => of_file(path, *rights),
            // The C library asks these before it reads a file.
            Act::Network(NetworkAccess::Connect(Target::Unix(path)))
                if path.iter().any(|name| name == "nscd" || name == "userdb") =>
            {
                Suspicion::Routine
            }
            _ => Suspicion::Strong,
        }
    }
}

fn of_file(path: &Path, rights: Rights) -> Suspicion {
    let only_reads = (Rights::READ_ONLY - Rights::EXEC).contains(rights);
    let is_setting = is_dotfile(path) || OPTIONAL_FOLDERS.iter().any(|it| path.starts_with(it));
    if only_reads && is_setting {
        Suspicion::Routine
    } else if is_setting && !rights.contains(Rights::EXEC) || Rights::LOOK.contains(rights) {
        // A history file or a cache is often done without, too.
        Suspicion::Slight
    } else {
        Suspicion::Strong
    }
}

/// Whether `path` is at or beneath a name in the home folder that starts with a dot.
fn is_dotfile(path: &Path) -> bool {
    let rest = ancho_nss::home().and_then(|home| path.strip_prefix(home).ok());
    rest.is_some_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."))
}
