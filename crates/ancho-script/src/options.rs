use std::ffi::OsString;

use ancho_policy::Engine;

/// How to run a script.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What the script gets from `arguments`.
    pub arguments: Vec<OsString>,
    /// Whether to describe, on standard error, each sandbox and what it was denied.
    pub explain: bool,
    /// Whether to grant each privilege that a contract lacks, and list them all at the end. The script
    /// and its programs can then do anything with the capabilities that they are handed.
    pub debug: bool,
    /// Whether to take over this process's `SIGINT`, `SIGTERM` and `SIGHUP` for good, so that the
    /// script's programs can shut down before it dies. The process must have only one thread.
    pub foreground: bool,
    /// The engine of each sandbox, or `None` for the cheapest that keeps the whole promise.
    pub engine: Option<Engine>,
}
