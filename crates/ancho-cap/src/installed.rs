//! Installs the monitor and the filters that a process's limits need, each when it is first needed.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ancho_sys::cap::process;
use ancho_sys::seccomp::{Filter, Threads};

use crate::calls::GUARDABLE;
use crate::filter::{self, Guard};
use crate::limit::Narrowing;
use crate::monitor::{self, Entry, Process, Start};
use crate::request::{self, Request};
use crate::{ECAPMODE, Errno, Fcntls, Limit, Rights};

/// Each guard slows the calls that it inspects, so beyond this many only those that enforce
/// something are installed, and not those that turn an `EBADF` into `ENOTCAPABLE`.
const COURTESY_GUARDS: usize = 32;
const TRANSFERS: Rights = Rights::READ.union(Rights::WRITE);

/// What a process has installed.
pub(crate) struct Installed {
    enforcer: Enforcer,
    /// The rights that are guarded on each number.
    guards: BTreeMap<RawFd, Rights>,
    /// If the process has borrowed its parent's memory, and is about to run a program: whether that
    /// parent has one thread.
    lender_is_alone: Option<bool>,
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
    const fn new(lender_is_alone: Option<bool>) -> Installed {
        Installed {
            enforcer: Enforcer::Unknown,
            guards: BTreeMap::new(),
            lender_is_alone,
        }
    }

    /// This process's.
    pub fn get() -> MutexGuard<'static, Installed> {
        static INSTALLED: Mutex<Installed> = Mutex::new(Installed::new(None));
        INSTALLED.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// That of a child which will borrow this memory.
    pub fn for_borrower() -> Installed {
        Installed::new(Some(process::is_single_threaded()))
    }

    fn is_borrowing(&self) -> bool {
        self.lender_is_alone.is_some()
    }

    fn is_alone(&self) -> bool {
        self.is_borrowing() || process::is_single_threaded()
    }

    fn is_blank(&mut self) -> bool {
        if matches!(self.enforcer, Enforcer::Unknown) && is_monitored() {
            self.enforcer = Enforcer::Monitor;
        }
        matches!(self.enforcer, Enforcer::Unknown)
    }

    /// Starts a monitor, and installs the filter that shows it calls. Tells whether one could start.
    fn start(
        &mut self,
        process: Process,
        alone: bool,
        filter: impl FnOnce(bool) -> Filter,
    ) -> Result<bool, Errno> {
        // Any other program might wait until it has no child of any kind.
        let as_child = process.compartment.is_some() && self.lender_is_alone != Some(false);
        let start = Start {
            process,
            alone,
            owns_memory: !self.is_borrowing(),
            as_child,
        };
        if self.is_borrowing() {
            // No program can be run without a monitor, so there is no need to wait and see.
            start.run(|reporting| install(&filter(reporting)))?.0?;
        } else {
            match start.run(filter) {
                Ok((filter, _ready)) => install(&filter)?,
                Err(cause) => {
                    monitor::report_absence(cause);
                    self.enforcer = Enforcer::Filters(BTreeMap::new());
                    return Ok(false);
                }
            }
        }
        self.enforcer = Enforcer::Monitor;
        Ok(true)
    }

    /// Afterwards the process has a monitor, or is known to be unable to have one.
    pub fn prepare(&mut self) -> Result<(), Errno> {
        if self.is_blank() {
            self.start(Process::default(), self.is_alone(), |_| filter::watch())?;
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
        let limits: Vec<_> = limits
            .iter()
            .filter(|(_, rights)| !rights.is_all())
            .collect();
        let at_once = limits.len() <= COURTESY_GUARDS
            && self.is_blank()
            && !is_sandboxed()
            && self.is_alone();
        if at_once && self.enter_at_once(&limits, compartment)? {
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
            _ => filter::mode::filter(&[], Request::Enter.ask([compartment.into()])? != 0),
        })
    }

    /// The same with one filter and no request, for a monitor that is born knowing it all.
    fn enter_at_once(
        &mut self,
        limits: &[&(BorrowedFd<'_>, Rights)],
        compartment: bool,
    ) -> Result<bool, Errno> {
        let mut process = Process {
            sandboxed: true,
            compartment: compartment.then(|| std::process::id() as i32),
            ..Process::default()
        };
        let mut guarded = BTreeMap::new();
        for (fd, rights) in limits {
            let (limit, exposure) = (Limit::from(*rights), monitor::exposure(*fd));
            let entry = Entry {
                limit,
                exposure,
                unguarded: Rights::empty(),
            };
            process.table.set(fd.as_raw_fd(), Some(entry));
            guarded.insert(fd.as_raw_fd(), (exposure | TRANSFERS) - *rights);
        }
        let guards = guarded
            .iter()
            .map(|(number, rights)| Guard::new(*number, *rights));
        let filter = |reporting| filter::mode::filter(&guards.collect::<Vec<_>>(), reporting);
        let started = self.start(process, true, filter)?;
        if started {
            self.guards = guarded;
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
        let courtesy = match self.guards.len() {
            ..COURTESY_GUARDS => TRANSFERS - rights,
            _ => Rights::empty(),
        };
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
