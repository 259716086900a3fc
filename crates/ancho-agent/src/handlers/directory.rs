//! The working directory.

use std::os::unix::ffi::OsStringExt;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::OFlags;

use crate::Result;
use crate::call::{Call, Reply};
use crate::files::{Target, reopen};

/// Landlock has no say in `chdir`, so the call can never be left to the kernel.
pub(crate) fn chdir(call: &Call, target: Target) -> Result<Reply> {
    let directory = call.find(&target, Rights::CHDIR)?.directory()?;
    call.require(&directory.path, directory.rights, Rights::CHDIR)?;
    // The caller holds the descriptor for a moment, so it is open only if it may be read.
    let open = directory
        .rights
        .contains(Rights::CONTENTS)
        .then(|| reopen(&directory.fd, OFlags::RDONLY).ok());
    Ok(Reply::Enter(open.flatten().unwrap_or(directory.fd)))
}

/// Entering a directory that is already held gains nothing, since every lookup from there is
/// decided by its path. So a descriptor that is swapped after this check does no harm.
pub(crate) fn fchdir(call: &Call) -> Result<Reply> {
    let directory = call.held(call.fd(0)?.start)?.directory()?;
    call.require(&directory.path, directory.rights, Rights::CHDIR)?;
    Ok(Reply::Continue)
}

pub(crate) fn getcwd(call: &Call) -> Result<Reply> {
    let mut path = call.name_of(libc::AT_FDCWD)?.into_os_string().into_vec();
    if path.ends_with(b" (deleted)") && call.held(libc::AT_FDCWD)?.stat.st_nlink == 0 {
        return Err(Errno::NOENT);
    }
    path.push(0);
    if path.len() as u64 > call.args[1] {
        return Err(Errno::RANGE);
    }
    call.write(call.args[0], &path)?;
    Ok(Reply::Value(path.len() as i64))
}
