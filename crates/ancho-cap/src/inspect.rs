//! Shows a process's capability mode and descriptors from outside.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::Status;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::monitor::{self, Snapshot};
use crate::{Errno, Limit};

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
    let status = Status::from_read(String::from_utf8_lossy(&status).as_bytes());
    let status = status.map_err(io::Error::other)?;
    let command = fs::read(format!("/proc/{pid}/comm"))?;
    let snapshot = match ask(status.tracerpid) {
        Ok(all) => all.into_iter().find(|snapshot| snapshot.pid == status.tgid),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => None,
        Err(error) => return Err(error),
    };
    let snapshot = snapshot.or((status.seccomp == Some(0)).then(Snapshot::default));
    let entries = fs::read_dir(format!("/proc/{pid}/fd"))?;
    // A descriptor may be closed while it is looked at.
    let mut descriptors: Vec<Descriptor> = entries
        .filter_map(|entry| describe(&entry.ok()?.path(), snapshot.as_ref()))
        .collect();
    descriptors.sort_by_key(|descriptor| descriptor.number);
    let sandboxed = snapshot.map(|snapshot| snapshot.sandboxed);
    Ok(Inspection {
        pid,
        command: String::from_utf8_lossy(command.trim_ascii_end()).into_owned(),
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

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = match self.sandboxed {
            Some(true) => "in capability mode",
            Some(false) => "not in capability mode",
            None => "has seccomp filters but no monitor, so its mode and rights are unknown",
        };
        writeln!(f, "{} {}: {mode}", self.pid, self.command.escape_debug())?;
        let mut rights = Vec::new();
        for fd in &self.descriptors {
            rights.push(fd.limit.as_ref().map_or("?".to_owned(), Limit::to_string));
        }
        let width = rights
            .iter()
            .map(String::len)
            .max()
            .unwrap_or(0)
            .clamp(6, 60);
        writeln!(f, "  FD TYPE   OPEN {:width$} NAME", "RIGHTS")?;
        for (fd, rights) in self.descriptors.iter().zip(rights) {
            let target = fd.target.to_string_lossy();
            write!(f, "{:4} {:6} {:4} ", fd.number, fd.kind, fd.access)?;
            writeln!(f, "{rights:width$} {}", target.escape_debug())?;
        }
        Ok(())
    }
}
