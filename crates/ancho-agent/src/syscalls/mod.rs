//! The one table of system calls. It yields the filter, the agent's dispatch and the reference page.
//!
//! Of a call's rows, the first that applies decides, and if none does the call is allowed. A call
//! that has no row gets `ENOSYS`.

mod allowed;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod architecture;
mod descriptors;
pub mod fast_path;
mod files;
mod processes;
mod refused;
mod sockets;
mod table;

use ancho_plan::Traps;
use ancho_sys::seccomp::Condition;
use ancho_sys::{Errno, Sysno};

pub use self::refused::UNNUMBERED;
pub use self::table::{RuleCase, Table};
pub(crate) use self::table::{Ruled, Trapped};

/// The traps of a row that applies to every sandbox.
const ALWAYS: Traps = Traps::empty();

/// What the agent is to do for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Make this call on a file.
    File,
    /// Make this rename or link.
    Move,
    /// `TIOCGPTPEER`.
    OpenPtyPeer,
    /// `FS_IOC_SETFLAGS` or `FS_IOC_FSSETXATTR`.
    SetInodeFlags,
    /// `F_SETFL`.
    SetStatusFlags,
    /// `FIOASYNC`.
    SetSignalling,
    /// Make this call on a socket.
    Socket,
    /// Refuse a socket, and tell the hooks.
    RefuseSocket,
    /// Make an emulated netlink socket.
    NetlinkSocket,
    /// Make this call if it is on such a socket.
    NetlinkAddress,
    /// Get or set an option of such a socket.
    NetlinkOption,
    /// Answer one of the `SIOCGIF*` requests.
    InterfaceIoctl,
    /// Check that the process in this argument is in the sandbox.
    OnProcess(usize),
    /// Check that the process whose clock is named is in the sandbox.
    OnClock,
    /// `F_SETOWN`.
    SetOwner,
    /// `capget`.
    GetCapabilities,
    /// `sysinfo`.
    SystemInfo,
    /// Keep System V IPC and message queues to the sandbox's own.
    Ipc,
    /// Signal only the sandbox's processes.
    Kill,
    /// Stop tracing a thread, so that a debugger can.
    Debug,
    /// Connect the caller to its supervisor.
    Nest,
    /// Keep the sealed pages as they are.
    FastPath,
}

/// What happens to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// The kernel makes it.
    Allow,
    /// It fails with this error.
    Refuse(Errno),
    /// It returns zero, and does nothing.
    Skip,
    /// It goes to the agent.
    Delegate(Operation),
}

/// One case of some calls.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// The calls.
    pub calls: &'static [Sysno],
    /// The row applies to a sandbox that has any of these, or to all if there are none.
    pub traps: Traps,
    /// What the call's registers must satisfy.
    pub conditions: &'static [Condition],
    /// What then happens.
    pub treatment: Treatment,
}

const fn row(calls: &'static [Sysno], treatment: Treatment) -> Row {
    Row {
        calls,
        traps: ALWAYS,
        conditions: &[],
        treatment,
    }
}

const fn allow(calls: &'static [Sysno]) -> Row {
    row(calls, Treatment::Allow)
}

const fn refuse(calls: &'static [Sysno], errno: Errno) -> Row {
    row(calls, Treatment::Refuse(errno))
}

const fn delegate(calls: &'static [Sysno], traps: Traps, operation: Operation) -> Row {
    row(calls, Treatment::Delegate(operation)).when(traps)
}

impl Row {
    const fn when(self, traps: Traps) -> Row {
        Row { traps, ..self }
    }

    const fn only(self, conditions: &'static [Condition]) -> Row {
        Row { conditions, ..self }
    }
}

/// Every row, in order, once for each of its calls.
pub fn rows() -> impl Iterator<Item = (Sysno, &'static Row)> {
    let groups = [
        fast_path::OPENED,
        fast_path::GUARDS,
        architecture::ROWS,
        processes::ROWS,
        fast_path::NOTICED,
        files::ROWS,
        descriptors::ROWS,
        sockets::ROWS,
        allowed::ROWS,
        refused::ROWS,
    ];
    let rows = groups.into_iter().flatten();
    rows.flat_map(|row| row.calls.iter().map(move |call| (*call, row)))
}
