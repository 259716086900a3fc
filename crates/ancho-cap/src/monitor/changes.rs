//! Makes a change to a process, once no other thread's call can overlap it.

use std::os::fd::{AsFd, RawFd};
use std::rc::Rc;

use ancho_sys::Sysno;
use rustix::fs::FileType;

use super::table::{Entry, FREQUENT};
use super::verdict::{Change, Delivery};
use super::{Caller, report};
use crate::{ECAPMODE, Errno, Rights};

pub(super) enum Step {
    /// The call is over.
    Done(Result<i64, Errno>),
    /// The kernel makes the change, in this call.
    InKernel(Change, Sysno, [u64; 6]),
}

pub(super) fn make(caller: &mut Caller<'_>, change: Change) -> Step {
    let result = match change {
        Change::Narrow(number, entry) => {
            caller.process.table.narrow(number, entry);
            Ok(0)
        }
        Change::Enter { compartment } => {
            caller.process.sandboxed = true;
            if compartment {
                caller.process.compartment.get_or_insert(caller.pid);
            }
            caller.notes.is_entering = true;
            Ok(caller.resources.trace.is_some().into())
        }
        Change::Deliver(delivery) => deliver(caller, delivery),
        Change::KeepSocket => keep_socket(caller),
        Change::Arrive(_, args) => return Step::InKernel(change, caller.call, args),
        _ => match check(caller, &change) {
            Ok(()) => return Step::InKernel(change, caller.call, caller.args),
            Err(errno) => Err(report::refusal(caller, errno)),
        },
    };
    caller.remote.injector.skip_own_call();
    Step::Done(result)
}

fn check(caller: &Caller<'_>, change: &Change) -> Result<(), Errno> {
    match change {
        Change::Protect(range) => {
            let procfs = &caller.resources.procfs;
            caller
                .process
                .unexecutable
                .check(procfs, caller.thread, range)
        }
        // A terminal that is asked for signals sends them to its foreground process group.
        Change::Signalling(number) => {
            let stat = rustix::fs::fstat(caller.reference(*number)?)?;
            if FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice {
                return Err(ECAPMODE);
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn deliver(caller: &mut Caller<'_>, delivery: Delivery) -> Result<i64, Errno> {
    let files: Vec<_> = delivery
        .files
        .iter()
        .map(|(file, _)| file.as_fd())
        .collect();
    let (injector, listener) = (&caller.remote.injector, caller.resources.listener.as_ref());
    let numbers = injector.add_descriptors(listener, &files, delivery.close_on_exec)?;
    for (number, (_, entry)) in numbers.iter().zip(delivery.files) {
        caller.process.table.set(*number, entry);
    }
    (delivery.finish)(&caller.remote, &numbers)
}

/// Leaves the monitor's socket in a process that is about to be unable to take new descriptors. Its
/// children will share the socket, so the program itself gets no right to use it.
fn keep_socket(caller: &mut Caller<'_>) -> Result<i64, Errno> {
    /// Above the few numbers that the program is about to be left with.
    const LOWEST: u64 = 64;
    let mut socket = caller.remote.add_socket()?;
    let args = [
        socket.number as u64,
        libc::F_DUPFD_CLOEXEC as u64,
        LOWEST,
        0,
        0,
        0,
    ];
    if let Ok(moved) = caller.remote.injector.traced_call(Sysno::fcntl, args) {
        caller.remote.close(socket.number);
        socket.number = moved as RawFd;
    }
    // Without this one right, every `poll` of the process would need the monitor.
    let entry = Entry::new(Rights::EVENT.into(), FREQUENT);
    caller.process.table.set(socket.number, entry);
    caller.process.kept_socket = Some(Rc::new(socket));
    Ok(0)
}
