//! The `lch_` functions of `<libcapsicum.h>`, with which a host runs a sandbox.

use std::ffi::{CStr, OsStr, c_int, c_uint};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use ancho_cap::compartment::{self, Error, Options, Sandbox};
use ancho_cap::{Errno, Rights};
use libc::iovec;

use crate::convert::{Out, Text, fill, given, open_descriptor, or, slice, status, store};
use crate::fdlist::FdList;
use crate::messages::{gather, hand_over, passed, receive, send};

const PERMIT_STDERR: c_uint = 1;

pub struct Running {
    sandbox: Sandbox,
    sequence: u32,
}

fn errno(error: Error) -> Errno {
    match error {
        Error::Start(errno) | Error::Channel(errno) => errno,
        Error::TimedOut => Errno::TIMEDOUT,
        Error::Malformed => Errno::BADMSG,
        _ => Errno::PIPE,
    }
}

fn options<'a>(flags: c_uint, list: Option<&FdList>) -> Result<Options<'a>, Errno> {
    const ERRORS: Rights = Rights::WRITE.union(Rights::FSTAT).union(Rights::EVENT);
    let options = match flags {
        0 => Options::new(),
        PERMIT_STDERR => Options::new().descriptor("stderr", open_descriptor(2)?, ERRORS),
        _ => return Err(Errno::INVAL),
    };
    match list {
        Some(list) => list.add_to(options),
        None => Ok(options),
    }
}

/// # Safety
///
/// `arguments` must be null, or a list that ends with a null pointer.
unsafe fn start(
    program: BorrowedFd<'_>,
    name: Text,
    arguments: *const Text,
    options: &Options<'_>,
) -> Result<Box<Running>, Errno> {
    // SAFETY: the walk stops at the list's end.
    let listed = (0..).map_while(|index| unsafe { arguments.wrapping_add(index).as_ref() }?.get());
    let mut words: Vec<&CStr> = listed.collect();
    if words.is_empty() {
        words.push(name.required()?);
    }
    let words = Vec::from_iter(words.iter().map(|word| OsStr::from_bytes(word.to_bytes())));
    let sandbox = Sandbox::start(program, &words, options).map_err(errno)?;
    Ok(Box::new(Running {
        sandbox,
        sequence: 0,
    }))
}

#[unsafe(no_mangle)]
extern "C" fn lch_autosandbox_isenabled(_service: Text) -> c_int {
    compartment::is_isolation_enabled().into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lch_start(
    path: Text,
    arguments: *const Text,
    flags: c_uint,
    list: Option<&FdList>,
    result: Out<'_, Box<Running>>,
) -> c_int {
    status(|| {
        let (options, result) = (options(flags, list)?, given(result)?);
        let program = File::open(OsStr::from_bytes(path.required()?.to_bytes()));
        let program = program.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        // SAFETY: by the contract.
        result.write(unsafe { start(program.as_fd(), path, arguments, &options) }?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lch_startfd(
    program: c_int,
    name: Text,
    arguments: *const Text,
    flags: c_uint,
    list: Option<&FdList>,
    result: Out<'_, Box<Running>>,
) -> c_int {
    status(|| {
        let (options, result) = (options(flags, list)?, given(result)?);
        // SAFETY: by the contract.
        result.write(unsafe { start(open_descriptor(program)?, name, arguments, &options) }?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lch_stop(_running: Option<Box<Running>>) {}

#[unsafe(no_mangle)]
extern "C" fn lch_wait(running: &mut Running, result: Out<'_, c_int>) -> c_int {
    status(|| {
        store(result, running.sandbox.wait().map_err(errno)?.into_raw());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lch_settimeout(running: &mut Running, milliseconds: c_int) {
    running
        .sandbox
        .set_timeout(u64::try_from(milliseconds).ok().map(Duration::from_millis));
}

#[unsafe(no_mangle)]
extern "C" fn lch_getpid(running: &Running, pid: Out<'_, libc::pid_t>) -> c_int {
    status(|| {
        store(pid, running.sandbox.id().ok_or(Errno::SRCH)? as libc::pid_t);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lch_getsock(running: &mut Running, fd: Out<'_, c_int>) -> c_int {
    store(fd, running.sandbox.channel().as_fd().as_raw_fd());
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lch_send_rights(
    running: &mut Running,
    bytes: *const u8,
    length: usize,
    flags: c_int,
    fds: *const c_int,
    count: c_int,
) -> isize {
    // SAFETY: by the contract.
    or(-1, || unsafe {
        send(running.sandbox.channel(), bytes, length, flags, fds, count)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lch_recv_rights(
    running: &mut Running,
    buffer: *mut u8,
    room: usize,
    flags: c_int,
    fds: *mut c_int,
    count: Option<&mut c_int>,
) -> isize {
    // SAFETY: by the contract.
    or(-1, || unsafe {
        receive(running.sandbox.channel(), buffer, room, flags, fds, count)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lch_rpc_rights(
    running: &mut Running,
    operation: u32,
    request: *const iovec,
    request_count: c_int,
    request_fds: *const c_int,
    request_fd_count: c_int,
    reply: *const iovec,
    reply_count: c_int,
    reply_length: Out<'_, usize>,
    reply_fds: *mut c_int,
    reply_fd_count: Option<&mut c_int>,
) -> c_int {
    running.sequence = running.sequence.wrapping_add(1);
    // SAFETY: by the contract each array has the length beside it, and so has each buffer.
    status(|| unsafe {
        let request = gather(operation, running.sequence, request, request_count)?;
        let places = slice(
            reply,
            usize::try_from(reply_count).map_err(|_| Errno::INVAL)?,
        )?;
        running.sandbox.channel().takes_descriptors = reply_fd_count.is_some();
        let answer = running
            .sandbox
            .call(&request, &passed(request_fds, request_fd_count)?)
            .map_err(errno)?;
        let room: usize = places.iter().map(|place| place.iov_len).sum();
        let Some(mut rest) = answer
            .bytes
            .strip_prefix(&request[..8])
            .filter(|body| body.len() <= room)
        else {
            running.sandbox.destroy();
            return Err(Errno::BADMSG);
        };
        store(reply_length, rest.len());
        for place in places {
            rest = &rest[fill(place.iov_base.cast(), place.iov_len, rest)..];
        }
        hand_over(answer.descriptors, reply_fds, reply_fd_count);
        Ok(())
    })
}
