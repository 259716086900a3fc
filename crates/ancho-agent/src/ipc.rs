//! System V IPC and POSIX message queues, of which a sandbox has only those that it made.

use ancho_ipc::{Ipc, Kind, Objects, Queues};
use ancho_sys::{Errno, Sysno};
use libc::{GETALL, GETNCNT, GETPID, GETVAL, GETZCNT, SETALL, SETVAL, SHM_LOCK, SHM_UNLOCK};
use rustix::fs::OFlags;

use crate::reply::{Continue, Reply};
use crate::{Caller, Result};

#[rustfmt::skip]
pub(crate) fn call(c: &Caller, Ipc { objects, queues }: &Ipc) -> Result<Reply> {
    let get = |kind, size, flags| Ok(Reply::Value(objects.get(kind, c.int(0), size, flags)?.into()));
    let name = || c.read_string(c.args[0], libc::PATH_MAX as usize);
    match c.number {
        Sysno::shmget    => get(Kind::Segment, c.args[1], c.int(2)),
        Sysno::semget    => get(Kind::Semaphores, c.flags(1).into(), c.int(2)),
        Sysno::msgget    => get(Kind::Messages, 0, c.int(1)),
        Sysno::shmctl    => control(c, objects, Kind::Segment, 1),
        Sysno::semctl    => control(c, objects, Kind::Semaphores, 2),
        Sysno::msgctl    => control(c, objects, Kind::Messages, 1),
        Sysno::shmat     => on_own(c, objects, Kind::Segment),
        Sysno::semop | Sysno::semtimedop => on_own(c, objects, Kind::Semaphores),
        Sysno::msgsnd | Sysno::msgrcv    => on_own(c, objects, Kind::Messages),
        Sysno::mq_open   => open_queue(c, queues, &name()?),
        Sysno::mq_unlink => queues.unlink(&name()?).map(|()| Reply::DONE),
        _                => Err(Errno::NOSYS),
    }
}

/// Lets the call go on if its first argument is an object of the sandbox's. No other exists.
fn on_own(caller: &Caller, objects: &Objects, kind: Kind) -> Result<Reply> {
    if !objects.contains(kind, caller.int(0)) {
        return Err(Errno::INVAL);
    }
    Ok(Reply::Continue(Continue::RegistersChecked))
}

/// A call whose argument `command` says what to do, and whose next may point to a structure.
fn control(caller: &Caller, objects: &Objects, kind: Kind, command: usize) -> Result<Reply> {
    let read = |bytes: &mut [u8]| caller.read_into(caller.args[command + 1], bytes);
    match (kind, caller.int(command)) {
        (_, libc::IPC_RMID) => objects.remove(kind, caller.int(0))?,
        (_, libc::IPC_SET) => objects.set(kind, caller.int(0), read)?,
        (_, libc::IPC_STAT)
        | (Kind::Segment, SHM_LOCK | SHM_UNLOCK)
        | (Kind::Semaphores, GETPID | GETVAL | GETALL | GETNCNT | GETZCNT | SETVAL | SETALL) => {
            return on_own(caller, objects, kind);
        }
        // The rest are about the whole host, or take an index into its table for the identifier.
        _ => return Err(Errno::INVAL),
    }
    Ok(Reply::DONE)
}

fn open_queue(caller: &Caller, queues: &Queues, name: &[u8]) -> Result<Reply> {
    let mut sizes = None;
    if caller.args[3] != 0 {
        let [_, most_messages, longest_message] = caller.read_words(caller.args[3])?;
        sizes = Some([most_messages, longest_message]);
    }
    let fd = queues.open(name, OFlags::from_bits_retain(caller.flags(1)), sizes)?;
    let close_on_exec = true;
    Ok(Reply::Descriptor { fd, close_on_exec })
}
