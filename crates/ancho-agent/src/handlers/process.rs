//! Calls that name a process, where no PID namespace or Landlock scope keeps them inside.
//!
//! The number is in a register, so the caller cannot change it once it has been checked.

use ancho_sys::{Errno, signal};
use rustix::process::{Pid, PidfdFlags};

use crate::call::{Call, Reply};
use crate::{Result, Status};

/// Lets the call go on if the process or thread in argument `index` is in the sandbox. Any other
/// does not exist, as in a view.
pub(crate) fn on_member(call: &Call, index: usize) -> Result<Reply> {
    match call.int(index) {
        task if task == call.thread || task > 0 && call.agent.family.contains(task) => {
            Ok(Reply::Continue)
        }
        _ => Err(Errno::SRCH),
    }
}

/// Signals one member, or the members in a process group, which may hold strangers too.
pub(crate) fn kill(call: &Call) -> Result<Reply> {
    let caller = call.status()?;
    let group = match call.int(0) {
        1.. => return on_member(call, 0),
        0 => caller.number::<i32>("NSpgid"),
        -1 => None,
        negated => Some(negated.wrapping_neg()),
    };
    let signal = match call.int(1) {
        0 => None,
        number => Some(signal::numbered(number).ok_or(Errno::INVAL)?),
    };
    let family = call.agent.family;
    let is_addressed = |member: i32| match group {
        Some(_) => Status::of(member).is_ok_and(|status| status.number("NSpgid") == group),
        None => caller.number("Tgid") != Some(member),
    };
    let mut members = family.members();
    // The caller comes last, as it may not outlive its signal.
    members.sort_by_key(|member| caller.number("Tgid") == Some(*member));
    let signalled = members.into_iter().filter(|member| {
        let pidfd = Pid::from_raw(*member)
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        let pidfd = pidfd.filter(|_| family.contains(*member) && is_addressed(*member));
        pidfd.is_some_and(|pidfd| {
            signal.is_none_or(|signal| rustix::process::pidfd_send_signal(pidfd, signal).is_ok())
        })
    });
    if signalled.count() > 0 {
        Ok(Reply::DONE)
    } else {
        Err(Errno::SRCH)
    }
}
