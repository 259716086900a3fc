//! The `lch_` functions of `<libcapsicum.h>`, with which a host runs a sandbox.

use std::ffi::{OsStr, c_int, c_uint};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use ancho_cap::compartment::{self, Channel, Error, Options, Sandbox};
use ancho_cap::{Errno, Rights};
use libc::iovec;

use crate::convert::{Out, Text, descriptor, fill, given, or, release, slice, status, store};
use crate::fdlist::FdList;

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

/// # Safety
///
/// There must be `count` descriptors at `fds`.
pub unsafe fn passed<'a>(
    fds: *const c_int,
    count: c_int,
) -> Result<Vec<(BorrowedFd<'a>, Rights)>, Errno> {
    // SAFETY: the caller vouches for them.
    let numbers = unsafe { slice(fds, usize::try_from(count).map_err(|_| Errno::INVAL)?) }?;
    numbers
        .iter()
        .map(|number| Ok((descriptor(*number)?, Rights::all())))
        .collect()
}

/// Hands C as many descriptors as `count` has room for, closes the rest, and sets `count`.
///
/// # Safety
///
/// There must be room for `count` descriptors at `fds`.
pub unsafe fn hand_over(descriptors: Vec<OwnedFd>, fds: *mut c_int, count: Option<&mut c_int>) {
    let Some(count) = count else { return };
    let room = if fds.is_null() {
        0
    } else {
        usize::try_from(*count).unwrap_or(0)
    };
    let numbers: Vec<c_int> = descriptors
        .into_iter()
        .take(room)
        .map(|fd| release(fd, false))
        .collect();
    // SAFETY: the caller vouches for the room.
    *count = unsafe { fill(fds, room, &numbers) } as c_int;
}

/// A call's or a reply's message: its operation, its sequence number and its pieces.
///
/// # Safety
///
/// There must be `count` valid buffers at `pieces`.
pub unsafe fn gather(
    operation: u32,
    sequence: u32,
    pieces: *const iovec,
    count: c_int,
) -> Result<Vec<u8>, Errno> {
    let mut bytes = [operation.to_ne_bytes(), sequence.to_ne_bytes()].concat();
    // SAFETY: the caller vouches for them.
    unsafe {
        for piece in slice(pieces, usize::try_from(count).map_err(|_| Errno::INVAL)?)? {
            bytes.extend(slice(piece.iov_base.cast::<u8>(), piece.iov_len)?);
        }
    }
    Ok(bytes)
}

/// # Safety
///
/// The contract of `lch_send_rights`.
pub unsafe fn send(
    channel: &Channel,
    bytes: *const u8,
    length: usize,
    flags: c_int,
    fds: *const c_int,
    count: c_int,
) -> Result<isize, Errno> {
    if flags & !libc::MSG_NOSIGNAL != 0 {
        return Err(Errno::INVAL);
    }
    // SAFETY: the caller vouches for both arrays.
    unsafe { channel.send(slice(bytes, length)?, &passed(fds, count)?) }.map(|()| length as isize)
}

/// # Safety
///
/// The contract of `lch_recv_rights`.
pub unsafe fn receive(
    channel: &mut Channel,
    buffer: *mut u8,
    room: usize,
    flags: c_int,
    fds: *mut c_int,
    count: Option<&mut c_int>,
) -> Result<isize, Errno> {
    if flags & !libc::MSG_WAITALL != 0 {
        return Err(Errno::INVAL);
    }
    channel.takes_descriptors = count.is_some();
    let message = match channel.receive() {
        Err(Errno::PIPE) => Default::default(),
        Ok(message) if message.bytes.len() > room => return Err(Errno::MSGSIZE),
        message => message?,
    };
    // SAFETY: the caller vouches for both arrays.
    unsafe {
        hand_over(message.descriptors, fds, count);
        Ok(fill(buffer, room, &message.bytes) as isize)
    }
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
    or(-1, || {
        let program = File::open(OsStr::from_bytes(path.required()?.to_bytes()));
        let program = program.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        // SAFETY: the contract is the same.
        Ok(unsafe { lch_startfd(program.as_raw_fd(), path, arguments, flags, list, result) })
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
        let result = given(result)?;
        let mut options = match flags {
            0 => Options::new(),
            PERMIT_STDERR => Options::new().descriptor(
                "stderr",
                descriptor(2)?,
                Rights::WRITE | Rights::FSTAT | Rights::EVENT,
            ),
            _ => return Err(Errno::INVAL),
        };
        if let Some(list) = list {
            options = list.add_to(options)?;
        }
        let listed = (0..).map_while(|index| {
            (!arguments.is_null())
                // SAFETY: by the contract the list is null or ends with a null pointer.
                .then(|| unsafe { *arguments.add(index) })?
                .get()
        });
        let mut words: Vec<&OsStr> = listed
            .map(|word| OsStr::from_bytes(word.to_bytes()))
            .collect();
        if words.is_empty() {
            words.push(OsStr::from_bytes(name.required()?.to_bytes()));
        }
        let sandbox = Sandbox::start(descriptor(program)?, &words, &options).map_err(errno)?;
        result.write(Box::new(Running {
            sandbox,
            sequence: 0,
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lch_stop(_running: Option<Box<Running>>) {}

#[unsafe(no_mangle)]
extern "C" fn lch_wait(running: &mut Running, result: Out<'_, c_int>) -> c_int {
    status(|| {
        running
            .sandbox
            .wait()
            .map(|ended| store(result, ended.into_raw()))
            .map_err(errno)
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
        running
            .sandbox
            .id()
            .map(|id| store(pid, id as libc::pid_t))
            .ok_or(Errno::SRCH)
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
