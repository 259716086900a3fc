//! Answers the library's requests.

use std::os::fd::{AsFd, OwnedFd};

use ancho_sys::Sysno;
use procfs_core::process::Status;

use super::table::Entry;
use super::verdict::Change;
use super::{Caller, Verdict};
use crate::limit::{MOST_IOCTLS, Narrowing};
use crate::request::{END, EVERY, Request};
use crate::sys::process::REQUEST;
use crate::{Errno, Fcntls, Limit, Rights, lifeline};

/// The argument that holds the descriptor.
const FD: usize = 2;

pub(crate) fn answer(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if caller.args[0] as u32 != REQUEST {
        return Ok(Verdict::Proceed);
    }
    let [_, operation, first, second, third, fourth] = caller.args;
    let request = Request::from_number(operation).ok_or(Errno::INVAL)?;
    let value = match request {
        Request::Hello => caller.resources.trace.is_some().into(),
        Request::Mode | Request::Deliver => return Err(Errno::INVAL),
        Request::Enter => {
            return Ok(Verdict::Change(Change::Enter {
                compartment: first != 0,
            }));
        }
        Request::TryLimitRights | Request::LimitRights => {
            let rights = Rights::from_words([second, third]).ok_or(Errno::INVAL)?;
            let guarded = Rights::from_bits_truncate(fourth.into());
            match narrow(caller, Narrowing::Rights(rights), guarded)? {
                Verdict::Change(Change::Narrow(_, entry))
                    if request == Request::TryLimitRights
                        && !(entry.unguarded - guarded).is_empty() =>
                {
                    entry.unguarded.words()[0]
                }
                verdict => return Ok(verdict),
            }
        }
        Request::LimitFcntls => {
            let fcntls = Fcntls::from_bits(second as u32).ok_or(Errno::INVAL)?;
            return narrow(caller, Narrowing::Fcntls(fcntls), Rights::empty());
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
            return narrow(caller, Narrowing::Ioctls(list.to_vec()), Rights::empty());
        }
        Request::Rights => caller.limit(FD).rights().words()[usize::from(second != 0)],
        Request::Fcntls => caller.limit(FD).fcntls().bits().into(),
        Request::Ioctl => match caller.limit(FD).ioctls() {
            Some(list) => list
                .get(second as usize)
                .map_or(END, |command| (*command).into()),
            None => EVERY,
        },
        Request::ProcessId => {
            lifeline::recorded_id(process(caller, Rights::PDGETPID)?.as_fd())? as u64
        }
        Request::ProcessSignal => {
            let pid = lifeline::live_id(process(caller, Rights::PDKILL)?.as_fd())?;
            return Ok(Verdict::Rewrite(
                Sysno::kill,
                [pid as u64, second, 0, 0, 0, 0],
            ));
        }
        Request::ChildId => {
            let pid = lifeline::live_id(process(caller, Rights::PDWAIT)?.as_fd())?;
            let status: Status = caller.resources.procfs.parse(&format!("{pid}/status"))?;
            if status.ppid != caller.pid {
                return Err(Errno::CHILD);
            }
            pid as u64
        }
    };
    Ok(Verdict::Return(value as i64))
}

/// The caller's word that it has guards counts only for the rights that it gives up now, which it
/// was free to keep.
fn narrow(caller: &Caller<'_>, narrowing: Narrowing, guarded: Rights) -> Result<Verdict, Errno> {
    let (number, old) = (caller.int(FD), caller.limit(FD));
    let limit = old.narrowed(narrowing)?;
    if limit == *old || limit == Limit::NONE {
        return Ok(Verdict::Return(0));
    }
    let exposure = caller.exposure(number);
    let before = caller
        .process
        .table
        .get(number)
        .map_or(Rights::empty(), |entry| entry.unguarded);
    let unguarded = before | (((old.rights() - limit.rights()) & exposure) - guarded);
    Ok(Verdict::Change(Change::Narrow(
        number,
        Entry {
            limit,
            exposure,
            unguarded,
        },
    )))
}

fn process(caller: &Caller<'_>, right: Rights) -> Result<OwnedFd, Errno> {
    caller.require(FD, right)?;
    caller.copy(caller.int(FD))
}
