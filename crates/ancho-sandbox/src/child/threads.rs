//! The threads that serve a child. A short run may have no use for any of them.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use ancho_agent::Needs;
use rustix::event::{PollFd, PollFlags};

use super::{Child, SHORT_RUN};
use crate::{Error, Report, thread};

/// About how long a sandbox takes to end once its program has.
const LAST_MOMENTS: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
enum Job {
    Calls,
    Names,
    Output,
}

impl Child {
    /// Each job that has no thread, with what becomes readable when it needs one.
    fn vacancies(&self) -> impl Iterator<Item = (Job, BorrowedFd<'_>)> {
        let calls = self.unserved.iter().map(|fd| (Job::Calls, fd.as_fd()));
        let queries = self.agent.queries().filter(|_| !self.serves_names);
        let output = self.output.unattended().map(|fd| (Job::Output, fd));
        (calls.chain(queries.map(|fd| (Job::Names, fd)))).chain(output)
    }

    /// Once one of these is readable, the program may wait until [`Child::start_threads`].
    pub(crate) fn unattended(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.vacancies().map(|(_, fd)| fd)
    }

    fn staff(&mut self, job: Job) -> Result<(), Error> {
        match job {
            Job::Calls if self.unserved.take().is_some() => thread::serve(&self.agent),
            Job::Names if !std::mem::replace(&mut self.serves_names, true) => {
                thread::serve_names(&self.agent)
            }
            Job::Calls | Job::Names => Ok(()),
            Job::Output => self.output.start_threads(),
        }
    }

    /// Gives the agent, its name server and each relay a thread, unless they have one.
    pub(crate) fn start_threads(&mut self) -> Result<(), Error> {
        let jobs = [Job::Calls, Job::Names, Job::Output];
        jobs.into_iter().try_for_each(|job| self.staff(job))
    }

    /// Like [`Child::wait`] for a child without threads, which gets each once it has work.
    pub(crate) fn attend(mut self) -> Result<Report, Error> {
        // One with the network is sure to call, and a new thread may wait long for a processor.
        if self.agent.setup().table.needs().contains(Needs::INTERNET) {
            self.staff(Job::Calls)?;
        }
        let mut at_most = SHORT_RUN.try_into().ok();
        loop {
            let watched = self.unattended().chain([self.launched.ended()]);
            let watch = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
            let mut ready: Vec<_> = watched.map(watch).collect();
            let count = rustix::event::poll(&mut ready, at_most.as_ref());
            let has_ended = ready.pop().is_some_and(|fd| !fd.revents().is_empty());
            let mut jobs = self.vacancies().zip(&ready);
            let wanted = jobs.find(|(_, fd)| fd.revents().contains(PollFlags::IN));
            let wanted = wanted.map(|((job, _), _)| job);
            drop(jobs);
            match wanted {
                _ if has_ended => return self.finish(),
                Some(job) => self.staff(job)?,
                None if count == Ok(0) => {
                    at_most = None;
                    self.publish();
                }
                None if self.ends_soon() => {}
                None => self.start_threads()?,
            }
        }
    }

    /// Waits a little for the end, of which a pipe's hanging up is the usual sign.
    fn ends_soon(&self) -> bool {
        let ended = PollFd::from_borrowed_fd(self.launched.ended(), PollFlags::IN);
        rustix::event::poll(&mut [ended], LAST_MOMENTS.try_into().ok().as_ref()) == Ok(1)
    }
}
