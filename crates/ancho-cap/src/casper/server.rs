//! Casper's process: one thread for each connection.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{self, Scope};

use ancho_sys::cap::{fork, names};
use serde::Serialize;

use super::limits::{Limits, require};
use super::{Aspect, Files, Item, Request, accounts, files, network};
use crate::channel::Channel;
use crate::{ENOTCAPABLE, Errno, Rights};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Service {
    #[default]
    Casper,
    Dns,
    Net,
    Users,
    Groups,
    Log,
    Files,
}

const SERVICES: [(&str, Service); 6] = [
    ("system.dns", Service::Dns),
    ("system.net", Service::Net),
    ("system.pwd", Service::Users),
    ("system.grp", Service::Groups),
    ("system.syslog", Service::Log),
    ("system.fileargs", Service::Files),
];

/// The state of one connection.
#[derive(Clone, Default)]
pub(super) struct Session {
    pub service: Service,
    pub limits: Limits,
    /// The addresses that it has been told of, for `CONNECTDNS`, each with the aspect that it is
    /// compared as: one that came without a port allows any.
    pub resolved: Vec<(Item, Aspect)>,
    pub listing: accounts::Listing,
    pub files: Option<Files>,
    log: (Option<CString>, i32, i32),
}

/// An encoded success, and a descriptor to send with it.
pub(super) struct Answer(Vec<u8>, Option<(OwnedFd, Rights)>);

impl Answer {
    pub fn value(value: impl Serialize) -> Result<Answer, Errno> {
        postcard::to_stdvec(&Ok::<_, i32>(value))
            .map(|bytes| Answer(bytes, None))
            .map_err(|_| Errno::INVAL)
    }

    pub fn descriptor(fd: OwnedFd, rights: Rights) -> Result<Answer, Errno> {
        Ok(Answer(Answer::value(())?.0, Some((fd, rights))))
    }
}

pub(super) fn run(sockets: Vec<OwnedFd>) {
    fork::default_actions(fork::ALL_SIGNALS);
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"ancho-casper");
    thread::scope(|scope| {
        for socket in sockets {
            let _ = Session::default().serve(&socket.into(), scope);
        }
    });
}

impl Session {
    pub fn remember(&mut self, address: Item, aspect: Aspect) {
        let known = (address, aspect);
        if !self.resolved.contains(&known) {
            self.resolved.push(known);
        }
    }

    fn serve<'a>(mut self, channel: &Channel, scope: &'a Scope<'a, '_>) -> Result<(), Errno> {
        loop {
            let mut message = channel.receive_sealed()?;
            let request = postcard::from_bytes(&message.bytes).map_err(|_| Errno::BADMSG);
            let Answer(bytes, fd) = match request
                .and_then(|request| self.answer(request, message.descriptors.pop(), scope))
            {
                Ok(answer) => answer,
                Err(errno) => Answer(
                    postcard::to_stdvec(&Err::<(), _>(errno.raw_os_error())).map_err(|_| errno)?,
                    None,
                ),
            };
            channel.send(
                &bytes,
                fd.as_ref()
                    .map(|(fd, rights)| (fd.as_fd(), *rights))
                    .as_slice(),
            )?;
        }
    }

    fn answer<'a>(
        &mut self,
        request: Request,
        fd: Option<OwnedFd>,
        scope: &'a Scope<'a, '_>,
    ) -> Result<Answer, Errno> {
        match (self.service, request) {
            (_, Request::Duplicate) => self.clone().connect(scope),
            (service, Request::Restrict(limits)) => {
                require(service != Service::Net || self.limits.are_restated(&limits))?;
                Answer::value(self.limits.restrict(limits)?)
            }
            (Service::Casper, Request::Open(name)) => {
                require(self.limits.allow_word(Aspect::Services, &name))?;
                let (_, service) = SERVICES
                    .into_iter()
                    .find(|(known, _)| *known == name)
                    .ok_or(Errno::NOENT)?;
                Session {
                    service,
                    ..Session::default()
                }
                .connect(scope)
            }
            (Service::Dns | Service::Net, Request::Network(request)) => {
                network::answer(self, request, fd)
            }
            (Service::Users | Service::Groups, Request::Accounts(command, query)) => {
                accounts::answer(self, &command, &query)
            }
            (Service::Files, Request::Files(request)) => files::answer(self, request),
            (Service::Log, Request::OpenLog(identity, options, facility)) => {
                self.log = (identity, options, facility);
                Answer::value(())
            }
            (Service::Log, Request::Log(priority, text)) => {
                Answer::value(self.log(priority, &text))
            }
            _ => Err(ENOTCAPABLE),
        }
    }

    fn connect<'a>(self, scope: &'a Scope<'a, '_>) -> Result<Answer, Errno> {
        let (ours, theirs) = Channel::pair()?;
        thread::Builder::new()
            .spawn_scoped(scope, move || self.serve(&ours, scope))
            .map_err(|_| Errno::AGAIN)?;
        Answer::descriptor(theirs.into(), Rights::all())
    }

    /// Logs a line, and returns what the client should copy to its standard error.
    fn log(&self, priority: i32, text: &CStr) -> Option<Vec<u8>> {
        let (identity, options, facility) = &self.log;
        let facility = if *facility == 0 {
            libc::LOG_USER
        } else {
            *facility
        };
        names::log(
            identity.as_deref(),
            options & !libc::LOG_PERROR,
            facility,
            priority,
            text,
        );
        let prefix = identity
            .as_ref()
            .map(|identity| [identity.as_bytes(), b": "].concat())
            .unwrap_or_default();
        (options & libc::LOG_PERROR != 0)
            .then(|| [&prefix, text.to_bytes().trim_ascii_end(), b"\n"].concat())
    }
}
