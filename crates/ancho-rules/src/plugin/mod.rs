//! Plug-ins. Each runs in a process of `ancho-rule-host`, which is linked dynamically, and whose
//! crash cannot harm the agent.

#[cfg(feature = "host")]
pub(crate) mod host;
#[cfg(feature = "host")]
mod library;
mod wire;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, io};

use ancho_plan::Error;
use ancho_plan::text::shown;
use ancho_policy::rule::{Call, Decision, Plugin, Rule};
use ancho_sys::Errno;
use ancho_sys::channel::Channel;

use self::wire::{Greeting, Question};

const HOST: &str = "ancho-rule-host";
/// How long a plug-in may take to load, or over one call.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn unloadable(plugin: &Plugin, cause: &str) -> Error {
    let (path, cause) = (shown(&plugin.path), shown(cause));
    Error::refused(format!("cannot load the rule {path}: {cause}")).with_help(
        "a rule is a shared library that exports what <ancho/rule.h> declares: cc -shared -fPIC -o rule.so rule.c",
    )
}

/// Why a plug-in gave no answer.
fn fault(errno: Errno) -> String {
    match errno {
        Errno::TIMEDOUT => format!("gave no answer in {} seconds", TIMEOUT.as_secs()),
        _ => "crashed".to_owned(),
    }
}

/// A plug-in in its process.
#[derive(Debug)]
pub(crate) struct Hosted {
    name: String,
    calls: Vec<String>,
    /// `None` once the plug-in has failed. It is not started afresh, as it would forget its past.
    channel: Mutex<Option<Channel>>,
    process: Child,
}

fn host_program() -> io::Result<PathBuf> {
    match env::var_os("ANCHO_RULE_HOST").filter(|path| !path.is_empty()) {
        Some(path) => Ok(path.into()),
        None => Ok(env::current_exe()?.with_file_name(HOST)),
    }
}

fn spawn_host(plugin: &Plugin) -> io::Result<(Channel, Child)> {
    let (ours, theirs) = Channel::pair()?;
    let process = Command::new(host_program()?)
        .arg(&plugin.path)
        .args(&plugin.argument)
        .stdin(OwnedFd::from(theirs))
        .stdout(io::stderr().as_fd().try_clone_to_owned()?)
        // Ctrl-C is for the program, which may well go on.
        .process_group(0)
        .spawn()?;
    Ok((ours, process))
}

impl Hosted {
    pub(crate) fn start(plugin: &Plugin) -> Result<Hosted, Error> {
        let name = shown(&plugin.path);
        let (mut channel, process) = spawn_host(plugin).map_err(|cause| {
            Error::cannot(format_args!("start {HOST} for the rule {name}"), cause)
                .with_help("install it beside this program, or name it in ANCHO_RULE_HOST")
        })?;
        channel.deadline = Some(Instant::now() + TIMEOUT);
        let greeting = wire::receive::<Greeting>(&channel);
        // Made first, so that an error drops it, which ends the process.
        let mut hosted = Hosted {
            name,
            calls: Vec::new(),
            channel: Mutex::new(Some(channel)),
            process,
        };
        let calls = greeting.unwrap_or_else(|errno| Err(format!("it {}", fault(errno))));
        hosted.calls = calls.map_err(|cause| unloadable(plugin, &cause))?;
        Ok(hosted)
    }
}

fn allows(channel: &mut Channel, call: &Call<'_>) -> Result<bool, Errno> {
    channel.deadline = Some(Instant::now() + TIMEOUT);
    wire::send(channel, &Question::about(call))?;
    wire::receive(channel)
}

impl Rule for Hosted {
    fn calls(&self) -> Vec<String> {
        self.calls.clone()
    }

    fn check(&self, call: &Call<'_>) -> Decision {
        let Ok(mut channel) = self.channel.lock() else {
            return Decision::deny();
        };
        match channel.as_mut().map(|channel| allows(channel, call)) {
            Some(Ok(true)) => Decision::Allow,
            Some(Ok(false)) | None => Decision::deny(),
            Some(Err(errno)) => {
                *channel = None;
                let (name, fault) = (&self.name, fault(errno));
                let warning =
                    format!("the rule {name} {fault}, so every call that it names is refused");
                Decision::Deny {
                    errno: Errno::PERM.raw_os_error(),
                    warning: Some(warning),
                }
            }
        }
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        // It may have been reaped with the sandbox, and its number given to a stranger.
        if matches!(self.process.try_wait(), Ok(None)) {
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}
