//! Capability mode and rights, as the confined process asks for them.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ancho_sys::seccomp::Threads;

use crate::calls::GUARDABLE;
use crate::limit::{MOST_IOCTLS, Narrowing};
use crate::request::{self, Request};
use crate::{ECAPMODE, Errno, Fcntls, Limit, Rights, envelope, filter, monitor};

/// Each guard slows the calls that it inspects, so beyond this many only those that enforce
/// something are installed, and not those that turn an `EBADF` into `ENOTCAPABLE`.
const COURTESY_GUARDS: usize = 32;

/// What this process has installed.
struct Installed {
    /// The rights that are guarded on each number.
    guards: BTreeMap<RawFd, Rights>,
    /// The limits that filters enforce, once it is known that no monitor can run.
    standalone: Option<BTreeMap<RawFd, Limit>>,
}

fn installed() -> MutexGuard<'static, Installed> {
    static INSTALLED: Mutex<Installed> = Mutex::new(Installed {
        guards: BTreeMap::new(),
        standalone: None,
    });
    INSTALLED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn is_monitored() -> bool {
    Request::Hello.ask([]).is_ok()
}

/// The state of a process that has a monitor, or is known to be unable to have one.
fn started() -> Result<MutexGuard<'static, Installed>, Errno> {
    let mut state = installed();
    if state.standalone.is_none() && !is_monitored() {
        match monitor::start() {
            Ok(()) => filter::watch().install(Threads::All).map_err(failure)?,
            Err(cause) => {
                monitor::report_absence(cause);
                state.standalone = Some(BTreeMap::new());
            }
        }
    }
    Ok(state)
}

/// Programs take `ENOSYS` to mean that they may go on unconfined, so it is never returned.
fn failure(errno: Errno) -> Errno {
    if errno == Errno::NOSYS {
        Errno::OPNOTSUPP
    } else {
        errno
    }
}

/// Starts the monitor now, for a program that is about to give up making processes or descriptors.
/// The other functions start it when they first need it.
pub fn prepare() -> Result<(), Errno> {
    started().map(drop)
}

/// Enters capability mode, with every thread and for good. This is `cap_enter`.
pub fn enter() -> Result<(), Errno> {
    enter_as(false)
}

/// If `compartment`, whatever the process starts dies with it.
pub(crate) fn enter_as(compartment: bool) -> Result<(), Errno> {
    if is_sandboxed() {
        return if compartment {
            Request::Enter.ask([1]).map(drop)
        } else {
            Ok(())
        };
    }
    let state = started()?;
    let filter = if state.standalone.is_some() {
        filter::standalone::mode(std::process::id() as i32)
    } else {
        let reporting = Request::Enter.ask([compartment.into()])?;
        filter::mode::filter(reporting != 0)
    };
    filter.install(Threads::All).map_err(failure)
}

/// Whether the process is in capability mode. This is `cap_sandboxed`.
pub fn is_sandboxed() -> bool {
    Request::Mode.ask([]) == Err(ECAPMODE)
}

/// Reduces the descriptor's rights to `rights`. This is `cap_rights_limit`.
pub fn limit_rights(fd: impl AsFd, rights: Rights) -> Result<(), Errno> {
    narrow(fd.as_fd(), Narrowing::Rights(rights))
}

/// Reduces the descriptor's `fcntl` commands. This is `cap_fcntls_limit`.
pub fn limit_fcntls(fd: impl AsFd, fcntls: Fcntls) -> Result<(), Errno> {
    narrow(fd.as_fd(), Narrowing::Fcntls(fcntls))
}

/// Reduces the descriptor's `ioctl` commands to at most 256. This is `cap_ioctls_limit`.
pub fn limit_ioctls(fd: impl AsFd, commands: &[u32]) -> Result<(), Errno> {
    if commands.len() > MOST_IOCTLS {
        return Err(Errno::INVAL);
    }
    narrow(fd.as_fd(), Narrowing::Ioctls(commands.to_vec()))
}

/// A close-on-exec copy of the descriptor with only `rights`. This is the paper's `cap_new`.
pub fn limited_copy(fd: impl AsFd, rights: Rights) -> Result<OwnedFd, Errno> {
    let copy = rustix::io::fcntl_dupfd_cloexec(fd, 0)?;
    limit_rights(&copy, rights)?;
    Ok(copy)
}

fn narrow(fd: BorrowedFd<'_>, narrowing: Narrowing) -> Result<(), Errno> {
    rustix::io::fcntl_getfd(fd)?;
    let number = fd.as_raw_fd();
    let mut state = started()?;
    if let Some(limits) = &mut state.standalone {
        let old = limits.get(&number).unwrap_or(&Limit::NONE);
        let new = old.narrowed(narrowing)?;
        if new != *old {
            filter::standalone::limit(number, &new)
                .install(Threads::All)
                .map_err(failure)?;
            limits.insert(number, new);
        }
        return Ok(());
    }
    match narrowing {
        Narrowing::Rights(rights) => {
            let [low, high] = rights.words();
            let guarded = state.guard(number, GUARDABLE - rights)?;
            Request::LimitRights.ask([number as u64, low, high, guarded.words()[0]])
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

impl Installed {
    /// Guards `lacking` on `number` as far as is useful and possible, and returns what is guarded.
    /// The monitor enforces the rest by stopping the process at every call.
    fn guard(&mut self, number: RawFd, lacking: Rights) -> Result<Rights, Errno> {
        let present = self.guards.get(&number).copied().unwrap_or_default();
        if present.contains(lacking) {
            return Ok(present);
        }
        let mut useful = Rights::from_bits_truncate(Request::Exposure.ask([number as u64])?.into());
        if self.guards.len() < COURTESY_GUARDS {
            useful |= Rights::READ | Rights::WRITE;
        }
        let wanted = (lacking - present) & useful;
        if wanted.is_empty() || filter::guard(number, wanted).install(Threads::All).is_err() {
            return Ok(present);
        }
        self.guards.insert(number, present | wanted);
        Ok(present | wanted)
    }
}

/// The descriptor's rights and commands. This is `cap_rights_get`, `cap_fcntls_get` and
/// `cap_ioctls_get`.
pub fn limit_of(fd: impl AsFd) -> Result<Limit, Errno> {
    rustix::io::fcntl_getfd(&fd)?;
    let number = fd.as_fd().as_raw_fd();
    if let Some(limits) = &installed().standalone {
        return Ok(limits.get(&number).cloned().unwrap_or(Limit::NONE));
    }
    let number = number as u64;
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
pub(crate) fn apply(fd: BorrowedFd<'_>, limit: &Limit) -> Result<(), Errno> {
    if *limit == Limit::NONE {
        return Ok(());
    }
    let limit = limit.intersection(&limit_of(fd)?);
    limit_rights(fd, limit.rights())?;
    if limit.rights().contains(Rights::FCNTL) && !limit.fcntls().is_all() {
        limit_fcntls(fd, limit.fcntls())?;
    }
    match limit.ioctls() {
        Some(commands) if limit.rights().contains(Rights::IOCTL) => limit_ioctls(fd, commands),
        _ => Ok(()),
    }
}

/// Makes a descriptor that came over a socket usable, with the rights that its sender left it.
///
/// A process that has limited nothing and is not in capability mode needs this after its own
/// `recvmsg`. In any other, and for a descriptor that was never limited, it does nothing.
pub fn adopt(fd: &mut OwnedFd) -> Result<(), Errno> {
    if !envelope::is_envelope(fd.as_fd()) {
        return Ok(());
    }
    let flags = rustix::io::fcntl_getfd(&*fd)?;
    let (inside, limit) = envelope::open(rustix::io::fcntl_dupfd_cloexec(&*fd, 0)?)?;
    rustix::io::dup3(inside, fd, rustix::io::DupFlags::CLOEXEC)?;
    apply(fd.as_fd(), &limit)?;
    rustix::io::fcntl_setfd(fd, flags)
}
