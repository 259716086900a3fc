//! `<sys/procdesc.h>`.

use std::ffi::{c_int, c_uint};
use std::os::fd::IntoRawFd;
use std::os::unix::process::ExitStatusExt;

use ancho_cap::{Errno, Fork, ForkFlags, Outcome};

use crate::convert::{Out, descriptor, fill, given, or, status, store};

const RFFDG: c_int = 1 << 2;
const RFPROC: c_int = 1 << 4;
const RFCFDG: c_int = 1 << 12;
const RFPROCDESC: c_int = 1 << 28;
const RFSPAWN: c_int = 1 << 31;
/// `RFMEM`, `RFNOWAIT`, `RFTHREAD`, `RFSIGSHARE` and `RFLINUXTHPN`.
const UNSUPPORTED: c_int = 1 << 5 | 1 << 6 | 1 << 13 | 1 << 14 | 1 << 16;

/// The changes that can be waited for.
const EVENTS: c_int = libc::WEXITED | libc::WSTOPPED | libc::WCONTINUED;

#[unsafe(no_mangle)]
unsafe extern "C" fn pdfork(fd: Out<'_, c_int>, flags: c_int) -> libc::pid_t {
    or(-1, || {
        let fd = given(fd)?;
        let flags = ForkFlags::from_bits(flags).ok_or(Errno::INVAL)?;
        // SAFETY: by the contract the child of a threaded program calls only what is safe there.
        match unsafe { ancho_cap::pdfork(flags) }? {
            Fork::Child => Ok(0),
            Fork::Parent(pid, descriptor) => {
                fd.write(descriptor.into_raw_fd());
                Ok(pid)
            }
        }
    })
}

/// Whether these flags of `pdrfork` ask for an empty table of descriptors, and not a copy.
fn starts_empty(sharing: c_int) -> Result<bool, Errno> {
    const REQUIRED: c_int = RFPROC | RFPROCDESC;
    const TABLE: c_int = RFFDG | RFCFDG;
    if sharing & !RFPROCDESC == RFSPAWN {
        return Err(Errno::OPNOTSUPP);
    }
    match (
        sharing & !(TABLE | UNSUPPORTED),
        sharing & (TABLE | UNSUPPORTED),
    ) {
        (REQUIRED, RFFDG) => Ok(false),
        (REQUIRED, RFCFDG) => Ok(true),
        (REQUIRED, rest) if rest & TABLE != TABLE => Err(Errno::OPNOTSUPP),
        _ => Err(Errno::INVAL),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pdrfork(fd: Out<'_, c_int>, flags: c_int, sharing: c_int) -> libc::pid_t {
    or(-1, || {
        let empty = starts_empty(sharing)?;
        // SAFETY: the contract is that of `pdfork`.
        let pid = unsafe { pdfork(fd, flags) };
        // SAFETY: the program has asked to lose them, and a child uses none of the library's.
        let close_all = || unsafe { libc::syscall(libc::SYS_close_range, 0, c_uint::MAX, 0) };
        if pid == 0 && empty && close_all() != 0 {
            std::process::abort();
        }
        Ok(pid)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pdgetpid(fd: c_int, pid: Out<'_, libc::pid_t>) -> c_int {
    status(|| {
        given(pid)?.write(ancho_cap::pdgetpid(descriptor(fd)?)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn pdkill(fd: c_int, signal: c_int) -> c_int {
    status(|| ancho_cap::pdkill(descriptor(fd)?, signal))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pdwait4(
    fd: c_int,
    status: Out<'_, c_int>,
    options: c_int,
    usage: *mut libc::rusage,
) -> libc::pid_t {
    or(-1, || {
        if options & !(libc::WNOHANG | EVENTS) != 0 {
            return Err(Errno::INVAL);
        }
        let fd = descriptor(fd)?;
        let Some(outcome) = ancho_cap::pdwait_with(fd, options | libc::WEXITED)? else {
            return Ok(0);
        };
        store(status, outcome.status().into_raw());
        // SAFETY: by the contract it is null or a `struct rusage`.
        unsafe { fill(usage.cast(), size_of::<libc::rusage>(), outcome.usage()) };
        Ok(outcome.id())
    })
}

/// A `struct __wrusage`: the child's own use, and that of its children.
type Usage = [[u8; size_of::<libc::rusage>()]; 2];

#[unsafe(no_mangle)]
extern "C" fn pdwait(
    fd: c_int,
    wait_status: Out<'_, c_int>,
    options: c_int,
    usage: Out<'_, Usage>,
    information: Out<'_, [c_int; 32]>,
) -> c_int {
    status(|| {
        if options & EVENTS == 0 || options & !(EVENTS | libc::WNOHANG | libc::WNOWAIT) != 0 {
            return Err(Errno::INVAL);
        }
        let outcome = ancho_cap::pdwait_with(descriptor(fd)?, options)?;
        store(
            information,
            outcome.as_ref().map_or([0; 32], Outcome::siginfo),
        );
        if let Some(outcome) = outcome {
            store(wait_status, outcome.status().into_raw());
            // Linux keeps only the sum of the two.
            let mut both: Usage = [[0; _]; 2];
            both[0].copy_from_slice(outcome.usage());
            store(usage, both);
        }
        Ok(())
    })
}
