//! What the monitor tells people: the calls that it refuses, and the limits that it holds.

use std::os::fd::OwnedFd;

use ancho_sys::Sysno;
use ancho_sys::cap::process;
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use super::Caller;
use super::caller::Process;
use crate::{ECAPMODE, Errno, Limit};

pub(crate) fn is_report_wanted() -> bool {
    process::trusted_variable("ANCHO_CAP_TRACE")
        .is_some_and(|value| !value.is_empty() && value != "0")
}

fn print(line: &str) {
    // Not through `stderr()`, whose lock another thread may have held when the monitor was forked.
    let _ = rustix::io::write(
        rustix::stdio::stderr(),
        format!("ancho: {line}\n").as_bytes(),
    );
}

pub(crate) fn report_absence(cause: Errno) {
    if is_report_wanted() {
        print(&format!(
            "no monitor, so refusals are not shown and fewer calls work: {cause}"
        ));
    }
}

/// The arguments of a call that are paths.
fn paths(call: Sysno) -> &'static [usize] {
    use Sysno::*;
    match call {
        open | creat | stat | lstat | access | execve | chdir | chroot | mkdir | rmdir | unlink
        | readlink | chmod | chown | lchown | truncate | mknod | utime | utimes | statfs
        | getxattr | lgetxattr | setxattr | lsetxattr | listxattr | llistxattr | removexattr
        | lremovexattr | mq_open | mq_unlink | umount2 => &[0],
        rename | link | symlink => &[0, 1],
        openat | openat2 | newfstatat | statx | faccessat | faccessat2 | readlinkat | fchmodat
        | fchmodat2 | fchownat | utimensat | futimesat | mkdirat | mknodat | unlinkat
        | execveat | inotify_add_watch | name_to_handle_at | mount => &[1],
        symlinkat => &[0, 2],
        renameat | renameat2 | linkat => &[1, 3],
        _ => &[],
    }
}

fn socket_address(caller: &Caller<'_>, index: usize) -> Option<String> {
    let bytes = caller
        .read(
            caller.args[index],
            (caller.args[index + 1] as u32).min(128) as usize,
        )
        .ok()?;
    let (&[low, high, port_high, port_low], rest) = bytes.split_first_chunk()?;
    let port = u16::from_be_bytes([port_high, port_low]);
    match u16::from_ne_bytes([low, high]).into() {
        libc::AF_INET => {
            Some(std::net::SocketAddr::from((*rest.first_chunk::<4>()?, port)).to_string())
        }
        libc::AF_INET6 => Some(
            std::net::SocketAddr::from((*rest.get(4..)?.first_chunk::<16>()?, port)).to_string(),
        ),
        libc::AF_UNIX => Some(format!(
            "\"{}\"",
            bytes[2..]
                .split(|byte| *byte == 0)
                .find(|name| !name.is_empty())?
                .escape_ascii()
        )),
        _ => None,
    }
}

/// Prints the call with its paths or address, escaped so that they cannot drive a terminal.
pub(super) fn refusal(caller: &Caller<'_>, errno: Errno) {
    let (paths, address) = (
        paths(caller.call),
        match caller.call {
            Sysno::connect | Sysno::bind => Some(1),
            Sysno::sendto if caller.args[4] != 0 => Some(4),
            _ => None,
        },
    );
    let argument = |index: usize| {
        let path = paths
            .contains(&index)
            .then(|| caller.string(index).ok())
            .flatten();
        let path = path.map(|path| format!("\"{}\"", path.as_bytes().escape_ascii()));
        path.or_else(|| socket_address(caller, address.filter(|address| *address == index)?))
            .unwrap_or_else(|| match caller.int(index) {
                libc::AT_FDCWD => "AT_FDCWD".to_owned(),
                number => number.to_string(),
            })
    };
    let last = paths.last().copied().or(address).unwrap_or(0);
    let arguments: Vec<String> = (0..=last).map(argument).collect();
    let why = if errno == ECAPMODE {
        "ECAPMODE (not permitted in capability mode)"
    } else {
        "ENOTCAPABLE (capabilities insufficient)"
    };
    print(&format!(
        "{} {}({}) refused: {why}",
        caller.pid,
        caller.call.name(),
        arguments.join(", ")
    ));
}

/// What the monitor knows of one process.
#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub pid: i32,
    pub sandboxed: bool,
    pub limits: Vec<(i32, Limit)>,
}

/// Where the monitor with this id answers `ancho inspect`.
pub(crate) fn address(monitor: i32) -> Result<SocketAddrUnix, Errno> {
    SocketAddrUnix::new_abstract_name(format!("ancho-monitor-{monitor}").as_bytes())
}

pub(super) fn listen() -> Result<OwnedFd, Errno> {
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::NONBLOCK,
        None,
    )?;
    rustix::net::bind(&socket, &address(std::process::id() as i32)?)?;
    rustix::net::listen(&socket, 8)?;
    Ok(socket)
}

/// Hands its own user, or root, the snapshots. It reads nothing, and never waits.
pub(super) fn answer<'a>(
    listener: &OwnedFd,
    processes: impl Iterator<Item = (i32, &'a Process)>,
) -> Result<(), Errno> {
    let inspector = rustix::net::accept(listener)?;
    let user = rustix::net::sockopt::socket_peercred(&inspector)?.uid;
    if !user.is_root() && user != rustix::process::geteuid() {
        return Err(Errno::PERM);
    }
    let snapshot = |(pid, process): (i32, &Process)| {
        let limits = process
            .table
            .numbers(0..=i32::MAX)
            .into_iter()
            .map(|number| (number, process.table.limit(number).clone()));
        Snapshot {
            pid,
            sandboxed: process.sandboxed,
            limits: limits.collect(),
        }
    };
    let bytes = postcard::to_stdvec(&processes.map(snapshot).collect::<Vec<_>>())
        .map_err(|_| Errno::INVAL)?;
    rustix::net::sockopt::set_socket_send_buffer_size(&inspector, 2 * bytes.len() + 4096)?;
    rustix::net::send(
        &inspector,
        &bytes,
        SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
    )
    .map(drop)
}
