//! Changing a file's mode, owner, times and flags. Landlock has no say in any of these.

use std::os::fd::AsFd;

use ancho_policy::Rights;
use ancho_sys::Errno;
use ancho_sys::file::InodeFlags;
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, Uid,
};

use crate::Result;
use crate::call::{Call, Reply};
use crate::files::{Target, own_path};

pub(crate) fn chmod(call: &Call, target: Target, mode: Mode) -> Result<Reply> {
    let file = call.resolve(&target, Rights::CHMOD)?;
    if file.kind() == FileType::Symlink {
        return Err(Errno::OPNOTSUPP);
    }
    rustix::fs::chmod(own_path(&file.fd), mode)?;
    Ok(Reply::DONE)
}

pub(crate) fn chown(call: &Call, target: Target, owner: u32, group: u32) -> Result<Reply> {
    let file = call.resolve(&target, Rights::CHOWN)?;
    let given = |id| Some(id).filter(|id| *id != u32::MAX);
    let (owner, group) = (
        given(owner).map(Uid::from_raw),
        given(group).map(Gid::from_raw),
    );
    rustix::fs::chownat(&file.fd, c"", owner, group, AtFlags::EMPTY_PATH)?;
    Ok(Reply::DONE)
}

/// How a call writes the two times.
#[derive(Clone, Copy)]
pub(crate) enum Precision {
    #[cfg(target_arch = "x86_64")]
    Seconds,
    #[cfg(target_arch = "x86_64")]
    Microseconds,
    Nanoseconds,
}

fn read_times(call: &Call, address: u64, precision: Precision) -> Result<[i64; 4]> {
    if address == 0 {
        return Ok([0, UTIME_NOW, 0, UTIME_NOW]);
    }
    let pairs = || {
        call.read_words::<4>(address)
            .map(|words| words.map(|word| word as i64))
    };
    match precision {
        Precision::Nanoseconds => pairs(),
        #[cfg(target_arch = "x86_64")]
        Precision::Microseconds => match pairs()? {
            [a, b @ 0..1_000_000, c, d @ 0..1_000_000] => Ok([a, b * 1000, c, d * 1000]),
            _ => Err(Errno::INVAL),
        },
        #[cfg(target_arch = "x86_64")]
        Precision::Seconds => call
            .read_words(address)
            .map(|[access, change]| [access as i64, 0, change as i64, 0]),
    }
}

/// The first two arguments of `utimensat` or `futimesat`, where a null path names the descriptor.
pub(crate) fn timed_target(call: &Call, flags: u32) -> Result<Target> {
    match call.args[1] == 0 && call.int(0) != libc::AT_FDCWD {
        true if flags != 0 => Err(Errno::INVAL),
        true => call.open_fd(0),
        false => call.path_at(0, 1)?.with_flags(flags, AtFlags::empty()),
    }
}

pub(crate) fn utimes(
    call: &Call,
    target: Target,
    times: u64,
    precision: Precision,
) -> Result<Reply> {
    let times = match read_times(call, times, precision)? {
        [_, UTIME_OMIT, _, UTIME_OMIT] => return Ok(Reply::DONE),
        [a, b, c, d] => Timestamps {
            last_access: Timespec {
                tv_sec: a,
                tv_nsec: b,
            },
            last_modification: Timespec {
                tv_sec: c,
                tv_nsec: d,
            },
        },
    };
    let file = call.resolve(&target, Rights::CHTIMES)?;
    rustix::fs::utimensat(CWD, own_path(&file.fd), &times, AtFlags::empty())?;
    Ok(Reply::DONE)
}

/// `FS_IOC_SETFLAGS` and `FS_IOC_FSSETXATTR`.
pub(crate) fn set_flags(call: &Call) -> Result<Reply> {
    let mut request = match call.flags(1) {
        InodeFlags::BASIC => InodeFlags::Basic([0; 4]),
        _ => InodeFlags::Extended([0; 28]),
    };
    call.read_into(
        call.args[2],
        match &mut request {
            InodeFlags::Basic(bytes) => bytes,
            InodeFlags::Extended(bytes) => bytes,
        },
    )?;
    let file = call.identify(call.fetch(call.int(0))?)?;
    call.require(&file.path, file.rights, Rights::CHFLAGS)?;
    request.set(file.fd.as_fd())?;
    Ok(Reply::DONE)
}
