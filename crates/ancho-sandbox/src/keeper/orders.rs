//! What the launcher and the keeper say to each other.

use std::ffi::CString;
use std::os::fd::RawFd;
use std::time::Duration;

use ancho_limits::{Bounds, Measurement};
use ancho_plan::View;
use serde::{Deserialize, Serialize};

/// The keeper's one message from the launcher. Its descriptors are the pipe for the program's
/// stops, the Landlock ruleset, one for each of `numbers`, the directory if there is one and no
/// view, and then the meter's.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) view: Option<View>,
    /// The instructions of the program's seccomp filter.
    pub(crate) filter: Vec<(u16, u8, u8, u32)>,
    /// Whether the filter asks for a tracer, and so can do without a listener.
    pub(crate) is_traced: bool,
    /// The secret by which the filter tells the launch's own calls from the program's.
    pub(crate) pass: u64,
    /// Where the program starts, if not where the keeper is.
    pub(crate) directory: Option<CString>,
    /// Where it goes from there, once it is confined.
    pub(crate) mapped_directory: Option<CString>,
    pub(crate) program: CString,
    /// From the zeroth.
    pub(crate) arguments: Vec<CString>,
    /// As `NAME=VALUE`.
    pub(crate) environment: Vec<CString>,
    /// Whether the program may have TCP and UDP sockets.
    pub(crate) has_network: bool,
    pub(crate) forbids_core_dumps: bool,
    pub(crate) timeout: Option<Duration>,
    /// The bits of the rights on files that the ruleset handles.
    pub(crate) handled: u64,
    /// The numbers of the program's descriptors.
    pub(crate) numbers: Vec<RawFd>,
    /// The bits of the signals that the program starts with blocked.
    pub(crate) blocked_signals: u64,
    /// The bits of the signals that the program starts with ignored.
    pub(crate) ignored_signals: u64,
    pub(crate) bounds: Option<Bounds>,
}

/// The keeper's second and last answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// The program's wait status, or `None` if its time ran out.
    pub(crate) status: Option<i32>,
    pub(crate) wall_time: Duration,
    pub(crate) measurement: Option<Measurement>,
    /// The names of the processes that outlived the program and had to be killed.
    pub(crate) killed: Vec<String>,
}
