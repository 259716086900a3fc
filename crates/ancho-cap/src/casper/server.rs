//! Casper's process: one thread for each connection.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{self, Scope};

use serde::Serialize;

use super::limits::{Limits, require};
use super::{Aspect, Item, Request, accounts, files, network};
use crate::channel::Channel;
use crate::sys::names;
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

/// The state of one connection.
#[derive(Clone, Default)]
pub(super) struct Session {
    pub service: Service,
    pub limits: Limits,
    /// The addresses that it has been told of, for `CONNECTDNS`, each with the aspect that it is
    /// compared as: one that came without a port allows any.
    pub resolved: Vec<(Item, Aspect)>,
    pub listing: accounts::Listing,
    pub files: files::Chosen,
    log: (Option<CString>, i32, i32),
}

/// An encoded result, and a descriptor to send with it.
pub(super) struct Answer(Vec<u8>, Option<(OwnedFd, Rights)>);

impl Answer {
    fn encode(result: Result<impl Serialize, i32>) -> Result<Answer, Errno> {
        let bytes = postcard::to_stdvec(&result).map_err(|_| Errno::INVAL)?;
        Ok(Answer(bytes, None))
    }

    pub fn value(value: impl Serialize) -> Result<Answer, Errno> {
        Answer::encode(Ok(value))
    }

    pub fn descriptor(fd: OwnedFd, rights: Rights) -> Result<Answer, Errno> {
        Ok(Answer(Answer::value(())?.0, Some((fd, rights))))
    }
}

pub(super) fn run(channel: Channel) {
    let _ = rustix::thread::set_name(c"ancho-casper");
    // The scope waits for the connections that this one opens.
    thread::scope(|scope| _ = Session::default().serve(channel, scope));
}

impl Session {
    pub fn remember(&mut self, address: Item, aspect: Aspect) {
        let known = (address, aspect);
        if !self.resolved.contains(&known) {
            self.resolved.push(known);
        }
    }

    fn serve<'a>(mut self, channel: Channel, scope: &'a Scope<'a, '_>) -> Result<(), Errno> {
        loop {
            let mut message = channel.receive_sealed()?;
            let request = postcard::from_bytes(&message.bytes).map_err(|_| Errno::BADMSG);
            let fd = message.descriptors.pop();
            let Answer(bytes, fd) =
                match request.and_then(|request| self.answer(request, fd, scope)) {
                    Ok(answer) => answer,
                    Err(errno) => Answer::encode(Err::<(), _>(errno.raw_os_error()))?,
                };
            let fd = fd.as_ref().map(|(fd, rights)| (fd.as_fd(), *rights));
            channel.send(&bytes, fd.as_slice())?;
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
                let service = match name.as_str() {
                    "system.dns" => Service::Dns,
                    "system.net" => Service::Net,
                    "system.pwd" => Service::Users,
                    "system.grp" => Service::Groups,
                    "system.syslog" => Service::Log,
                    "system.fileargs" => Service::Files,
                    _ => return Err(Errno::NOENT),
                };
                let session = Session {
                    service,
                    ..Session::default()
                };
                session.connect(scope)
            }
            (Service::Dns | Service::Net, Request::Network(request)) => {
                network::answer(self, request, fd)
            }
            (Service::Users | Service::Groups, Request::Accounts(command, query)) => {
                accounts::answer(self, &command, &query)
            }
            (Service::Files, Request::Files(request)) => files::answer(self, request, fd),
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
            .spawn_scoped(scope, move || self.serve(ours, scope))
            .map_err(|_| Errno::AGAIN)?;
        Answer::descriptor(theirs.into(), Rights::all())
    }

    /// Logs a line, and returns what the client should copy to its standard error.
    fn log(&self, priority: i32, text: &CStr) -> Option<Vec<u8>> {
        let (identity, options, facility) = (self.log.0.as_deref(), self.log.1, self.log.2);
        let facility = if facility == 0 {
            libc::LOG_USER
        } else {
            facility
        };
        names::log(
            identity,
            options & !libc::LOG_PERROR,
            facility,
            priority,
            text,
        );
        if options & libc::LOG_PERROR == 0 {
            return None;
        }
        let prefix = identity.map_or(Vec::new(), |name| [name.to_bytes(), b": "].concat());
        Some([&prefix, text.to_bytes().trim_ascii_end(), b"\n"].concat())
    }
}
