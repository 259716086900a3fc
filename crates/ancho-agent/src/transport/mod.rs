//! How calls reach the handlers, and how their replies reach the caller.

mod handover;
mod held;
mod pool;
mod puppet;
mod traced;
mod waiting;

use std::cell::RefMut;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use ancho_sys::notify::{Notification, Placement};
use ancho_sys::{Errno, Sysno};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

pub(crate) use self::held::Execution;
use self::held::Held;
pub(crate) use self::pool::Pool;
pub(crate) use self::puppet::{INJECTED, Injections};
use self::traced::Stopped;
pub(crate) use self::waiting::INTERRUPTED;
use crate::call::{Call, Reply};
use crate::table::Trapped;
use crate::{Agent, Result, Status};

/// The kernel's own results for a call that is to be restarted, or to fail with `EINTR`.
const RESTART: std::ops::RangeInclusive<i64> = -516..=-512;

/// What keeps the caller waiting.
pub(crate) enum Link<'a> {
    /// A notification that has not been answered.
    Notified(u64),
    /// A ptrace stop at the entry to the call, which can still be continued.
    Stopped(Box<Stopped>),
    /// A ptrace stop after the call, from which the caller can be made to run others.
    Held(Box<Held<'a>>),
    /// Nothing: the caller has died.
    Gone,
}

/// A result as a register holds it.
fn raw_result(result: Result<i64>) -> i64 {
    result.unwrap_or_else(|errno| (-errno.raw_os_error()).into())
}

fn take_by_pidfd(thread: i32, fd: RawFd) -> Result<OwnedFd> {
    const THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
    let open =
        |task, flags| rustix::process::pidfd_open(Pid::from_raw(task).ok_or(Errno::SRCH)?, flags);
    let pidfd = match open(thread, THREAD) {
        // Before Linux 6.9 a pidfd names a whole process.
        Err(Errno::INVAL) => open(
            Status::of(thread)?.number("Tgid").unwrap_or(0),
            PidfdFlags::empty(),
        ),
        result => result,
    }?;
    rustix::process::pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty())
}

/// Serves one notification from start to end.
fn serve(agent: &Agent, notification: &Notification) {
    if agent.injections.serve(&agent.listener, notification) {
        return;
    }
    let Some(trapped) = agent
        .setup
        .table
        .trapped(notification.number, &notification.args)
    else {
        let _ = agent.listener.answer(notification.id, Err(Errno::NOSYS));
        return;
    };
    let link = Link::Notified(notification.id);
    let mut call = Call::new(
        agent,
        notification.thread,
        trapped.call,
        notification.args,
        link,
    );
    let result = call.serve(trapped);
    match (call.link.into_inner(), result) {
        (Link::Notified(id), Some(result)) => drop(agent.listener.answer(id, result)),
        (Link::Held(held), result) => drop(held.release(result)),
        _ => {}
    }
}

impl<'a> Call<'a> {
    /// Decides and makes the call. Returns its result, unless it has ended or is to be continued.
    fn serve(&mut self, trapped: Trapped) -> Option<Result<i64>> {
        let reply = trapped.handle(self);
        reply.and_then(|reply| self.deliver(reply)).transpose()
    }

    /// Checks that the caller still waits, and so that its number has not passed to a stranger.
    pub fn confirm(&self) -> Result<()> {
        let waits = match &*self.link.borrow() {
            Link::Notified(id) => self.agent.listener.is_waiting(*id),
            Link::Stopped(stopped) => stopped.tracee.registers().is_ok(),
            Link::Held(held) => held.is_stopped(),
            Link::Gone => false,
        };
        if waits { Ok(()) } else { Err(Errno::SRCH) }
    }

    /// The caller's own open file, with its offset, flags and locks. Where `pidfd_getfd` is
    /// refused this stops the caller, and the call can then no longer be continued.
    pub(crate) fn fetch(&self, fd: RawFd) -> Result<OwnedFd> {
        if fd < 0 {
            return Err(Errno::BADF);
        }
        match take_by_pidfd(self.thread, fd) {
            Err(Errno::PERM | Errno::NOSYS | Errno::ACCESS | Errno::SRCH) => self.hold()?.fetch(fd),
            result => self.confirm().and(result),
        }
    }

    /// Turns the wait for an answer into a ptrace stop.
    fn hold(&self) -> Result<RefMut<'_, Held<'a>>> {
        let mut link = self.link.borrow_mut();
        if let Link::Notified(id) = *link {
            *link = Held::seize(self.agent, id, self.thread)?
                .map_or(Link::Gone, |held| Link::Held(Box::new(held)));
        }
        *link = match std::mem::replace(&mut *link, Link::Gone) {
            Link::Stopped(stopped) => Link::Held(Box::new(Held::skip(
                self.agent,
                stopped.tracee,
                stopped.entry,
            )?)),
            other => other,
        };
        let held = RefMut::filter_map(link, |link| match link {
            Link::Held(held) => Some(&mut **held),
            _ => None,
        });
        held.map_err(|_| Errno::SRCH)
    }

    /// Carries out a reply. Returns the call's result, unless the call has already ended.
    fn deliver(&self, reply: Reply) -> Result<Option<i64>> {
        let listener = &self.agent.listener;
        let notified = match *self.link.borrow() {
            Link::Notified(id) => Some(id),
            _ => None,
        };
        match (reply, notified) {
            (Reply::Value(value), _) => Ok(Some(value)),
            (Reply::Continue, Some(id)) => listener.resume(id).map(|()| None),
            (Reply::Continue, None) => match *self.link.borrow() {
                Link::Stopped(_) => Ok(None),
                _ => Err(Errno::NOSYS),
            },
            (Reply::Descriptor { fd, close_on_exec }, id) => {
                // The agent closes its copy before it answers. A copy would keep a lock alive, a
                // new program from being executed, and a pipe's other end from seeing the close.
                let add = |id| {
                    listener.add_descriptor(id, fd.as_fd(), Placement::Anywhere, close_on_exec)
                };
                match id.map(add) {
                    // A listener cannot add an `O_PATH` descriptor.
                    None | Some(Err(Errno::BADF)) => self.hold()?.give(fd, close_on_exec),
                    Some(added) => added,
                }
                .map(|number| Some(number.into()))
            }
            (
                Reply::Created {
                    fd,
                    close_on_exec,
                    file,
                },
                _,
            ) => {
                let delivered = self.deliver(Reply::Descriptor { fd, close_on_exec });
                if delivered == Err(Errno::MFILE) {
                    file.take_back(self.agent);
                }
                delivered
            }
            (Reply::Terminal { fd, close_on_exec }, _) => match self.hold() {
                Ok(mut held) => Ok(Some(held.give_terminal(fd, close_on_exec)?.into())),
                // It has a tracer of its own.
                Err(_) => self.deliver(Reply::Descriptor { fd, close_on_exec }),
            },
            (Reply::Enter(directory), _) => self.hold()?.enter(directory).map(|()| Some(0)),
            (Reply::Execute(execution), _) => self.execute(execution).map(|()| None),
        }
    }

    /// Has the caller execute a program, and checks the new image before it runs.
    fn execute(&self, execution: Execution) -> Result<()> {
        let original: (Sysno, _) = (self.number, self.args);
        let process = self.hold()?.execute(execution, original)?;
        let checked = self.check_image(process);
        if checked
            .and_then(|()| self.check(crate::Operand::NewImage(process)))
            .is_err()
        {
            self.hold()?.kill();
        }
        Ok(())
    }
}
