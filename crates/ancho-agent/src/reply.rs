//! How a call ends.

use std::os::fd::OwnedFd;

use ancho_sys::Sysno;

use crate::intercept::Execution;
use crate::{Caller, Result};

/// How a call ends, unless it fails.
pub(crate) enum Reply {
    /// With this result.
    Value(i64),
    /// With zero, after a `stat` or an `access`, which the kernel could just as well make again.
    Looked,
    /// With a new descriptor.
    Descriptor { fd: OwnedFd, close_on_exec: bool },
    /// With a new descriptor of a pty, which becomes the caller's controlling terminal if it can.
    Terminal { fd: OwnedFd, close_on_exec: bool },
    /// With the caller in this directory.
    Enter(OwnedFd),
    /// With the caller running a new program, which is checked before its first instruction.
    Execute(Execution),
    /// The kernel makes the call.
    Continue(Continue),
}

/// Why a call may be left to the kernel. The caller's other threads can change its memory and its
/// descriptors first, so each reason must hold whatever those then are.
pub(crate) enum Continue {
    /// Landlock refuses all that the policy refuses of this call.
    LandlockDecides,
    /// All that was checked is in registers, which no other thread can change.
    RegistersChecked,
    /// The call gives no authority. It was trapped only to correct what it reports.
    GainsNothing,
    /// The plan leaves the call to the kernel. It was trapped only to be watched.
    OnlyWatched,
}

impl Reply {
    pub(crate) const DONE: Reply = Reply::Value(0);

    /// Whether the caller has only to make the call on a descriptor of the file that it named.
    pub(crate) fn takes_descriptor(&self) -> bool {
        match self {
            Reply::Execute(Execution::Instead { prefix, .. }) => prefix.is_empty(),
            reply => matches!(reply, Reply::Enter(_)),
        }
    }

    /// Carries the reply out. Returns the call's result, or `None` if that is up to the kernel.
    /// A process that has executed a program is killed unless `check_image` passes it.
    pub(crate) fn deliver(
        self,
        caller: &Caller,
        check_image: impl FnOnce(i32) -> Result<()>,
    ) -> Result<Option<i64>> {
        match self {
            Reply::Value(value) => return Ok(Some(value)),
            Reply::Continue(_reason) => return Ok(None),
            Reply::Descriptor { fd, close_on_exec } => {
                return caller.give(fd, close_on_exec).map(Some);
            }
            Reply::Terminal { fd, close_on_exec } => {
                let number = caller.give(fd, close_on_exec)?;
                // The kernel lets the caller take control just when it would have by opening.
                if let Ok(mut held) = caller.hold() {
                    let _ = held.call(Sysno::ioctl, [number as u64, libc::TIOCSCTTY, 0]);
                }
                return Ok(Some(number));
            }
            Reply::Looked => {}
            Reply::Enter(directory) => caller.hold()?.enter(directory)?,
            Reply::Execute(execution) => {
                let process = (caller.hold()?).execute(execution, caller.number, caller.args)?;
                if check_image(process).is_err() {
                    caller.hold()?.kill();
                }
            }
        }
        Ok(Some(0))
    }
}
