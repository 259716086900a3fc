//! The working directory.

use std::os::unix::ffi::OsStringExt;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::OFlags;

use crate::Result;
use crate::fs::{Files, REMOVED, Target, reopen};
use crate::reply::{Continue, Reply};

/// Landlock has no say in `chdir`, so the call can never be left to the kernel.
pub(crate) fn chdir(files: &Files, target: Target) -> Result<Reply> {
    let directory = files.find(&target, Rights::CHDIR)?.directory()?;
    let directory = directory.require(Rights::CHDIR)?;
    if let Some(stand_in) = files.stand_in_to_enter(&directory)? {
        return Ok(Reply::Enter(stand_in));
    }
    // The caller holds the descriptor for a moment, so it is open only if it may be read.
    if directory.rights.contains(Rights::CONTENTS)
        && let Ok(open) = reopen(&directory, OFlags::RDONLY)
    {
        return Ok(Reply::Enter(open));
    }
    Ok(Reply::Enter(directory.into_fd()))
}

/// Entering a directory that is already held gains nothing, since every lookup from there is
/// decided by its path. So a descriptor that is swapped after this check does no harm.
pub(crate) fn fchdir(files: &Files) -> Result<Reply> {
    // A rule is about the directory that it was shown, so the agent must enter that very one.
    if files.audit.is_ruled {
        return chdir(files, files.fd(0)?);
    }
    let directory = files.held(files.fd(0)?.start)?.directory()?;
    match files.stand_in_to_enter(&directory.require(Rights::CHDIR)?)? {
        Some(stand_in) => Ok(Reply::Enter(stand_in)),
        None => Ok(Reply::Continue(Continue::GainsNothing)),
    }
}

pub(crate) fn getcwd(files: &Files) -> Result<Reply> {
    let [buffer, size, ..] = files.caller.args;
    let mut path = files.name_of(libc::AT_FDCWD)?.into_os_string().into_vec();
    if path.ends_with(REMOVED) && files.held(libc::AT_FDCWD)?.stat.st_nlink == 0 {
        return Err(Errno::NOENT);
    }
    path.push(0);
    if path.len() as u64 > size {
        return Err(Errno::RANGE);
    }
    files.caller.write(buffer, &path)?;
    Ok(Reply::Value(path.len() as i64))
}
