//! Refusals that no grant is about: of system calls, and of programs for another processor.

use std::io::Read;
use std::path::Path;

use ancho_agent::Caller;
use ancho_sys::{Errno, Sysno};
use rustix::fs::{Mode, OFlags};

use super::events::Process;
use super::{Access, Act, Denial, Obstacle};

/// How an ELF file with 32-bit addresses starts.
const ELF_32: [u8; 5] = *b"\x7fELF\x01";

/// The denial of the call that `caller` has made, unless the kernel would have refused it too.
pub(super) fn of_call(caller: &Caller, errno: Errno) -> Option<Denial> {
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
    let purpose = match caller.number {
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
        remedy: Err(Obstacle::Unsupported),
    })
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
