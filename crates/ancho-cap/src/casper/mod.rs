//! Casper: services that do, within limits, what capability mode takes away.
//!
//! ```no_run
//! use ancho_cap::casper::{Aspect, Casper, Item};
//!
//! let users = Casper::start()?.open("system.pwd")?;
//! users.restrict(&[(Aspect::Fields, vec![Item::Word("pw_name".into())])])?;
//! ancho_cap::enter()?;
//! let root = users.user_by_id(0)?;
//! # Ok::<(), ancho_cap::Errno>(())
//! ```

mod accounts;
mod files;
#[cfg(fuzzing)]
mod fuzzing;
mod limits;
mod network;
mod server;

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use crate::sys::fork::{self, Parent};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use accounts::{Group, Query, User};
pub use files::Files;
#[cfg(fuzzing)]
pub use fuzzing::fuzz;
pub use limits::{Aspect, Item};
pub use network::LookupError;

pub use crate::sys::names::{AddressInfo, Hints, Host};

use crate::channel::Channel;
use crate::{ECAPMODE, Errno, Rights};

#[derive(Serialize, Deserialize)]
enum Request {
    Open(String),
    Duplicate,
    Restrict(Vec<(Aspect, Vec<Item>)>),
    Network(network::Request),
    Accounts(String, Query),
    Files(files::Request),
    OpenLog(Option<CString>, i32, i32),
    Log(i32, CString),
}

/// A connection to Casper itself, or to one of its services. A request that the service does not
/// offer, or that its limits exclude, fails with `ENOTCAPABLE`.
#[derive(Debug)]
pub struct Casper {
    channel: Channel,
    /// Held from a request to its answer.
    turn: Mutex<()>,
}

impl From<OwnedFd> for Casper {
    fn from(socket: OwnedFd) -> Casper {
        Casper {
            channel: socket.into(),
            turn: Mutex::new(()),
        }
    }
}

impl From<Casper> for OwnedFd {
    fn from(casper: Casper) -> OwnedFd {
        casper.channel.into()
    }
}

impl AsFd for Casper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Casper {
    /// Starts Casper's process, which ends when its last connection is closed. This connection can
    /// open any service, so drop or restrict it before entering capability mode.
    pub fn start() -> Result<Casper, Errno> {
        if crate::is_sandboxed() {
            return Err(ECAPMODE);
        }
        let (ours, theirs) = Channel::pair()?;
        let kept = vec![theirs.as_fd().as_raw_fd()];
        // SAFETY: the server uses only this descriptor, and the C library resets its own state
        // after a fork.
        #[allow(unsafe_code)]
        unsafe { fork::helper(Parent::Init, kept, || server::run(theirs)) }?;
        Ok(OwnedFd::from(ours).into())
    }

    /// Connects to `system.dns`, `system.net`, `system.pwd`, `system.grp`, `system.syslog` or
    /// `system.fileargs`.
    pub fn open(&self, service: &str) -> Result<Casper, Errno> {
        self.descriptor(&Request::Open(service.to_owned()))
            .map(Casper::from)
    }

    /// Another connection to the same service, with the same limits.
    pub fn duplicate(&self) -> Result<Casper, Errno> {
        self.descriptor(&Request::Duplicate).map(Casper::from)
    }

    /// Allows only the listed items of each aspect. Fails, changing nothing, if one is not allowed
    /// now. On `system.net`, a list of operations must come with the lists that already bound them.
    pub fn restrict(&self, limits: &[(Aspect, Vec<Item>)]) -> Result<(), Errno> {
        self.ask(&Request::Restrict(limits.to_vec()))
    }

    /// `openlog`, on `system.syslog`.
    pub fn open_log(
        &self,
        identity: Option<&CStr>,
        options: i32,
        facility: i32,
    ) -> Result<(), Errno> {
        self.ask(&Request::OpenLog(
            identity.map(CStr::to_owned),
            options,
            facility,
        ))
    }

    /// `syslog`, on `system.syslog`.
    pub fn log(&self, priority: i32, text: &CStr) -> Result<(), Errno> {
        let echo: Option<Vec<u8>> = self.ask(&Request::Log(priority, text.to_owned()))?;
        // Casper holds no stream of the program's, so `LOG_PERROR` is honoured here.
        if let Some(line) = echo {
            rustix::io::write(rustix::stdio::stderr(), &line)?;
        }
        Ok(())
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Errno> {
        self.exchange(request, None).map(|(answer, _)| answer)
    }

    fn descriptor(&self, request: &Request) -> Result<OwnedFd, Errno> {
        self.exchange::<()>(request, None)?.1.ok_or(Errno::BADMSG)
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        request: &Request,
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<(T, Option<OwnedFd>), Errno> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let request = postcard::to_stdvec(request).map_err(|_| Errno::INVAL)?;
        self.channel
            .send(&request, fd.map(|fd| (fd, Rights::all())).as_slice())?;
        let mut answer = self.channel.receive()?;
        match postcard::from_bytes::<Result<T, i32>>(&answer.bytes) {
            Ok(Ok(value)) => Ok((value, answer.descriptors.pop())),
            Ok(Err(code @ 1..4096)) => Err(Errno::from_raw_os_error(code)),
            _ => Err(Errno::BADMSG),
        }
    }
}
