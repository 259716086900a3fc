//! Rules: a say on any system call, on top of the grants. A call goes ahead only if all allow it.
//!
//! ```
//! use ancho_policy::Policy;
//! use ancho_policy::rule::{Call, Decision, Rule};
//!
//! #[derive(Debug)]
//! struct KeepLogs;
//!
//! impl Rule for KeepLogs {
//!     fn calls(&self) -> Vec<String> {
//!         vec!["unlink".into()]
//!     }
//!
//!     fn check(&self, call: &Call<'_>) -> Decision {
//!         match call.path.and_then(|path| path.extension()) {
//!             Some(extension) if extension == "log" => Decision::deny(),
//!             _ => Decision::Allow,
//!         }
//!     }
//! }
//!
//! let mut policy = Policy::default();
//! policy.rules.add(KeepLogs);
//! ```

use std::any::Any;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Target;

/// The same number on every architecture of Linux.
const EPERM: i32 = 1;

/// A say on some system calls. It is asked from several threads at once, while the caller waits.
pub trait Rule: fmt::Debug + Send + Sync {
    /// The calls that the rule is about. Each name covers its family, as `open` does `openat`.
    fn calls(&self) -> Vec<String>;

    /// Decides one call. One that names two files, as `rename` does, is asked about for each.
    fn check(&self, call: &Call<'_>) -> Decision;
}

/// A copy of a call's arguments. If the call is allowed, it is made on this same copy.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Call<'a> {
    /// The call that was made, such as `openat`.
    pub name: &'static str,
    /// Its number.
    pub number: i32,
    /// The calling process, as it is numbered outside the sandbox.
    pub process: i32,
    /// The calling thread, likewise.
    pub thread: i32,
    /// The argument registers.
    pub args: [u64; 6],
    /// The file, as an absolute path with no link, `.` or `..` in it.
    pub path: Option<&'a Path>,
    /// The call's flags, wherever this variant of it keeps them.
    pub flags: u32,
    /// Whether the call reads, executes or looks at `path`.
    pub reads: bool,
    /// Whether it writes, creates, changes or removes `path`.
    pub writes: bool,
    /// The one address that a socket call names.
    pub address: Option<&'a Target>,
    /// The arguments of the program that is to be executed, from the zeroth.
    pub arguments: &'a [OsString],
}

/// What a rule says of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// The next rule is asked.
    Allow,
    /// The same, after this warning on standard error.
    Warn(String),
    /// The call fails, and the program runs on.
    Deny {
        /// The call's error, such as `libc::EACCES`.
        errno: i32,
        /// What to say on standard error.
        warning: Option<String>,
    },
    /// The calling process is killed, with this warning.
    Kill(String),
}

impl Decision {
    /// Fails the call with `EPERM`, and says nothing.
    pub fn deny() -> Decision {
        Decision::Deny {
            errno: EPERM,
            warning: None,
        }
    }
}

/// A rule in a shared library, which runs in a process of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plugin {
    /// The library.
    pub path: PathBuf,
    /// What it is told when it is loaded.
    pub argument: Option<OsString>,
}

impl Plugin {
    /// Reads `FILE[=ARGUMENT]`.
    pub fn parse(text: impl AsRef<OsStr>) -> Plugin {
        let parts = text.as_ref().as_bytes().splitn(2, |byte| *byte == b'=');
        let mut parts = parts.map(OsStr::from_bytes);
        Plugin {
            path: parts.next().unwrap_or_default().into(),
            argument: parts.next().map(OsStr::to_owned),
        }
    }
}

/// A sandbox's rules, which are asked in the order of these fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// Those of policy files, in a form that only `ancho-config` makes. Anything else here
    /// refuses the run.
    pub declared: Vec<Arc<dyn Any + Send + Sync>>,
    /// Those of the program that embeds ancho.
    pub embedded: Vec<Arc<dyn Rule>>,
    /// Those in shared libraries.
    pub plugins: Vec<Plugin>,
}

impl Rules {
    /// Adds a rule of the program's own.
    pub fn add(&mut self, rule: impl Rule + 'static) {
        self.embedded.push(Arc::new(rule));
    }

    /// Whether there is no rule of any kind.
    pub fn is_empty(&self) -> bool {
        self.declared.is_empty() && self.embedded.is_empty() && self.plugins.is_empty()
    }
}
