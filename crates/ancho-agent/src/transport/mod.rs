//! How calls reach the handlers, and how their replies reach the caller.

mod held;
mod pool;
mod waiting;

use std::cell::{RefCell, RefMut};
use std::os::fd::{AsFd, OwnedFd, RawFd};

use ancho_sys::notify::{Notification, Placement};
use ancho_sys::{Errno, Sysno};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use self::held::Held;
pub(crate) use self::held::{AGENT_COMMAND, Execution, Injections};
pub(crate) use self::pool::Pool;
use crate::call::{Call, Reply};
use crate::{Agent, Result};

/// What keeps the caller waiting.
pub(crate) enum Link<'a> {
    /// A notification that has not been answered.
    Notified(u64),
    /// A ptrace stop, for what a notification cannot do.
    Held(Box<Held<'a>>),
    /// Nothing: the caller has died.
    Gone,
}

/// Serves one notification from start to end.
fn serve(agent: &Agent, notification: &Notification) {
    if agent.injections.serve(&agent.listener, notification) {
        return;
    }
    let Some((number, handler)) = agent
        .setup
        .table
        .handler(notification.number, &notification.args)
    else {
        let _ = agent.listener.answer(notification.id, Err(Errno::NOSYS));
        return;
    };
    let call = Call {
        agent,
        thread: notification.thread,
        number,
        args: notification.args,
        trail: Default::default(),
        link: RefCell::new(Link::Notified(notification.id)),
    };
    let result = call.handle(handler).and_then(|reply| call.deliver(reply));
    match (call.link.into_inner(), result.transpose()) {
        (Link::Notified(id), Some(result)) => drop(agent.listener.answer(id, result)),
        (Link::Held(held), result) => held.release(result),
        _ => {}
    }
}

impl<'a> Call<'a> {
    /// Checks that the caller still waits, and so that its number has not passed to a stranger.
    pub(crate) fn confirm(&self) -> Result<()> {
        let waits = match &*self.link.borrow() {
            Link::Notified(id) => self.agent.listener.is_waiting(*id),
            Link::Held(held) => held.is_stopped(),
            Link::Gone => false,
        };
        if waits { Ok(()) } else { Err(Errno::SRCH) }
    }

    /// The caller's own open file, with its offset, flags and locks. Where `pidfd_getfd` is
    /// refused this stops the caller, and the call can then no longer be continued.
    pub(crate) fn fetch(&self, fd: RawFd) -> Result<OwnedFd> {
        match self.take_by_pidfd(fd) {
            Err(Errno::PERM | Errno::NOSYS | Errno::ACCESS | Errno::SRCH) => self.hold()?.fetch(fd),
            result => self.confirm().and(result),
        }
    }

    fn take_by_pidfd(&self, fd: RawFd) -> Result<OwnedFd> {
        const THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
        let open = |task, flags| {
            rustix::process::pidfd_open(Pid::from_raw(task).ok_or(Errno::SRCH)?, flags)
        };
        let pidfd = match open(self.thread, THREAD) {
            // Before Linux 6.9 a pidfd names a whole process.
            Err(Errno::INVAL) => open(
                self.status()?.number("Tgid").unwrap_or(0),
                PidfdFlags::empty(),
            ),
            result => result,
        }?;
        rustix::process::pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty())
    }

    /// Turns the wait for an answer into a ptrace stop.
    fn hold(&self) -> Result<RefMut<'_, Held<'a>>> {
        let mut link = self.link.borrow_mut();
        if let Link::Notified(id) = *link {
            *link = Held::seize(self.agent, id, self.thread)?
                .map_or(Link::Gone, |held| Link::Held(Box::new(held)));
        }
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
            (Reply::Continue, None) => Err(Errno::NOSYS),
            (Reply::Descriptor { fd, close_on_exec }, Some(id)) => listener
                .add_descriptor(id, fd.as_fd(), Placement::AsResult, close_on_exec)
                .map(|_| None),
            (
                Reply::Descriptor { fd, close_on_exec }
                | Reply::PathDescriptor { fd, close_on_exec },
                _,
            ) => Ok(Some(self.hold()?.give(fd, close_on_exec)?.into())),
            (Reply::Enter(directory), _) => self.hold()?.enter(directory).map(|()| Some(0)),
            (Reply::Execute(execution), _) => self.execute(execution).map(|()| None),
        }
    }

    /// Has the caller execute a program, and checks the new image before it runs.
    fn execute(&self, execution: Execution) -> Result<()> {
        let original: (Sysno, _) = (self.number, self.args);
        let process = self.hold()?.execute(execution, original)?;
        if self.check_image(process).is_err() {
            self.hold()?.kill();
        }
        Ok(())
    }
}
