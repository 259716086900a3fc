//! Calls that name a process, where no PID namespace or Landlock scope keeps them inside.
//!
//! A call goes on only if the number is in a register, where it cannot change once it is checked.

use ancho_sys::{Errno, signal};

use crate::intercept::{INTERRUPTED, RESTART_ALWAYS};
use crate::reply::{Continue, Reply};
use crate::{Caller, Result, Status};

const CHECKED: Reply = Reply::Continue(Continue::RegistersChecked);

/// Checks that `task` is in the sandbox. Any other does not exist, as in a view.
fn require_member(caller: &Caller, task: i32) -> Result<()> {
    if task == caller.thread || task > 0 && caller.interceptor.family.contains(task) {
        Ok(())
    } else {
        Err(Errno::SRCH)
    }
}

/// Lets the call go on if the process or thread in argument `index` is in the sandbox. It must be
/// a call to which a negative number means nothing, and not a group.
pub(crate) fn on_member(caller: &Caller, index: usize) -> Result<Reply> {
    match caller.int(index) {
        ..0 => Ok(CHECKED),
        task => require_member(caller, task).map(|()| CHECKED),
    }
}

/// `F_SETOWN`. A group may hold strangers, and is refused.
pub(crate) fn set_owner(caller: &Caller) -> Result<Reply> {
    require_member(caller, caller.int(2)).map(|()| CHECKED)
}

/// A call whose first argument is the clock of a process's processor time.
pub(crate) fn on_clock(caller: &Caller) -> Result<Reply> {
    require_member(caller, !(caller.int(0) >> 3)).or(Err(Errno::INVAL))?;
    Ok(CHECKED)
}

/// `capget`, whose process is in memory. No member has any capability, so the agent answers.
pub(crate) fn capget(caller: &Caller) -> Result<Reply> {
    const VERSIONS: [u32; 3] = [0x1998_0330, 0x2007_1026, 0x2008_0522];
    let [header, sets, ..] = caller.args;
    let version = caller.read_int(header)? as u32;
    let is_known = VERSIONS.contains(&version);
    if !is_known {
        caller.write(header, &VERSIONS[2].to_ne_bytes())?;
    }
    if sets == 0 {
        return Ok(Reply::DONE);
    }
    match caller.read_int(header.wrapping_add(4))? {
        task if task < 0 || !is_known => return Err(Errno::INVAL),
        0 => {}
        task => require_member(caller, task)?,
    }
    let size = if version == VERSIONS[0] { 12 } else { 24 };
    caller.write(sets, &[0; 24][..size])?;
    Ok(Reply::DONE)
}

/// Signals one member, or the members in a process group, which may hold strangers too.
pub(crate) fn kill(caller: &Caller) -> Result<Reply> {
    let status = caller.status()?;
    let group = match caller.int(0) {
        1.. => return on_member(caller, 0),
        0 => status.number::<i32>("NSpgid"),
        -1 => None,
        negated => Some(negated.wrapping_neg()),
    };
    let signal = match caller.int(1) {
        0 => None,
        number => Some(signal::numbered(number).ok_or(Errno::INVAL)?),
    };
    let family = caller.interceptor.family;
    let is_addressed = |member: i32| match group {
        Some(_) => Status::of(member).is_ok_and(|other| other.number("NSpgid") == group),
        None => status.number("Tgid") != Some(member),
    };
    let mut members = family.members();
    // The caller comes last, as it may not outlive its signal.
    members.sort_by_key(|member| status.number("Tgid") == Some(*member));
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

/// `PTRACE_TRACEME`, `PTRACE_ATTACH` and `PTRACE_SEIZE`, which wait until the agent has stopped
/// tracing their target. Landlock keeps the call itself inside the sandbox.
pub(crate) fn ptrace(caller: &Caller) -> Result<Reply> {
    let tracer = &caller.interceptor.tracer;
    let target = match caller.flags(0) {
        libc::PTRACE_TRACEME => caller.status()?.inner_number().ok_or(Errno::SRCH)?,
        _ => caller.int(1),
    };
    if let Some(thread) = tracer.begin_hand_over(caller.thread, target)? {
        let handed_over = caller.block_on(None, || {
            // A zombie never stops, and the kernel lets nobody attach to it.
            let is_alive = Status::of(thread).is_ok_and(|it| it.words("State").next() != Some("Z"));
            if is_alive && tracer.is_wanted(thread) {
                return Err(Errno::AGAIN);
            }
            Ok(())
        });
        // `ptrace` never fails with `EINTR`. A caller that is itself the target must end this call
        // in order to stop, and then makes it again.
        if handed_over == Err(INTERRUPTED) {
            return Err(RESTART_ALWAYS);
        }
        handed_over?;
    }
    Ok(Reply::Continue(Continue::LandlockDecides))
}

/// `sysinfo`, with the sandbox's bytes of `memory` as the machine's. Java sizes its heap by this.
pub(crate) fn sysinfo(caller: &Caller, memory: Option<u64>) -> Result<Reply> {
    let info = rustix::system::sysinfo();
    let total = memory.unwrap_or(u64::MAX) / u64::from(info.mem_unit);
    let amounts = [info.totalram, info.freeram, info.sharedram, info.bufferram];
    // The kernel's structure, in which each of the shorter fields is padded to a word.
    let mut words = vec![info.uptime as u64];
    words.extend(info.loads);
    words.extend(amounts.map(|units| units.min(total)));
    words.extend([info.totalswap, info.freeswap, info.procs.into()]);
    words.extend([info.totalhigh, info.freehigh, info.mem_unit.into()]);
    let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
    caller.write(caller.args[0], &bytes)?;
    Ok(Reply::DONE)
}
