//! A function that runs in a compartment, with typed requests.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ancho_sys::process::{exit, is_privileged_image};
use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::inside::FUNCTION;
use super::panics::{self, LONGEST_PANIC, PANIC, REPLY};
use super::{Channel, Error, Inside, Options, Sandbox};
use crate::sys::process;
use crate::{Errno, Rights};

/// What a compartment's function holds besides its request.
#[derive(Debug, Default)]
pub struct Context {
    named: BTreeMap<String, OwnedFd>,
    received: Vec<OwnedFd>,
    attached: Vec<OwnedFd>,
}

impl Context {
    /// The descriptor that the host started the compartment with under this name.
    pub fn descriptor(&self, name: &str) -> Option<BorrowedFd<'_>> {
        self.named.get(name).map(AsFd::as_fd)
    }

    /// Takes the descriptor with this name. Later requests will not find it.
    pub fn take(&mut self, name: &str) -> Option<OwnedFd> {
        self.named.remove(name)
    }

    /// The descriptors that came with this request.
    pub fn received(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.received)
    }

    /// Sends a descriptor with the answer.
    pub fn attach(&mut self, fd: OwnedFd) {
        self.attached.push(fd);
    }
}

/// A function that [`compartment!`](crate::compartment!) has declared.
pub struct Function<Request, Reply> {
    name: &'static str,
    function: fn(Request, &mut Context) -> Reply,
}

impl<Request, Reply> Function<Request, Reply>
where
    Request: Serialize + DeserializeOwned,
    Reply: Serialize + DeserializeOwned,
{
    #[doc(hidden)]
    pub const fn new(name: &'static str, function: fn(Request, &mut Context) -> Reply) -> Self {
        Function { name, function }
    }

    /// Starts a compartment that serves this function. It outlives the thread that starts it.
    ///
    /// This opens the program's own file, so it fails in capability mode.
    pub fn start(
        &'static self,
        options: &Options<'_>,
    ) -> Result<Compartment<Request, Reply>, Error> {
        let sandbox = if options.in_process {
            self.on_thread(options)
        } else {
            self.in_process_of_its_own(options)
        };
        let mut sandbox = sandbox.map_err(Error::Start)?;
        sandbox.channel().longest = options.longest.saturating_add(1).max(LONGEST_PANIC);
        Ok(Compartment {
            sandbox,
            longest: options.longest,
            types: PhantomData,
        })
    }

    fn in_process_of_its_own(&self, options: &Options<'_>) -> Result<Sandbox, Errno> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let program = rustix::fs::open("/proc/self/exe", flags, Mode::empty())?;
        // A privileged run ignores the variable that keeps it from reaching `main`. And a run that
        // has the variable, yet got here, must not start yet another.
        if is_privileged_image() || process::trusted_variable(FUNCTION).is_some() {
            return Err(Errno::PERM);
        }
        let mut variables = vec![(FUNCTION.into(), self.name.into())];
        if let Some(library) = process::library_of(self.name.as_ptr().addr()) {
            // The loader splits the variable at these, and goes on to `main` without the library.
            if !library.is_file() || library.to_string_lossy().contains([' ', ':']) {
                return Err(Errno::LIBACC);
            }
            variables.push(("LD_PRELOAD".into(), library.into()));
        }
        Sandbox::launch(program.as_fd(), &[self.name], options, Some(variables))
    }

    fn on_thread(&'static self, options: &Options<'_>) -> Result<Sandbox, Errno> {
        let (channel, mut host) = Channel::pair()?;
        host.longest = usize::MAX;
        let mut descriptors = BTreeMap::new();
        for (name, fd, _) in &options.descriptors {
            descriptors.insert(name.clone(), rustix::io::fcntl_dupfd_cloexec(fd, 0)?);
        }
        let thread = std::thread::Builder::new().name(self.name.to_owned());
        thread
            .spawn(move || self.serve(&host, descriptors))
            .map_err(|_| Errno::AGAIN)?;
        Ok(Sandbox::over(channel, options))
    }

    /// Turns this run of the program into the compartment, if it was started as that.
    #[doc(hidden)]
    pub fn serve_if_chosen(&self) {
        if process::trusted_variable(FUNCTION).is_none_or(|name| name != self.name) {
            return;
        }
        // SAFETY: this runs before `main`, in a program that its host has just started.
        #[allow(unsafe_code)]
        let inside = unsafe { Inside::take_confining(true) };
        let served = inside.and_then(|inside| {
            // The channel stays open until the end, so that the host learns the true status.
            let host = Box::leak(Box::new(inside.host));
            host.longest = usize::MAX;
            panics::send_if_aborting(host);
            self.serve(host, inside.descriptors)
        });
        exit(if served == Err(Errno::PIPE) { 0 } else { 125 })
    }

    fn serve(&self, host: &Channel, named: BTreeMap<String, OwnedFd>) -> Result<(), Errno> {
        let mut context = Context {
            named,
            ..Context::default()
        };
        loop {
            let message = host.receive()?;
            context.received = message.descriptors;
            let request = postcard::from_bytes(&message.bytes).map_err(|_| Errno::BADMSG)?;
            let reply = match catch_unwind(AssertUnwindSafe(|| {
                (self.function)(request, &mut context)
            })) {
                Ok(reply) => postcard::to_extend(&reply, vec![REPLY]).map_err(|_| Errno::BADMSG)?,
                Err(payload) => {
                    panics::send(host, &*payload);
                    return Err(Errno::CANCELED);
                }
            };
            context.received.clear();
            let attached = std::mem::take(&mut context.attached);
            let attached = attached.iter().map(|fd| (fd.as_fd(), Rights::all()));
            host.send(&reply, &attached.collect::<Vec<_>>())?;
        }
    }
}

/// A running function. Dropping it destroys the compartment.
#[derive(Debug)]
pub struct Compartment<Request, Reply> {
    sandbox: Sandbox,
    /// The most bytes in a reply.
    longest: usize,
    types: PhantomData<fn(Request) -> Reply>,
}

impl<Request: Serialize, Reply: DeserializeOwned> Compartment<Request, Reply> {
    /// Calls the function. The reply has the right type, but is only the compartment's word.
    pub fn call(&mut self, request: &Request) -> Result<Reply, Error> {
        self.sandbox.channel().takes_descriptors = false;
        let answer = self.call_with(request, &[]);
        self.sandbox.channel().takes_descriptors = true;
        answer.map(|(reply, _)| reply)
    }

    /// Calls it with descriptors, each with at most the rights beside it, and returns those that it
    /// attached.
    pub fn call_with(
        &mut self,
        request: &Request,
        descriptors: &[(BorrowedFd<'_>, Rights)],
    ) -> Result<(Reply, Vec<OwnedFd>), Error> {
        let request = postcard::to_stdvec(request).map_err(|_| Error::Channel(Errno::INVAL))?;
        let answer = self.sandbox.call(&request, descriptors)?;
        let error = match answer.bytes.split_first() {
            Some((&REPLY, bytes)) if bytes.len() <= self.longest => {
                match postcard::take_from_bytes(bytes) {
                    Ok((reply, [])) => return Ok((reply, answer.descriptors)),
                    _ => Error::Malformed,
                }
            }
            Some((&PANIC, text)) if text.len() < LONGEST_PANIC => {
                Error::Panicked(String::from_utf8_lossy(text).into_owned())
            }
            _ => Error::Malformed,
        };
        self.sandbox.destroy();
        Err(error)
    }

    /// The process's id, while there is one.
    pub fn id(&self) -> Option<u32> {
        self.sandbox.id()
    }
}
