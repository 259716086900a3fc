//! Fetching each secret's value, and making up its placeholder. No error here repeats a value.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use ancho_http::{Servers, Usage};
use ancho_plan::Error;
use ancho_plan::text::shown;
use ancho_policy::{Host, Network, SecretSource};
use ancho_sys::signal::SignalSet;
use rustix::rand::GetRandomFlags;

use crate::{tcp_grants, warn, wire};

const LONGEST_VALUE: usize = 16 << 10;
const PREFIX: &str = "ancho-";
/// No text has one of this length by chance.
const SHORTEST_PLACEHOLDER: usize = 20;

/// The secrets of `network`, each name once. The first entry for a name says where its value comes
/// from, and later ones that agree add their hosts.
pub(crate) fn merged(network: &Network) -> Result<Vec<(Usage, &SecretSource)>, Error> {
    let mut all: Vec<(Usage, &SecretSource)> = Vec::new();
    for secret in &network.secrets {
        let usage: Usage = (secret.usage.parse())
            .map_err(|error| Error::refused(format!("cannot use a secret: {error}")))?;
        match all.iter_mut().find(|(other, _)| other.name == usage.name) {
            Some((first, source)) if **source == secret.source => {
                first.servers.extend(usage.servers);
            }
            Some(_) => {}
            None => all.push((usage, &secret.source)),
        }
    }
    Ok(all)
}

/// Each secret of `network`, with its variable's name.
pub(crate) fn fetch(network: &Network) -> Result<Vec<(String, wire::Secret)>, Error> {
    let mut secrets = Vec::new();
    for (usage, source) in merged(network)? {
        let value = value(&usage.name, source)?;
        if !usage.servers.iter().any(|it| may_reach(network, it)) {
            let message = format!("no host of the secret {} is granted", usage.name);
            let help = format!("add --connect {}:443", usage.servers[0].host);
            warn(&message, Some(&help));
        }
        let secret = wire::Secret {
            usage: usage.to_string(),
            placeholder: placeholder(value.len())?,
            value,
        };
        secrets.push((usage.name, secret));
    }
    Ok(secrets)
}

/// False only if no grant could be about `servers`.
fn may_reach(network: &Network, servers: &Servers) -> bool {
    let Host::Name(name) = &servers.host else {
        return network.uses_internet();
    };
    network.allows_lookup(name) || tcp_grants(network).any(|it| matches!(it.0, Host::Addresses(_)))
}

fn value(name: &str, source: &SecretSource) -> Result<String, Error> {
    let unusable = |cause: &str| Error::refused(format!("cannot use the secret {name}: {cause}"));
    let bytes = match source {
        SecretSource::Variable => std::env::var_os(name)
            .ok_or_else(|| {
                unusable("that variable is not set")
                    .with_help("export it, or in a policy list the secret under [optional]")
            })?
            .into_vec(),
        SecretSource::File(path) => File::open(path).and_then(read).map_err(|cause| {
            let what = format!("read the secret {name} from {}", shown(path));
            Error::cannot(what, cause).with_help("check the path")
        })?,
        SecretSource::Command(line) => output_of(line).map_err(|cause| {
            Error::cannot(
                format_args!("get the secret {name} from its command"),
                cause,
            )
            .with_help("try the command in a shell, starting in /")
        })?,
    };
    let one_line = "a secret is one line of UTF-8 text, of at most 16 KiB";
    if bytes.len() > LONGEST_VALUE {
        return Err(unusable("it is too long").with_help(one_line));
    }
    let text =
        String::from_utf8(bytes).map_err(|_| unusable("it is not UTF-8").with_help(one_line))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Err(unusable("it is empty").with_help(one_line));
    }
    if text.contains(char::is_control) {
        return Err(unusable("it has several lines or a control character").with_help(one_line));
    }
    Ok(text.to_owned())
}

/// Stops one byte after the longest value.
fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source
        .take(LONGEST_VALUE as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The command is not confined, so it starts in `/`, where no sandbox can have left it a file.
#[allow(unsafe_code)]
fn output_of(line: &str) -> io::Result<Vec<u8>> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]).current_dir("/");
    // ancho blocks signals while it launches, and Ctrl-C must end a command that hangs.
    let unblock = || {
        SignalSet::default().set_mask();
        Ok(())
    };
    // SAFETY: `unblock` makes one system call, and neither allocates nor locks.
    unsafe { shell.pre_exec(unblock) };
    let mut child = shell.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let bytes = child.stdout.take().map_or(Ok(Vec::new()), read);
    let status = child.wait()?;
    match bytes? {
        bytes if status.success() || bytes.len() > LONGEST_VALUE => Ok(bytes),
        _ => Err(io::Error::other(format!("it failed ({status})"))),
    }
}

/// As long as the value, unless that is short, so that swapping them changes no `Content-Length`.
fn placeholder(length: usize) -> Result<String, Error> {
    let mut text = PREFIX.to_owned();
    let length = length.max(SHORTEST_PLACEHOLDER);
    while text.len() < length {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, GetRandomFlags::empty())
            .map_err(|errno| Error::cannot("make up a placeholder", errno))?;
        text += &format!("{:032x}", u128::from_ne_bytes(random));
    }
    text.truncate(length);
    Ok(text)
}
