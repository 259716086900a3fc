//! The threads that serve a child. A short run may have no use for any of them.

use std::os::fd::{AsFd, BorrowedFd};

use super::Child;
use crate::{Error, thread};

#[derive(Clone, Copy)]
enum Job {
    Calls,
    Names,
}

impl Child {
    /// Each job that has no thread, with what becomes readable when it needs one.
    fn vacancies(&self) -> impl Iterator<Item = (Job, BorrowedFd<'_>)> {
        let calls = self.unserved.iter().map(|fd| (Job::Calls, fd.as_fd()));
        let queries = self.agent.queries().filter(|_| !self.serves_names);
        calls.chain(queries.map(|fd| (Job::Names, fd)))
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
        }
    }

    /// Gives the agent and its name server a thread, unless they have one.
    pub(crate) fn start_threads(&mut self) -> Result<(), Error> {
        let jobs = [Job::Calls, Job::Names];
        jobs.into_iter().try_for_each(|job| self.staff(job))
    }
}
