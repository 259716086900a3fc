//! `<casper/cap_fileargs.h>`.

use std::ffi::{c_char, c_int};
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use ancho_cap::casper::{Casper, Files};
use ancho_cap::{ENOTCAPABLE, Errno, Rights};

use super::{Channel, Handle, casper};
use crate::convert::{Out, Text, allocated, boxed, fill, given, or, release, slice, status, store};
use crate::rights::RightSet;

const OPEN: c_int = 1;
const LSTAT: c_int = 2;
const REALPATH: c_int = 4;

/// `fileargs_t`.
struct FileArguments {
    /// Absent if there are no names, and so no service.
    channel: Option<Box<Channel>>,
    flags: c_int,
}

impl FileArguments {
    fn casper(&self) -> Result<&Casper, Errno> {
        self.channel
            .as_ref()
            .map(|channel| &channel.casper)
            .ok_or(ENOTCAPABLE)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fileargs_init(
    count: c_int,
    names: *const Text,
    flags: c_int,
    mode: u32,
    rights: Option<&RightSet>,
    operations: c_int,
) -> Option<Box<FileArguments>> {
    let channel = if count > 0 && !names.is_null() {
        Some(super::cap_init()?)
    } else {
        None
    };
    let channel = channel.as_deref();
    // SAFETY: the contract is that of `fileargs_cinit`.
    unsafe { fileargs_cinit(channel, count, names, flags, mode, rights, operations) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fileargs_cinit(
    channel: Handle<'_>,
    count: c_int,
    names: *const Text,
    flags: c_int,
    mode: u32,
    rights: Option<&RightSet>,
    operations: c_int,
) -> Option<Box<FileArguments>> {
    boxed(|| {
        if count <= 0 || names.is_null() {
            return Ok(FileArguments {
                channel: None,
                flags,
            });
        }
        // SAFETY: by the contract there are `count` names.
        let names = unsafe { slice(names, count as usize) }?;
        let rights = rights.map_or(Ok(Rights::all()), RightSet::get)?;
        let service: Casper = casper(channel)?.open("system.fileargs")?;
        service.choose_files(Files {
            names: names
                .iter()
                .map(|name| Ok(name.required()?.to_owned()))
                .collect::<Result<_, Errno>>()?,
            open: (operations & OPEN != 0).then_some((flags, mode, rights)),
            lstat: operations & LSTAT != 0,
            realpath: operations & REALPATH != 0,
        })?;
        Ok(FileArguments {
            channel: Some(Box::new(service.into())),
            flags,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn fileargs_free(_files: Option<Box<FileArguments>>) {}

#[unsafe(no_mangle)]
extern "C" fn fileargs_wrap(
    channel: Option<Box<Channel>>,
    flags: c_int,
) -> Option<Box<FileArguments>> {
    boxed(|| {
        Ok(FileArguments {
            channel: Some(given(channel)?),
            flags,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn fileargs_unwrap(
    files: Option<Box<FileArguments>>,
    flags: Out<'_, c_int>,
) -> Option<Box<Channel>> {
    let files = files?;
    store(flags, files.flags);
    files.channel
}

#[unsafe(no_mangle)]
extern "C" fn fileargs_open(files: Option<&FileArguments>, name: Text) -> c_int {
    or(-1, || {
        let files = given(files)?;
        Ok(release(
            files.casper()?.open_file(name.required()?)?,
            files.flags & libc::O_CLOEXEC != 0,
        ))
    })
}

#[unsafe(no_mangle)]
extern "C" fn fileargs_fopen(
    files: Option<&FileArguments>,
    name: Text,
    mode: Text,
) -> *mut libc::FILE {
    or(null_mut(), || {
        let (files, mode) = (given(files)?, mode.required()?);
        let file = files.casper()?.open_file(name.required()?)?;
        // SAFETY: the mode is a string, and on success the stream takes the descriptor over.
        let stream = unsafe { libc::fdopen(file.as_raw_fd(), mode.as_ptr()) };
        if !stream.is_null() {
            release(file, files.flags & libc::O_CLOEXEC != 0);
        }
        Ok(stream)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fileargs_lstat(
    files: Option<&FileArguments>,
    name: Text,
    stat: *mut libc::stat,
) -> c_int {
    status(|| {
        let bytes = given(files)?.casper()?.stat_file(name.required()?)?;
        // SAFETY: by the contract it is null or a `struct stat`.
        match unsafe { fill(stat.cast(), size_of::<libc::stat>(), &bytes) } {
            0 => Err(Errno::FAULT),
            _ => Ok(()),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fileargs_realpath(
    files: Option<&FileArguments>,
    name: Text,
    place: *mut c_char,
) -> *mut c_char {
    or(null_mut(), || {
        let path = given(files)?.casper()?.real_path(name.required()?)?;
        match path.as_bytes_with_nul() {
            path if place.is_null() => allocated(path).map(|copy| copy.cast()),
            path if path.len() > libc::PATH_MAX as usize => Err(Errno::NAMETOOLONG),
            path => {
                // SAFETY: by the contract it has room for `PATH_MAX` bytes.
                unsafe { fill(place.cast(), path.len(), path) };
                Ok(place)
            }
        }
    })
}
