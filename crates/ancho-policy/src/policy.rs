//! What a sandbox is handed, as its author said it.

use std::ffi::OsString;
use std::fmt;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Editor, Limits, Network, Pattern, Privileges, Rights};

/// Everything that a sandbox is handed. The default is what `ancho run` gives with no flags.
///
/// Relative paths start at the working directory of the process that launches the sandbox.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Policy {
    /// Files and directories. The most specific grant decides.
    pub grants: Vec<Grant>,
    /// What may never be opened or changed, whatever is granted. Masks are among these.
    pub denials: Vec<Pattern>,
    /// Files and directories that appear at another path.
    pub maps: Vec<Map>,
    /// Where the program starts, as the sandbox names it. That grants nothing there.
    pub directory: Option<PathBuf>,
    /// Copies that the sandbox gets in place of the host's files, as under `--review`. `inside` is
    /// the original, without links. The deepest decides, and none of them grants anything.
    #[doc(hidden)]
    pub copies: Vec<Map>,
    /// Sockets.
    pub network: Network,
    /// Variables to set, or without a value to pass on. The last entry for a name decides.
    pub env: Vec<(OsString, Option<OsString>)>,
    /// Descriptors to pass on, besides the standard streams.
    pub keep_fds: Vec<RawFd>,
    /// Leaves out the system, but for the program's own interpreter and libraries.
    pub bare: bool,
    /// The engine to use, or `None` for the cheapest that keeps the whole promise.
    pub engine: Option<Engine>,
    /// Has the agent make every trapped call, with no library in the program to spare it some.
    pub no_fast_path: bool,
    /// Rules that may refuse system calls which the grants allow.
    pub rules: crate::rule::Rules,
    /// How calls reach the agent, or `None` for a seccomp listener if possible, and otherwise ptrace.
    pub intercept: Option<Intercept>,
    /// Bounds on the whole run.
    pub limits: Limits,
    /// Files that say what this or a later sandbox is handed: policy files and plug-ins. Within a
    /// writable grant each is read-only, unless a grant names it.
    pub protected: Vec<PathBuf>,
    /// Who may change some of those for the program.
    #[doc(hidden)]
    pub editor: Option<Arc<dyn Editor>>,
    /// Whether the program may start sandboxes of its own with `ancho run`.
    pub nest: bool,
}

impl Policy {
    /// Whether an editor must see each change at or beneath the resolved `path`.
    #[doc(hidden)]
    pub fn is_edited(&self, path: &Path) -> bool {
        self.editor.as_ref().is_some_and(|it| it.watches(path))
    }
}

/// Privileges on one path and, as they derive, on what is beneath it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grant {
    /// The file or directory. Symbolic links in it are followed when the sandbox starts.
    pub path: PathBuf,
    /// What may be done there.
    pub privileges: Privileges,
    /// Whether the grant is dropped if the path does not exist.
    pub optional: bool,
    /// Whether the grant adds to those above it, as SHILL's do, rather than replacing them.
    pub additive: bool,
}

impl Grant {
    /// Exactly `privileges` on `path`.
    pub fn new(path: impl Into<PathBuf>, privileges: impl Into<Privileges>) -> Grant {
        Grant {
            path: path.into(),
            privileges: privileges.into(),
            optional: false,
            additive: false,
        }
    }

    /// Read, list and execute beneath `path`.
    pub fn read(path: impl Into<PathBuf>) -> Grant {
        Grant::new(path, Rights::READ_ONLY)
    }

    /// Read, list, execute, create, change, rename and delete beneath `path`.
    pub fn write(path: impl Into<PathBuf>) -> Grant {
        Grant::new(path, Rights::READ_WRITE)
    }

    /// Add to the end of the file `path`.
    pub fn append(path: impl Into<PathBuf>) -> Grant {
        Grant::new(path, Rights::APPEND_ONLY)
    }

    /// The same grant, dropped if its path does not exist.
    #[must_use]
    pub fn optional(mut self) -> Grant {
        self.optional = true;
        self
    }

    /// The same grant, adding to those above it.
    #[must_use]
    pub fn additive(mut self) -> Grant {
        self.additive = true;
        self
    }
}

/// Shows `outside` at the path `inside`: read-only, unless `inside` has a grant of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Map {
    /// The path that the sandbox uses.
    pub inside: PathBuf,
    /// What it finds there.
    pub outside: PathBuf,
}

/// How a policy is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// User, mount and PID namespaces that hold only the grants.
    View,
    /// An agent makes every call that names a path.
    Agent,
    /// An agent makes only the calls that Landlock misses. Names and metadata outside the grants
    /// can be looked up, and `/tmp`, `/dev/shm` and `/proc` are not private.
    Lean,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Engine::View => "view",
            Engine::Agent => "agent",
            Engine::Lean => "lean",
        })
    }
}

/// How trapped calls reach the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intercept {
    /// Through a seccomp listener, of which a process can be beneath only one.
    Notify,
    /// By ptrace stops, which is slower, and leaves no room for a debugger in the sandbox.
    Ptrace,
}
