//! Calls that name a process, where no PID namespace or Landlock scope keeps them inside.
//!
//! A call goes on only if the number is in a register, where it cannot change once it is checked.

use ancho_sys::{Errno, signal};

use crate::call::{Call, Reply};
use crate::{Result, Status};

/// Checks that `task` is in the sandbox. Any other does not exist, as in a view.
fn require_member(call: &Call, task: i32) -> Result<()> {
    if task == call.thread || task > 0 && call.agent.family.contains(task) {
        Ok(())
    } else {
        Err(Errno::SRCH)
    }
}

/// Lets the call go on if the process or thread in argument `index` is in the sandbox. It must be
/// a call to which a negative number means nothing, and not a group.
pub(crate) fn on_member(call: &Call, index: usize) -> Result<Reply> {
    match call.int(index) {
        ..0 => Ok(Reply::Continue),
        task => require_member(call, task).map(|()| Reply::Continue),
    }
}

/// `F_SETOWN`. A group may hold strangers, and is refused.
pub(crate) fn set_owner(call: &Call) -> Result<Reply> {
    require_member(call, call.int(2)).map(|()| Reply::Continue)
}

/// A call whose first argument is the clock of a process's processor time.
pub(crate) fn on_clock(call: &Call) -> Result<Reply> {
    require_member(call, !(call.int(0) >> 3)).or(Err(Errno::INVAL))?;
    Ok(Reply::Continue)
}

/// `capget`, whose process is in memory. No member has any capability, so the agent answers.
pub(crate) fn capget(call: &Call) -> Result<Reply> {
    const VERSIONS: [u32; 3] = [0x1998_0330, 0x2007_1026, 0x2008_0522];
    let [header, sets, ..] = call.args;
    let field = |offset| {
        let mut bytes = [0; 4];
        call.read_into(header.wrapping_add(offset), &mut bytes)
            .map(|()| bytes)
    };
    let version = u32::from_ne_bytes(field(0)?);
    let is_known = VERSIONS.contains(&version);
    if !is_known {
        call.write(header, &VERSIONS[2].to_ne_bytes())?;
    }
    if sets == 0 {
        return Ok(Reply::DONE);
    }
    match i32::from_ne_bytes(field(4)?) {
        task if task < 0 || !is_known => return Err(Errno::INVAL),
        0 => {}
        task => require_member(call, task)?,
    }
    let size = if version == VERSIONS[0] { 12 } else { 24 };
    call.write(sets, &[0; 24][..size])?;
    Ok(Reply::DONE)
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
    let mut result = Err(Errno::SRCH);
    for member in members {
        if let Some(pidfd) = family.pidfd(member)
            && is_addressed(member)
            && signal.is_none_or(|it| rustix::process::pidfd_send_signal(&pidfd, it).is_ok())
        {
            result = Ok(Reply::DONE);
        }
    }
    result
}
