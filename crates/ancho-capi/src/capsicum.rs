//! `<sys/capsicum.h>`: capability mode and limits.

use std::ffi::{c_int, c_uint, c_ulong};

use ancho_cap::{Errno, Fcntls};

use crate::convert::{Out, descriptor, fill, given, or, release, slice, status};
use crate::rights::{self, RightSet};

#[unsafe(no_mangle)]
extern "C" fn cap_enter() -> c_int {
    status(ancho_cap::enter)
}

#[unsafe(no_mangle)]
extern "C" fn cap_sandboxed() -> bool {
    ancho_cap::is_sandboxed()
}

#[unsafe(no_mangle)]
extern "C" fn cap_getmode(mode: Out<'_, c_uint>) -> c_int {
    status(|| given(mode).map(|mode| _ = mode.write(ancho_cap::is_sandboxed().into())))
}

#[unsafe(no_mangle)]
extern "C" fn cap_rights_limit(fd: c_int, rights: Option<&RightSet>) -> c_int {
    status(|| ancho_cap::limit_rights(descriptor(fd)?, given(rights)?.get()?))
}

#[unsafe(no_mangle)]
extern "C" fn cap_rights_get(fd: c_int, rights: Out<'_, RightSet>) -> c_int {
    status(|| {
        given(rights)?.write(ancho_cap::limit_of(descriptor(fd)?)?.rights().into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cap_fcntls_limit(fd: c_int, fcntls: u32) -> c_int {
    status(|| {
        let fcntls = Fcntls::from_bits(fcntls).ok_or(Errno::INVAL)?;
        ancho_cap::limit_fcntls(descriptor(fd)?, fcntls)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cap_fcntls_get(fd: c_int, fcntls: Out<'_, u32>) -> c_int {
    status(|| {
        given(fcntls)?.write(ancho_cap::limit_of(descriptor(fd)?)?.fcntls().bits());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_ioctls_limit(fd: c_int, commands: *const c_ulong, count: usize) -> c_int {
    status(|| {
        // SAFETY: by the contract there are `count` commands. One too many is enough to be refused.
        let commands = unsafe { slice(commands, count.min(257)) }?;
        let commands: Vec<u32> = commands.iter().map(|command| *command as u32).collect();
        ancho_cap::limit_ioctls(descriptor(fd)?, &commands)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cap_ioctls_get(fd: c_int, commands: *mut c_ulong, room: usize) -> isize {
    or(-1, || {
        let limit = ancho_cap::limit_of(descriptor(fd)?)?;
        let Some(list) = limit.ioctls() else {
            return Ok(isize::MAX);
        };
        let list: Vec<c_ulong> = list.iter().map(|command| (*command).into()).collect();
        // SAFETY: by the contract there is that much room.
        unsafe { fill(commands, room, &list) };
        Ok(list.len() as isize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cap_new(fd: c_int, mask: u64) -> c_int {
    or(-1, || {
        let copy = ancho_cap::limited_copy(descriptor(fd)?, rights::from_mask(mask)?)?;
        Ok(release(copy, false))
    })
}

#[unsafe(no_mangle)]
extern "C" fn lc_limitfd(fd: c_int, mask: u64) -> c_int {
    status(|| ancho_cap::limit_rights(descriptor(fd)?, rights::from_mask(mask)?))
}

#[unsafe(no_mangle)]
extern "C" fn ancho_shm_anonymous() -> c_int {
    // SAFETY: the name is a string.
    unsafe { libc::memfd_create(c"SHM_ANON".as_ptr(), libc::MFD_CLOEXEC) }
}
