//! Refusals that no grant is about: of system calls, and of programs for another processor.

use std::io::Read;
use std::path::Path;

use ancho_agent::{Caller, Traps};
use ancho_sys::{Errno, Sysno};
use rustix::fs::{Mode, OFlags};

use super::events::Process;
use super::{Access, Act, Denial, Obstacle};

/// How an ELF file with 32-bit addresses starts.
const ELF_32: [u8; 5] = *b"\x7fELF\x01";

/// The calls for which the agent needs the caller's own open file.
#[rustfmt::skip]
const FETCHING: &[Sysno] = &[
    Sysno::bind, Sysno::connect, Sysno::listen, Sysno::sendto, Sysno::sendmsg, Sysno::sendmmsg,
    Sysno::recvfrom, Sysno::recvmsg, Sysno::recvmmsg, Sysno::getpeername, Sysno::ioctl,
    Sysno::fcntl, Sysno::flock, Sysno::ftruncate, Sysno::fallocate, Sysno::inotify_add_watch,
];

/// The denial of the call that `caller` has made, unless the kernel would have refused it too.
pub(super) fn of_call(caller: &Caller, errno: Errno, traps: Traps) -> Option<Denial> {
    let error = match errno {
        // The table gives this answer to arguments that make no sense, as the kernel does.
        Errno::INVAL => return None,
        Errno::NOSYS => "ENOSYS",
        Errno::PERM => "EPERM",
        Errno::ACCESS => "EACCES",
        Errno::BUSY => "EBUSY",
        Errno::NOTTY => "ENOTTY",
        Errno::OPNOTSUPP => "EOPNOTSUPP",
        Errno::AFNOSUPPORT => "EAFNOSUPPORT",
        Errno::NOPROTOOPT => "ENOPROTOOPT",
        Errno::PROTONOSUPPORT => "EPROTONOSUPPORT",
        _ => "an error",
    };
    let obstacle = obstacle(caller, traps);
    let purpose = match caller.number {
        Sysno::clone if obstacle == Obstacle::Traced => " to start a tracer".to_owned(),
        _ if obstacle != Obstacle::Unsupported => String::new(),
        // The C library asks for the host's addresses before each lookup, and does without.
        Sysno::socket if caller.int(0) == libc::AF_NETLINK && caller.int(2) == 0 => return None,
        Sysno::socket | Sysno::socketpair => format!(" for address family {}", caller.int(0)),
        Sysno::ioctl => format!(" with request {:#x}", caller.args[1] as u32),
        Sysno::clone | Sysno::unshare => " for a new namespace".to_owned(),
        _ => String::new(),
    };
    let act = Act::Call {
        name: caller.number.name(),
        detail: format!("{purpose} ({error})"),
    };
    Some(Denial {
        access: Access::new(&Process::of(caller.thread), act),
        remedy: Err(obstacle),
    })
}

/// Why a sandbox with these `traps` has refused the call that `caller` has made.
fn obstacle(caller: &Caller, traps: Traps) -> Obstacle {
    if caller.is_debugged.get() {
        return match caller.number {
            Sysno::execve | Sysno::execveat if traps.contains(Traps::IMAGE) => Obstacle::Unchecked,
            call if FETCHING.contains(&call) => Obstacle::Unfetched,
            _ => Obstacle::Debugged,
        };
    }
    let traces = match caller.number {
        Sysno::clone => caller.int(0) & libc::CLONE_UNTRACED != 0,
        call => call == Sysno::ptrace,
    };
    if traces && traps.contains(Traps::TRACED) {
        Obstacle::Traced
    } else {
        Obstacle::Unsupported
    }
}

/// The denial of executing `program`, if that is a 32-bit one. The filter refuses all its calls.
pub(super) fn of_program(thread: i32, program: &Path, on_host: &Path) -> Option<Denial> {
    if !on_host.is_file() {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut file = std::fs::File::from(rustix::fs::open(on_host, flags, Mode::empty()).ok()?);
    let mut start = [0; ELF_32.len()];
    file.read_exact(&mut start).ok()?;
    if start != ELF_32 {
        return None;
    }
    Some(Denial {
        access: Access::new(&Process::of(thread), Act::Foreign(program.to_owned())),
        remedy: Err(Obstacle::Foreign),
    })
}
