//! Answers the library's requests.

use std::os::fd::AsFd;

use ancho_sys::Sysno;

use super::remote::Pause;
use super::table::Entry;
use super::verdict::Change;
use super::{Caller, Verdict, execution};
use crate::lifeline::Held;
use crate::limit::{MOST_IOCTLS, Narrowing};
use crate::request::{END, EVERY, Request};
use crate::sys::names;
use crate::sys::process::REQUEST;
use crate::{Errno, Fcntls, Limit, Rights};

/// The argument that holds the descriptor.
const FD: usize = 2;

pub(crate) fn answer(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if caller.int(0) == libc::PR_SET_SECCOMP {
        return execution::add_filter(caller);
    }
    if caller.args[0] as u32 != REQUEST {
        return Ok(Verdict::Proceed);
    }
    let [_, operation, first, second, third, _] = caller.args;
    let request = Request::from_number(operation).ok_or(Errno::INVAL)?;
    let value = match request {
        Request::Hello => caller.resources.trace.is_some().into(),
        Request::Mode | Request::Deliver => return Err(Errno::INVAL),
        Request::Enter => {
            return Ok(Verdict::Change(Change::Enter {
                compartment: first != 0,
            }));
        }
        Request::KeepSocket if caller.process.kept_socket.is_some() => 0,
        Request::KeepSocket => return Ok(Verdict::Change(Change::KeepSocket)),
        Request::KeepCopy => caller.keep_copy(caller.int(FD)).map(|()| 0)?,
        Request::Login => {
            let loginuid = caller
                .resources
                .procfs
                .read(&format!("{}/loginuid", caller.thread));
            let name = names::login(&loginuid.unwrap_or_default())?;
            let word = name
                .as_bytes()
                .chunks(4)
                .nth(first as usize)
                .unwrap_or_default();
            word.iter()
                .rfold(0, |word, byte| word << 8 | u64::from(*byte))
        }
        Request::LimitRights => {
            let rights = Rights::from_words([second, third]).ok_or(Errno::INVAL)?;
            return narrow(caller, Narrowing::Rights(rights));
        }
        Request::LimitFcntls => {
            let fcntls = Fcntls::from_bits(second as u32).ok_or(Errno::INVAL)?;
            return narrow(caller, Narrowing::Fcntls(fcntls));
        }
        Request::ListIoctl => {
            caller
                .notes
                .ioctls
                .truncate((first as usize).min(MOST_IOCTLS - 1));
            caller.notes.ioctls.push(second as u32);
            0
        }
        Request::LimitIoctls => {
            let list = caller
                .notes
                .ioctls
                .get(..second as usize)
                .ok_or(Errno::INVAL)?;
            return narrow(caller, Narrowing::Ioctls(list.to_vec()));
        }
        Request::Rights => caller.limit(FD).rights().words()[usize::from(second != 0)],
        Request::Fcntls => caller.limit(FD).fcntls().bits().into(),
        Request::Ioctl => match caller.limit(FD).ioctls() {
            Some(list) => list
                .get(second as usize)
                .map_or(END, |command| (*command).into()),
            None => EVERY,
        },
        Request::ProcessId => process(caller, Rights::PDGETPID)?.id()? as u64,
        Request::ProcessSignal => {
            let pid = process(caller, Rights::PDKILL)?.live_id()?;
            return Ok(Verdict::Rewrite(
                Sysno::kill,
                [pid as u64, second, 0, 0, 0, 0],
            ));
        }
        Request::ChildId => match process(caller, Rights::PDWAIT)? {
            held if held.is_parent => held.live_id()? as u64,
            _ => return Err(Errno::CHILD),
        },
    };
    Ok(Verdict::Return(value as i64))
}

fn narrow(caller: &Caller<'_>, narrowing: Narrowing) -> Result<Verdict, Errno> {
    let (number, old) = (caller.int(FD), caller.limit(FD));
    let limit = old.narrowed(narrowing)?;
    if limit == *old || limit == Limit::NONE {
        return Ok(Verdict::Return(0));
    }
    let exposure = caller.exposure(number);
    Ok(Verdict::Change(Change::Narrow(
        number,
        Entry { limit, exposure },
    )))
}

/// The caller's process descriptor. The caller may be in another PID namespace than the monitor, so
/// it asks for the owner itself.
fn process(caller: &Caller<'_>, right: Rights) -> Result<Held, Errno> {
    caller.require(FD, right)?;
    caller.remote.pause(Pause::InCalls)?;
    let args = [caller.args[FD], libc::F_GETOWN as u64, 0, 0, 0, 0];
    let owner = || Ok(caller.remote.injector.call(Sysno::fcntl, args)? as i32);
    Held::new(caller.copy(caller.int(FD))?.as_fd(), caller.pid, owner)
}
