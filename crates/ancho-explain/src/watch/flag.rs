//! A flag of `ancho run` that is suggested to a person.

use std::ffi::OsString;
use std::fmt;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use ancho_policy::{Grant, Host, Listen, NetworkAccess, Ports, Protocol, Target};

use super::text;

/// A flag that allows something. It prints as words that are safe to paste into a shell.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Flag {
    /// `-r PATH`.
    Read(PathBuf),
    /// `-w PATH`.
    Write(PathBuf),
    /// `--append FILE`.
    Append(PathBuf),
    /// `--connect TARGET`.
    Connect(Target),
    /// `--listen [ADDR:]PORT`.
    Listen(Listen),
    /// `--loopback`.
    Loopback,
    /// `--http 'METHODS URL-GLOB'`.
    Http(String),
    /// `--keep-fd N`.
    KeepFd(RawFd),
}

impl Flag {
    /// The narrowest flag that allows `access`. A lookup does not say which port is to follow.
    #[doc(hidden)]
    pub fn for_network(access: &NetworkAccess) -> Flag {
        match access {
            NetworkAccess::Connect(target) => Flag::Connect(target.clone()),
            NetworkAccess::Lookup(name) => Flag::Connect(Target::Internet {
                protocol: Protocol::Tcp,
                host: Host::Name(name.clone()),
                ports: Ports::ANY,
            }),
            NetworkAccess::Request(request) => Flag::Http(request.rule.clone()),
            NetworkAccess::Listen(listen) if listen.ports != 0.into() => Flag::Listen(*listen),
            _ => Flag::Loopback,
        }
    }

    /// The flag's long name, which is its key in a policy file.
    #[doc(hidden)]
    pub fn key(&self) -> &'static str {
        match self {
            Flag::Read(_) => "read",
            Flag::Write(_) => "write",
            Flag::Append(_) => "append",
            Flag::Connect(_) => "connect",
            Flag::Listen(_) => "listen",
            Flag::Loopback => "loopback",
            Flag::Http(_) => "http",
            Flag::KeepFd(_) => "keep-fd",
        }
    }

    /// The flag's value, which is empty for a switch.
    #[doc(hidden)]
    pub fn value(&self) -> OsString {
        match self {
            Flag::Read(path) | Flag::Write(path) | Flag::Append(path) => path.into(),
            Flag::Connect(Target::Unix(path)) => {
                ["unix:".as_ref(), path.as_os_str()].into_iter().collect()
            }
            Flag::Connect(target) => target.to_string().into(),
            Flag::Listen(listen) => listen.to_string().into(),
            Flag::Loopback => OsString::new(),
            Flag::Http(rule) => rule.into(),
            Flag::KeepFd(number) => number.to_string().into(),
        }
    }

    /// The path that the flag grants, if it grants one.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Flag::Read(path) | Flag::Write(path) | Flag::Append(path) => Some(path),
            Flag::Connect(Target::Unix(path)) => Some(path),
            _ => None,
        }
    }

    pub(super) fn grant(&self) -> Option<Grant> {
        match self {
            Flag::Read(path) => Some(Grant::read(path)),
            Flag::Write(path) => Some(Grant::write(path)),
            Flag::Append(path) => Some(Grant::append(path)),
            _ => Some(Grant::read(self.path()?).additive()),
        }
    }

    pub(super) fn with_path(&self, path: PathBuf) -> Flag {
        match self {
            Flag::Read(_) => Flag::Read(path),
            Flag::Write(_) => Flag::Write(path),
            Flag::Append(_) => Flag::Append(path),
            Flag::Connect(Target::Unix(_)) => Flag::Connect(Target::Unix(path)),
            other => other.clone(),
        }
    }

    /// The fewest flags that allow all that `flags` do. The most specific grant decides, so a
    /// weaker one beneath a stronger would even take something away.
    #[doc(hidden)]
    pub fn fewest(flags: impl IntoIterator<Item = Flag>) -> Vec<Flag> {
        let all: std::collections::BTreeSet<Flag> = flags.into_iter().collect();
        let has = |flag: fn(PathBuf) -> Flag, paths: &[&Path]| {
            paths.iter().any(|path| all.contains(&flag(path.into())))
        };
        let mut kept = Vec::new();
        for flag in &all {
            let line: Vec<&Path> = flag.path().iter().flat_map(|p| p.ancestors()).collect();
            // A grant reaches neither through a link nor into the private /tmp.
            let reached = line.iter().position(|path| starts_afresh(path));
            let line = &line[..reached.map_or(line.len(), |last| last + 1)];
            let above = line.get(1..).unwrap_or_default();
            match flag {
                Flag::Read(_) | Flag::Append(_) if has(Flag::Write, line) => {}
                Flag::Read(_) if has(Flag::Read, above) => {}
                Flag::Write(_) if has(Flag::Write, above) => {}
                Flag::Append(path) if has(Flag::Read, above) => {
                    kept.extend([Flag::Read(path.clone()), flag.clone()]);
                }
                _ => kept.push(flag.clone()),
            }
        }
        kept
    }
}

fn starts_afresh(path: &Path) -> bool {
    ["/tmp", "/dev", "/dev/shm"].map(Path::new).contains(&path) || path.is_symlink()
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = text::shell_word(self.value());
        match self {
            Flag::Read(_) => write!(f, "-r {value}"),
            Flag::Write(_) => write!(f, "-w {value}"),
            Flag::Loopback => f.write_str("--loopback"),
            _ => write!(f, "--{} {value}", self.key()),
        }
    }
}
