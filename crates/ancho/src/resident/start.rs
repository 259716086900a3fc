//! `ancho start` and `ancho stop`.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, SystemTime};

use ancho_sandbox::Error;
use ancho_serve::Sandbox;
use ancho_serve::named::{Client, Description, Listener, Messages, Name};
use ancho_sys::signal::{self, Signal};
use clap::Args;
use rustix::process::{Pid, WaitOptions};

use crate::failure::Failure;
use crate::output::remark;
use crate::run::Settings;

/// How long the clients have to hear why the sandbox ended. Its name is taken until then.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Start {
    /// What to call the sandbox
    name: Name,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Args)]
pub struct Stop {
    /// The sandbox
    name: Name,
}

impl Start {
    /// Forks the sandbox's ancho, and returns in the parent once that can run commands.
    pub fn run(self) -> Result<u8, Failure> {
        let cannot = |cause: io::Error| Error::cannot("start a process", cause);
        let inherited = inherited_descriptors();
        // A caller that ignores this would have the child's status thrown away.
        let _ = signal::set_ignored(Signal::CHILD, false);
        let messages = Messages::new().map_err(cannot)?;
        let (reader, writer) = io::pipe().map_err(cannot)?;
        // SAFETY: ancho has not started a thread yet.
        match unsafe { ancho_serve::inside::fork() }.map_err(|errno| cannot(errno.into()))? {
            Some(child) => {
                drop(writer);
                Ok(await_start(child, reader, &messages))
            }
            None => {
                drop(reader);
                self.keep(writer, messages, inherited)
            }
        }
    }

    fn keep(
        self,
        mut ready: PipeWriter,
        mut messages: Messages,
        inherited: Vec<OwnedFd>,
    ) -> Result<u8, Failure> {
        let cannot = |cause: io::Error| Error::cannot("leave the terminal", cause);
        let null = File::options()
            .read(true)
            .write(true)
            .open("/dev/null")
            .map_err(cannot)?;
        let detach = || {
            rustix::process::setsid()?;
            rustix::stdio::dup2_stdout(&null)?;
            rustix::stdio::dup2_stderr(&messages)
        };
        detach().map_err(|errno| cannot(errno.into()))?;
        let listener = Listener::bind(&self.name)?;
        let description = Description {
            engine: String::new(),
            started: SystemTime::now(),
            directory: std::env::current_dir().unwrap_or_default().into(),
            review: None,
        };
        let sandbox = Sandbox::new(move |sandbox| {
            // Only now, since the policy may have been read from one of these.
            let _ = rustix::stdio::dup2_stdin(null);
            drop(inherited);
            messages.skip();
            // If `ancho start` has been interrupted, nobody knows of this sandbox.
            if ready.write_all(&[0]).is_err() {
                sandbox.stop();
            }
            drop(ready);
            listener.serve(sandbox, description, messages);
        })?;
        let outcome = super::keep(&sandbox, self.settings, false);
        if let Err(failure) = &outcome {
            crate::output::say("error", &failure.message, failure.help.as_deref());
        }
        Ok(super::finish(&sandbox, outcome.as_ref(), PATIENCE).exit_code)
    }
}

/// Shows what `child` has to say once it is `ready` or has exited, and returns the status to exit with.
fn await_start(child: Pid, mut ready: PipeReader, messages: &Messages) -> u8 {
    let mut status = 0;
    if ready.read_exact(&mut [0]).is_err() {
        let waited = rustix::process::waitpid(Some(child), WaitOptions::empty());
        let exit_code = waited
            .ok()
            .flatten()
            .and_then(|(_, status)| status.exit_status());
        status = exit_code
            .filter(|code| *code != 0)
            .map_or(Failure::REFUSED, |code| code as u8);
    }
    remark(&messages.text());
    status
}

/// The descriptors besides the standard streams that ancho was started with. Whoever waits for the
/// other end of one must not have to wait for the sandbox.
fn inherited_descriptors() -> Vec<OwnedFd> {
    let entries = std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let numbers: Vec<RawFd> = entries
        .filter_map(|it| it.file_name().to_str()?.parse().ok())
        .collect();
    let is_open =
        |number: &RawFd| *number > 2 && ancho_sys::file::duplicate_number(*number).is_ok();
    // SAFETY: each is open, and nothing owns it: ancho has opened none, and the listing's is closed.
    let own = |number| unsafe { OwnedFd::from_raw_fd(number) };
    numbers.into_iter().filter(is_open).map(own).collect()
}

impl Stop {
    pub fn run(self) -> Result<u8, Failure> {
        let farewell = Client::connect(&self.name)?.stop()?;
        remark(&farewell.text);
        // Any other status is that of the server, which was told to go.
        let has_failed = farewell
            .ending
            .is_some_and(|it| it.exit_code == Failure::REFUSED);
        Ok(if has_failed { Failure::REFUSED } else { 0 })
    }
}
