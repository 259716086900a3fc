//! `<sys/procdesc.h>`.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;
use std::os::unix::process::ExitStatusExt;

use ancho_cap::{Errno, Fork, ForkFlags};

use crate::convert::{Out, descriptor, fill, given, or, status, store};

#[unsafe(no_mangle)]
extern "C" fn pdfork(fd: Out<'_, c_int>, flags: c_int) -> libc::pid_t {
    or(-1, || {
        let fd = given(fd)?;
        match ancho_cap::pdfork(ForkFlags::from_bits(flags).ok_or(Errno::INVAL)?)? {
            Fork::Child => Ok(0),
            Fork::Parent(pid, descriptor) => {
                fd.write(descriptor.into_raw_fd());
                Ok(pid)
            }
        }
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
        if options & !(libc::WNOHANG | libc::WEXITED) != 0 {
            return Err(Errno::INVAL);
        }
        let fd = descriptor(fd)?;
        let Some(outcome) = ancho_cap::pdwait(fd, options & libc::WNOHANG == 0)? else {
            return Ok(0);
        };
        store(status, outcome.status().into_raw());
        // SAFETY: by the contract it is null or a `struct rusage`.
        unsafe { fill(usage.cast(), size_of::<libc::rusage>(), outcome.usage()) };
        Ok(outcome.id())
    })
}
