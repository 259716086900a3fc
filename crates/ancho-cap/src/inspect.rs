//! Shows a process's capability mode and descriptors from outside.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::monitor::{self, Snapshot};
use crate::{Errno, Limit, Rights};

/// A process, as [`inspect`] found it. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Its id.
    pub pid: u32,
    /// Its name.
    pub command: String,
    /// Whether it is in capability mode. Unknown if it has seccomp filters but no monitor.
    pub sandboxed: Option<bool>,
    /// Its descriptors, in order.
    pub descriptors: Vec<Descriptor>,
}

/// One open descriptor of an inspected process.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Descriptor {
    /// Its number.
    pub number: i32,
    /// `file`, `dir`, `pipe`, `socket`, `device` or `other`.
    pub kind: &'static str,
    /// How it was opened: `r-`, `-w`, `rw` or `--`.
    pub access: String,
    /// What it is open on.
    pub target: PathBuf,
    /// Its limit, unless that is unknown.
    pub limit: Option<Limit>,
}

/// Asks the kernel, and the process's monitor, what a process of this user holds.
pub fn inspect(pid: u32) -> io::Result<Inspection> {
    let status = fs::read(format!("/proc/{pid}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let field = |name: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .map_or("", str::trim)
    };
    let snapshot = match ask(field("TracerPid:").parse().unwrap_or(0)) {
        Ok(all) => all
            .into_iter()
            .find(|snapshot| snapshot.pid.to_string() == field("Tgid:")),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => None,
        Err(error) => return Err(error),
    };
    let unfiltered = || Snapshot {
        pid: 0,
        sandboxed: false,
        limits: Vec::new(),
    };
    let snapshot = snapshot.or_else(|| (field("Seccomp:") == "0").then(unfiltered));
    let entries = fs::read_dir(format!("/proc/{pid}/fd"))?;
    // A descriptor may be closed while it is looked at.
    let mut descriptors: Vec<Descriptor> = entries
        .filter_map(|entry| describe(&entry.ok()?.path(), snapshot.as_ref()))
        .collect();
    descriptors.sort_by_key(|descriptor| descriptor.number);
    let sandboxed = snapshot.map(|snapshot| snapshot.sandboxed);
    Ok(Inspection {
        pid,
        command: field("Name:").to_owned(),
        sandboxed,
        descriptors,
    })
}

fn ask(tracer: i32) -> io::Result<Vec<Snapshot>> {
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    for direction in [Timeout::Send, Timeout::Recv] {
        sockopt::set_socket_timeout(&socket, direction, Some(Duration::from_secs(10)))?;
    }
    rustix::net::connect(&socket, &monitor::address(tracer)?)?;
    // Anyone can take such a name.
    if sockopt::socket_peercred(&socket)?.pid.as_raw_pid() != tracer {
        return Err(Errno::CONNREFUSED.into());
    }
    let mut bytes = Vec::new();
    if File::from(socket).read_to_end(&mut bytes)? == 0 {
        return Err(Errno::ACCESS.into());
    }
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

fn describe(link: &Path, snapshot: Option<&Snapshot>) -> Option<Descriptor> {
    let number = link.file_name()?.to_str()?.parse().ok()?;
    let mode = link.symlink_metadata().ok()?.mode();
    let kind = match link.metadata().map(|metadata| metadata.file_type()) {
        Ok(kind) if kind.is_file() => "file",
        Ok(kind) if kind.is_dir() => "dir",
        Ok(kind) if kind.is_fifo() => "pipe",
        Ok(kind) if kind.is_socket() => "socket",
        Ok(kind) if kind.is_char_device() || kind.is_block_device() => "device",
        _ => "other",
    };
    let access = [(0o400, 'r'), (0o200, 'w')]
        .iter()
        .map(|(bit, letter)| if mode & bit == 0 { '-' } else { *letter });
    let limit = snapshot.map(|snapshot| {
        let listed = snapshot
            .limits
            .iter()
            .find(|(limited, _)| *limited == number);
        listed.map_or(Limit::NONE, |(_, limit)| limit.clone())
    });
    Some(Descriptor {
        number,
        kind,
        access: access.collect(),
        target: link.read_link().ok()?,
        limit,
    })
}

/// Prints as `read,fcntl fcntls=getfl`.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |items: Vec<String>| {
            if items.is_empty() {
                "none".to_owned()
            } else {
                items.join(",")
            }
        };
        write!(f, "{}", self.rights())?;
        if self.rights().contains(Rights::FCNTL) && !self.fcntls().is_all() {
            write!(
                f,
                " fcntls={}",
                list(
                    self.fcntls()
                        .iter_names()
                        .map(|(name, _)| name.to_ascii_lowercase())
                        .collect()
                )
            )?;
        }
        match self
            .ioctls()
            .filter(|_| self.rights().contains(Rights::IOCTL))
        {
            Some(commands) => write!(
                f,
                " ioctls={}",
                list(
                    commands
                        .iter()
                        .map(|command| format!("{command:#x}"))
                        .collect()
                )
            ),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = match self.sandboxed {
            Some(true) => "in capability mode",
            Some(false) => "not in capability mode",
            None => "has seccomp filters but no monitor, so its mode and rights are unknown",
        };
        writeln!(f, "{} {}: {mode}", self.pid, self.command.escape_debug())?;
        let rights = self.descriptors.iter().map(|descriptor| {
            descriptor
                .limit
                .as_ref()
                .map_or("?".to_owned(), Limit::to_string)
        });
        let rights: Vec<String> = rights.collect();
        let width = rights
            .iter()
            .map(String::len)
            .max()
            .unwrap_or(0)
            .clamp(6, 60);
        writeln!(f, "  FD TYPE   OPEN {:width$} NAME", "RIGHTS")?;
        for (
            Descriptor {
                number,
                kind,
                access,
                target,
                ..
            },
            rights,
        ) in self.descriptors.iter().zip(rights)
        {
            writeln!(
                f,
                "{number:4} {kind:6} {access:4} {rights:width$} {}",
                target.to_string_lossy().escape_debug()
            )?;
        }
        Ok(())
    }
}
