//! What the monitor tells people: the calls that it refuses, and the limits that it holds.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use ancho_sys::Sysno;
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use super::caller::{Process, Turns};
use super::{Caller, loader};
use crate::request::Request;
use crate::sys::process;
use crate::sys::process::REQUEST;
use crate::{ECAPMODE, ENOTCAPABLE, Errno, Limit, calls};

pub(crate) fn is_trace_wanted() -> bool {
    process::trusted_variable("ANCHO_CAP_TRACE")
        .is_some_and(|value| !value.is_empty() && value != "0")
}

/// This avoids `std::io::stderr`, whose lock another thread may have held when the monitor was
/// forked.
fn print(to: impl AsFd, line: &str) {
    let _ = rustix::io::write(to, format!("ancho: {line}\n").as_bytes());
}

pub(crate) fn report_absence(cause: Errno) {
    if is_trace_wanted() {
        let line = format!("no monitor, so refusals are not shown and fewer calls work: {cause}");
        print(rustix::stdio::stderr(), &line);
    }
}

/// The arguments of a call that are paths.
fn paths(call: Sysno) -> Vec<usize> {
    let alone: &[usize] = match call.name() {
        "open" | "creat" | "stat" | "lstat" | "access" | "execve" | "chdir" | "chroot"
        | "mkdir" | "rmdir" | "unlink" | "readlink" | "chmod" | "chown" | "lchown" | "truncate"
        | "mknod" | "utime" | "utimes" | "statfs" | "getxattr" | "lgetxattr" | "setxattr"
        | "lsetxattr" | "listxattr" | "llistxattr" | "removexattr" | "lremovexattr" | "mq_open"
        | "mq_unlink" | "umount2" | "symlinkat" => &[0],
        "rename" | "link" | "symlink" => &[0, 1],
        "inotify_add_watch" | "name_to_handle_at" | "mount" => &[1],
        _ => &[],
    };
    let beneath = calls::directories(call).map(|directory| directory + 1);
    alone.iter().copied().chain(beneath).collect()
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes.escape_ascii())
}

fn socket_address(caller: &Caller<'_>, index: usize) -> Option<String> {
    let length = (caller.args[index + 1] as u32).min(128) as usize;
    let bytes = caller.read(caller.args[index], length).ok()?;
    let (&[low, high, port_high, port_low], rest) = bytes.split_first_chunk()?;
    let port = u16::from_be_bytes([port_high, port_low]);
    let address = match u16::from_ne_bytes([low, high]).into() {
        libc::AF_INET => SocketAddr::from((*rest.first_chunk::<4>()?, port)),
        libc::AF_INET6 => SocketAddr::from((*rest.get(4..)?.first_chunk::<16>()?, port)),
        libc::AF_UNIX => {
            let mut names = bytes[2..].split(|byte| *byte == 0);
            return names.find(|name| !name.is_empty()).map(quoted);
        }
        _ => return None,
    };
    Some(address.to_string())
}

/// If `errno` is a refusal and those are traced, prints the call with its paths or address, escaped
/// so that they cannot drive a terminal. Returns `errno`.
pub(super) fn refusal(caller: &Caller<'_>, errno: Errno) -> Errno {
    // The loader of every program looks for `/etc/ld.so.preload`.
    let is_loading =
        matches!(caller.call.name(), "access" | "faccessat") && loader::is_running(caller);
    if caller.resources.trace.is_some() && matches!(errno, ECAPMODE | ENOTCAPABLE) && !is_loading {
        let call = library_function(caller).unwrap_or_else(|| system_call(caller));
        print_refusal(caller, &call, errno);
    }
    errno
}

/// If refusals are traced, prints that the call goes on without this descriptor.
pub(super) fn refused_descriptor(caller: &Caller<'_>, number: i32) {
    print_refusal(caller, &format!("{}({number})", caller.call), ENOTCAPABLE);
}

fn print_refusal(caller: &Caller<'_>, call: &str, errno: Errno) {
    let why = match errno {
        ECAPMODE => "ECAPMODE (not permitted in capability mode)",
        _ => "ENOTCAPABLE (capabilities insufficient)",
    };
    if let Some(trace) = &caller.resources.trace {
        print(trace, &format!("{} {call} refused: {why}", caller.pid));
    }
}

/// The function that the program called, if the call is a request of the library's.
fn library_function(caller: &Caller<'_>) -> Option<String> {
    if caller.call != Sysno::prctl || caller.args[0] as u32 != REQUEST {
        return None;
    }
    let name = match Request::from_number(caller.args[1])? {
        Request::LimitRights => "cap_rights_limit",
        Request::LimitFcntls => "cap_fcntls_limit",
        Request::LimitIoctls => "cap_ioctls_limit",
        Request::ProcessId => "pdgetpid",
        Request::ProcessSignal => "pdkill",
        Request::ChildId => "pdwait",
        _ => return None,
    };
    Some(format!("{name}({})", caller.int(2)))
}

fn system_call(caller: &Caller<'_>) -> String {
    let paths = paths(caller.call);
    let address = match caller.call {
        Sysno::connect | Sysno::bind => Some(1),
        Sysno::sendto if caller.args[4] != 0 => Some(4),
        _ => None,
    };
    let mut arguments = Vec::new();
    for index in 0..=paths.last().copied().or(address).unwrap_or(0) {
        let text = if paths.contains(&index) {
            caller
                .string(index)
                .ok()
                .map(|path| quoted(path.as_bytes()))
        } else if address == Some(index) {
            socket_address(caller, index)
        } else {
            (caller.int(index) == libc::AT_FDCWD).then(|| "AT_FDCWD".to_owned())
        };
        arguments.push(text.unwrap_or(caller.int(index).to_string()));
    }
    format!("{}({})", caller.call, arguments.join(", "))
}

/// What the monitor knows of one process.
#[derive(Default, Serialize, Deserialize)]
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
    let flags = SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::bind(&socket, &address(std::process::id() as i32)?)?;
    rustix::net::listen(&socket, 8)?;
    Ok(socket)
}

/// Hands its own user, or root, the snapshots. It reads nothing, and never waits.
pub(super) fn answer(
    listener: &OwnedFd,
    processes: &HashMap<i32, (Process, Turns)>,
) -> Result<(), Errno> {
    let inspector = rustix::net::accept(listener)?;
    let user = rustix::net::sockopt::socket_peercred(&inspector)?.uid;
    if !user.is_root() && user != rustix::process::geteuid() {
        return Err(Errno::PERM);
    }
    let mut snapshots = Vec::new();
    for (pid, (process, _)) in processes {
        let numbers = process.table.numbers(0..=i32::MAX).into_iter();
        let limits = numbers.map(|number| (number, process.table.limit(number).clone()));
        snapshots.push(Snapshot {
            pid: *pid,
            sandboxed: process.sandboxed,
            limits: limits.collect(),
        });
    }
    let bytes = postcard::to_stdvec(&snapshots).map_err(|_| Errno::INVAL)?;
    rustix::net::sockopt::set_socket_send_buffer_size(&inspector, 2 * bytes.len() + 4096)?;
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    rustix::net::send(&inspector, &bytes, flags).map(drop)
}
