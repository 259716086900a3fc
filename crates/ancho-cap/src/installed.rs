//! Installs the monitor and the filters that a process's limits need, each when it is first needed.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ancho_sys::cap::process;
use ancho_sys::seccomp::{Filter, Threads};

use crate::calls::GUARDABLE;
use crate::entrance::{self, Entrance, MOST_GUARDS};
use crate::filter::{self, Guard};
use crate::limit::Narrowing;
use crate::monitor::{self, Start};
use crate::request::{self, Request};
use crate::{ECAPMODE, Errno, Fcntls, Limit, Rights};

/// What a process has installed.
pub(crate) struct Installed {
    enforcer: Enforcer,
    /// The rights that are guarded on each number.
    guards: BTreeMap<RawFd, Rights>,
}

enum Enforcer {
    Unknown,
    Monitor,
    /// No monitor can run, and filters enforce these limits.
    Filters(BTreeMap<RawFd, Limit>),
}

pub(crate) fn is_monitored() -> bool {
    Request::Hello.ask([]).is_ok()
}

/// Whether filters alone enforce this process's limits.
static STANDALONE: AtomicBool = AtomicBool::new(false);

/// Whether any descriptor can have a limit. Unlike [`Installed::get`] this writes no memory, which
/// after a fork is a fault.
pub(crate) fn may_have_limits() -> bool {
    STANDALONE.load(Ordering::Acquire) || is_monitored()
}

pub(crate) fn is_sandboxed() -> bool {
    Request::Mode.ask([]) == Err(ECAPMODE)
}

/// Programs take `ENOSYS` to mean that they may go on unconfined, so it is never returned.
pub(crate) fn install(filter: &Filter) -> Result<(), Errno> {
    match filter.install(Threads::All) {
        Err(Errno::NOSYS) => Err(Errno::OPNOTSUPP),
        result => result,
    }
}

impl Installed {
    /// This process's.
    pub fn get() -> MutexGuard<'static, Installed> {
        static INSTALLED: Mutex<Installed> = Mutex::new(Installed {
            enforcer: Enforcer::Unknown,
            guards: BTreeMap::new(),
        });
        INSTALLED.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_blank(&mut self) -> bool {
        if matches!(self.enforcer, Enforcer::Unknown) && is_monitored() {
            self.enforcer = Enforcer::Monitor;
        }
        matches!(self.enforcer, Enforcer::Unknown)
    }

    /// Starts a monitor, and installs the filter that shows it calls. Tells whether one could start.
    fn start(&mut self, start: Start, filter: impl FnOnce() -> Filter) -> Result<bool, Errno> {
        let compartment = start.compartment;
        match start.run(filter) {
            Ok((filter, ready)) => {
                // Any other process may go on to unmount what the monitor has yet to open or leave.
                let _ready = (!compartment).then_some(ready);
                install(&filter)?;
                self.enforcer = Enforcer::Monitor;
                Ok(true)
            }
            Err(cause) => {
                monitor::report_absence(cause);
                self.enforcer = Enforcer::Filters(BTreeMap::new());
                STANDALONE.store(true, Ordering::Release);
                Ok(false)
            }
        }
    }

    /// Afterwards the process has a monitor, or is known to be unable to have one.
    pub fn prepare(&mut self) -> Result<(), Errno> {
        if self.is_blank() {
            let start = Start {
                alone: process::is_single_threaded(),
                reporting: monitor::is_report_wanted(),
                ..Start::default()
            };
            self.start(start, filter::watch)?;
        }
        Ok(())
    }

    /// Reduces each descriptor to the rights beside it, and enters capability mode. If
    /// `compartment`, whatever the process starts dies with it.
    pub fn enter(
        &mut self,
        limits: &[(BorrowedFd<'_>, Rights)],
        compartment: bool,
    ) -> Result<(), Errno> {
        let at_once = limits.len() <= MOST_GUARDS
            && self.is_blank()
            && !is_sandboxed()
            && process::is_single_threaded();
        if at_once && self.enter_at_once(limits, compartment)? {
            return Ok(());
        }
        for (fd, rights) in limits {
            self.apply(*fd, &(*rights).into())?;
        }
        if is_sandboxed() {
            return match compartment {
                true => Request::Enter.ask([1]).map(drop),
                false => Ok(()),
            };
        }
        self.prepare()?;
        install(&match self.enforcer {
            Enforcer::Filters(_) => filter::standalone::mode(std::process::id() as i32),
            _ => filter::mode::filter(&[], None, Request::Enter.ask([compartment.into()])? != 0),
        })
    }

    /// The same with one filter and no request, for a monitor that is born knowing it all.
    fn enter_at_once(
        &mut self,
        limits: &[(BorrowedFd<'_>, Rights)],
        compartment: bool,
    ) -> Result<bool, Errno> {
        let mut entrance = Entrance::default();
        for (fd, rights) in limits {
            entrance.limit(fd.as_raw_fd(), *fd, *rights);
        }
        let reporting = monitor::is_report_wanted();
        let start = Start {
            table: entrance.table(),
            sandboxed: true,
            compartment,
            alone: true,
            reporting,
            // Any other program might wait until it has no child of any kind.
            as_child: compartment,
            lane: None,
        };
        let started = self.start(start, || entrance.filter(None, reporting))?;
        if started {
            self.guards = entrance.guards().collect();
        }
        Ok(started)
    }

    pub fn narrow(&mut self, fd: BorrowedFd<'_>, narrowing: Narrowing) -> Result<(), Errno> {
        rustix::io::fcntl_getfd(fd)?;
        let number = fd.as_raw_fd();
        self.prepare()?;
        if let Enforcer::Filters(limits) = &mut self.enforcer {
            let old = limits.get(&number).unwrap_or(&Limit::NONE);
            let new = old.narrowed(narrowing)?;
            if new != *old {
                install(&filter::standalone::limit(number, &new))?;
                limits.insert(number, new);
            }
            return Ok(());
        }
        match narrowing {
            Narrowing::Rights(rights) => self.narrow_rights(number, rights),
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

    fn narrow_rights(&mut self, number: RawFd, rights: Rights) -> Result<u64, Errno> {
        let [low, high] = rights.words();
        let ask = |request: Request, guarded: Rights| {
            request.ask([number as u64, low, high, guarded.words()[0]])
        };
        let courtesy = entrance::courtesy(rights, self.guards.len());
        match ask(Request::TryLimitRights, self.guard(number, courtesy))? {
            0 => Ok(0),
            wanted => {
                let wanted = Rights::from_bits_truncate(wanted.into()) & GUARDABLE;
                ask(Request::LimitRights, self.guard(number, wanted))
            }
        }
    }

    /// Guards `wanted` on `number` if that is possible, and returns all that is guarded there. The
    /// monitor enforces the rest by stopping the process at every call.
    fn guard(&mut self, number: RawFd, wanted: Rights) -> Rights {
        let present = self.guards.get(&number).copied().unwrap_or_default();
        if present.contains(wanted)
            || install(&Guard::new(number, wanted - present).filter()).is_err()
        {
            return present;
        }
        self.guards.insert(number, present | wanted);
        present | wanted
    }

    pub fn limit_of(&self, fd: BorrowedFd<'_>) -> Result<Limit, Errno> {
        rustix::io::fcntl_getfd(fd)?;
        if let Enforcer::Filters(limits) = &self.enforcer {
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
