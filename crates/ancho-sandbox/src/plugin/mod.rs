//! Plug-ins. Each runs in a process of `ancho-rule-host`, which is linked dynamically, and whose
//! crash cannot harm the agent.

#[cfg(feature = "rule-host")]
pub(crate) mod host;
mod wire;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, io};

use ancho_policy::rule::{Call, Decision, Plugin, Rule, Rules};
use ancho_rules::Chain;

use crate::Error;
use ancho_plan::text::shown;

const HOST: &str = "ancho-rule-host";
/// How long a plug-in may take to load, or over one call.
const PATIENCE: Duration = Duration::from_secs(5);

/// Puts a policy's rules in order, and starts its plug-ins.
pub(crate) fn chain(rules: &Rules) -> Result<Chain, Error> {
    let mut chain = Chain::default();
    let unusable = |cause| Error::refused(format!("cannot use a rule: {cause}"));
    for rule in &rules.declared {
        chain.declare(rule).map_err(unusable)?;
    }
    for rule in &rules.embedded {
        chain.add(Arc::clone(rule)).map_err(unusable)?;
    }
    for plugin in &rules.plugins {
        let hosted = Arc::new(Hosted::start(plugin)?);
        chain
            .add(hosted)
            .map_err(|cause| unloadable(plugin, &cause))?;
    }
    Ok(chain)
}

fn unloadable(plugin: &Plugin, cause: &str) -> Error {
    Error::refused(format!("cannot load the rule {}: {}", shown(&plugin.path), shown(cause))).with_help(
        "a rule is a shared library that exports what <ancho/rule.h> declares: cc -shared -fPIC -o rule.so rule.c",
    )
}

/// Why a plug-in gave no answer.
fn fault(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock => format!("gave no answer in {} seconds", PATIENCE.as_secs()),
        _ => "crashed".to_owned(),
    }
}

/// A plug-in in its process.
#[derive(Debug)]
struct Hosted {
    name: String,
    calls: Vec<String>,
    /// `None` once the plug-in has failed. It is not started afresh, as it would forget its past.
    channel: Mutex<Option<UnixStream>>,
    process: Child,
}

fn host_program() -> io::Result<PathBuf> {
    match env::var_os("ANCHO_RULE_HOST").filter(|path| !path.is_empty()) {
        Some(path) => Ok(path.into()),
        None => Ok(env::current_exe()?.with_file_name(HOST)),
    }
}

fn spawn_host(plugin: &Plugin) -> io::Result<(UnixStream, Child)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    ours.set_write_timeout(Some(PATIENCE))?;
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
    fn start(plugin: &Plugin) -> Result<Hosted, Error> {
        let (channel, process) = spawn_host(plugin).map_err(|cause| {
            Error::cannot(
                format_args!("start {HOST} for the rule {}", shown(&plugin.path)),
                cause,
            )
            .with_help("install it beside this program, or name it in ANCHO_RULE_HOST")
        })?;
        let greeting =
            wire::receive(&channel).and_then(|bytes| wire::decode::<wire::Greeting>(&bytes));
        let mut hosted = Hosted {
            name: shown(&plugin.path),
            calls: Vec::new(),
            channel: Mutex::new(Some(channel)),
            process,
        };
        let calls = greeting.unwrap_or_else(|error| Err(format!("it {}", fault(&error))));
        hosted.calls = calls.map_err(|cause| unloadable(plugin, &cause))?;
        Ok(hosted)
    }
}

impl Rule for Hosted {
    fn calls(&self) -> Vec<String> {
        self.calls.clone()
    }

    fn check(&self, call: &Call<'_>) -> Decision {
        let Ok(mut channel) = self.channel.lock() else {
            return Decision::deny();
        };
        match channel.as_ref().map(|channel| wire::ask(channel, call)) {
            Some(Ok(true)) => Decision::Allow,
            Some(Ok(false)) | None => Decision::deny(),
            Some(Err(error)) => {
                *channel = None;
                let warning = format!(
                    "the rule {} {}, so every call that it names is refused",
                    self.name,
                    fault(&error)
                );
                Decision::Deny {
                    errno: ancho_sys::Errno::PERM.raw_os_error(),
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
