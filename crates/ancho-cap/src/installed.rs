//! Starts the monitor and installs the filters of a process, each when it is first needed.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ancho_sys::seccomp::{Filter, Threads};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::limit::Narrowing;
use crate::request::{self, Request};
use crate::sys::fork::Parent;
use crate::{ECAPMODE, Errno, Fcntls, Limit, Rights, filter, monitor};

/// What enforces a process's limits.
pub(crate) enum Installed {
    Unknown,
    Monitor,
    /// No monitor can run, and filters enforce these limits.
    Filters(BTreeMap<RawFd, Limit>),
}

pub(crate) fn is_sandboxed() -> bool {
    Request::Mode.ask([]) == Err(ECAPMODE)
}

/// Programs take `ENOSYS` to mean that they may go on unconfined, so it is never returned.
fn install(filter: &Filter) -> Result<(), Errno> {
    match filter.install(Threads::All) {
        Err(Errno::NOSYS) => Err(Errno::OPNOTSUPP),
        result => result,
    }
}

impl Installed {
    /// This process's.
    pub fn get() -> MutexGuard<'static, Installed> {
        static INSTALLED: Mutex<Installed> = Mutex::new(Installed::Unknown);
        INSTALLED.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a monitor traces this process. It may have been started before the last `exec`.
    pub fn is_monitored(&mut self) -> bool {
        if matches!(self, Installed::Unknown) && Request::Hello.ask([]).is_ok() {
            *self = Installed::Monitor;
        }
        matches!(self, Installed::Monitor)
    }

    /// Starts a monitor that prints refusals to `trace`, and returns its id.
    pub fn start_monitor(
        &mut self,
        parent: Parent,
        trace: Option<BorrowedFd<'_>>,
    ) -> Result<i32, Errno> {
        let monitor = monitor::start(parent, trace)?;
        install(&filter::watch(trace.is_some()))?;
        *self = Installed::Monitor;
        Ok(monitor)
    }

    /// Afterwards the process has a monitor, or is known to be unable to have one.
    pub fn prepare(&mut self) {
        if !self.is_monitored() && matches!(self, Installed::Unknown) {
            let trace = monitor::is_trace_wanted().then(rustix::stdio::stderr);
            if let Err(cause) = self.start_monitor(Parent::Init, trace) {
                monitor::report_absence(cause);
                *self = Installed::Filters(BTreeMap::new());
            }
        }
    }

    /// Enters capability mode.
    pub fn enter(&mut self) -> Result<(), Errno> {
        if is_sandboxed() {
            return Ok(());
        }
        self.prepare();
        if matches!(self, Installed::Filters(_)) {
            return install(&filter::standalone::mode(std::process::id() as i32));
        }
        let tracing = Request::Enter.ask([0])? != 0;
        install(&filter::mode::filter(tracing, false))
    }

    /// Enters capability mode as a compartment: whatever the process starts dies with it, and its
    /// address space is at most `memory` bytes.
    pub fn enter_compartment(&mut self, memory: Option<u64>) -> Result<(), Errno> {
        self.prepare();
        if !self.is_monitored() && memory.is_none() {
            return self.enter();
        }
        let tracing = Request::Enter.ask([1])? != 0;
        let filter = filter::mode::filter(tracing, memory.is_some());
        // A copy of a large host is over the limit already, so nothing may allocate after this.
        if let Some(bytes) = memory {
            let bytes = Some(getrlimit(Resource::As).maximum.unwrap_or(bytes).min(bytes));
            setrlimit(
                Resource::As,
                Rlimit {
                    current: bytes,
                    maximum: bytes,
                },
            )?;
        }
        install(&filter)
    }

    pub fn narrow(&mut self, fd: BorrowedFd<'_>, narrowing: Narrowing) -> Result<(), Errno> {
        rustix::io::fcntl_getfd(fd)?;
        let number = fd.as_raw_fd();
        self.prepare();
        if let Installed::Filters(limits) = self {
            let old = limits.get(&number).unwrap_or(&Limit::NONE);
            let new = old.narrowed(narrowing)?;
            if new != *old {
                install(&filter::standalone::limit(number, &new))?;
                limits.insert(number, new);
            }
            return Ok(());
        }
        match narrowing {
            Narrowing::Rights(rights) => {
                let [low, high] = rights.words();
                Request::LimitRights.ask([number as u64, low, high])
            }
            Narrowing::Fcntls(fcntls) => {
                Request::LimitFcntls.ask([number as u64, fcntls.bits().into()])
            }
            Narrowing::Ioctls(commands) => {
                for (index, command) in commands.iter().enumerate() {
                    Request::ListIoctl.ask([index as u64, (*command).into()])?;
                }
                Request::LimitIoctls.ask([number as u64, commands.len() as u64])
            }
        }
        .map(drop)
    }

    pub fn limit_of(&self, fd: BorrowedFd<'_>) -> Result<Limit, Errno> {
        rustix::io::fcntl_getfd(fd)?;
        if let Installed::Filters(limits) = self {
            return Ok(limits.get(&fd.as_raw_fd()).cloned().unwrap_or(Limit::NONE));
        }
        let number = fd.as_raw_fd() as u64;
        let Ok(low) = Request::Rights.ask([number, 0]) else {
            return Ok(Limit::NONE);
        };
        let rights =
            Rights::from_words([low, Request::Rights.ask([number, 1])?]).ok_or(Errno::INVAL)?;
        let fcntls = Fcntls::from_bits_truncate(Request::Fcntls.ask([number])? as u32);
        let mut ioctls = Vec::new();
        loop {
            match Request::Ioctl.ask([number, ioctls.len() as u64])? {
                request::EVERY => return Ok(Limit::new(rights, fcntls, None)),
                request::END => return Ok(Limit::new(rights, fcntls, Some(ioctls))),
                command => ioctls.push(command as u32),
            }
        }
    }

    /// Takes from the descriptor whatever `limit` does not allow.
    pub fn apply(&mut self, fd: BorrowedFd<'_>, limit: &Limit) -> Result<(), Errno> {
        if *limit == Limit::NONE {
            return Ok(());
        }
        let limit = limit.intersection(&self.limit_of(fd)?);
        self.narrow(fd, Narrowing::Rights(limit.rights()))?;
        if limit.rights().contains(Rights::FCNTL) && !limit.fcntls().is_all() {
            self.narrow(fd, Narrowing::Fcntls(limit.fcntls()))?;
        }
        match limit.ioctls() {
            Some(commands) if limit.rights().contains(Rights::IOCTL) => {
                self.narrow(fd, Narrowing::Ioctls(commands.to_vec()))
            }
            _ => Ok(()),
        }
    }
}
