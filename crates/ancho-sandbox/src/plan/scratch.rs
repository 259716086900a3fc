//! The host directory that holds what a sandbox has no mounts for.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use ancho_sys::Errno;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::rand::GetRandomFlags;

use super::c_string;
use crate::Error;
use crate::chain::Resolver;
use crate::error::shown;

const PREFIX: &str = "ancho-";
/// The mode of a directory whose run has not got going. Until the keeper has started, a `SIGKILL`
/// leaves nobody to remove it.
const UNCLAIMED: Mode = Mode::RWXU.union(Mode::SVTX);
/// No start takes this long.
const ABANDONED: Duration = Duration::from_secs(600);
/// How much of a crowded temporary directory is searched.
const MOST_ENTRIES: usize = 4096;

/// A new private directory. Dropping this removes it, unless the keeper has already.
#[derive(Debug)]
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub(super) fn make(resolver: &mut Resolver, within: Option<&Path>) -> Result<Scratch, Error> {
        let preferred = within.map_or_else(std::env::temp_dir, Path::to_owned);
        let mut make_in = |parent: &Path| -> Result<Scratch, Errno> {
            let mut random = [0; 6];
            rustix::rand::getrandom(&mut random, GetRandomFlags::empty())?;
            let suffix = random
                .iter()
                .fold(0u64, |number, byte| number << 8 | u64::from(*byte));
            let path = resolver
                .existing(parent)?
                .path
                .join(format!("{PREFIX}{suffix:012x}"));
            rustix::fs::mkdir(&path, UNCLAIMED).map(|()| Scratch(path))
        };
        make_in(&preferred)
            .or_else(|errno| make_in("/dev/shm".as_ref()).map_err(|_| errno))
            .map_err(|errno| {
                Error::cannot(
                    format_args!("make a private folder in {}", shown(&preferred)),
                    errno,
                )
                .with_help("set TMPDIR to a folder that you can write")
            })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Marks the directory as in use. A run that may last must do so.
    pub(crate) fn claim(&self) {
        if let Some(directory) = open_unclaimed(&self.0) {
            let _ = rustix::fs::fchmod(directory, Mode::RWXU);
        }
    }

    /// Once in a process, removes the directories beside this one whose runs were killed as they
    /// started.
    pub(crate) fn remove_abandoned(&self) {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            let entries = self.0.parent().and_then(|parent| parent.read_dir().ok());
            let entries = entries.into_iter().flatten().take(MOST_ENTRIES).flatten();
            for entry in entries.filter(|entry| is_abandoned(entry).unwrap_or(false)) {
                if let Some(directory) = open_unclaimed(&entry.path()) {
                    // This is all that a launch makes before its program starts.
                    let _ = rustix::fs::unlinkat(directory, "tmp", AtFlags::REMOVEDIR);
                    let _ = rustix::fs::rmdir(entry.path());
                }
            }
        });
    }
}

/// A sandbox that may write beside the directory could have put a link, or another, in its place.
fn open_unclaimed(path: &Path) -> Option<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = rustix::fs::open(path, flags, Mode::empty()).ok()?;
    let found = rustix::fs::fstat(&directory).ok()?;
    let is_unclaimed = Mode::from_raw_mode(found.st_mode) - Mode::SGID == UNCLAIMED
        && found.st_uid == rustix::process::geteuid().as_raw();
    is_unclaimed.then_some(directory)
}

fn is_abandoned(entry: &std::fs::DirEntry) -> Option<bool> {
    entry.file_name().to_str()?.strip_prefix(PREFIX)?;
    Some(entry.metadata().ok()?.modified().ok()?.elapsed().ok()? > ABANDONED)
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Ok(path) = c_string(&self.0)
            && let Err(Errno::MFILE | Errno::NFILE) = ancho_sys::launch::remove_tree(&path)
        {
            // A launch that ran out of descriptors has made only these, which go without one.
            let _ = rustix::fs::rmdir(self.0.join("tmp"));
            let _ = rustix::fs::rmdir(&self.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn claiming_follows_no_link_that_has_taken_the_folders_place() {
        let mut resolver = Resolver::new("/".into());
        let [own, swapped, target] = [(); 3].map(|()| Scratch::make(&mut resolver, None).unwrap());
        std::fs::remove_dir(swapped.path()).unwrap();
        symlink(target.path(), swapped.path()).unwrap();
        own.claim();
        swapped.claim();
        let mode = |it: &Scratch| it.path().metadata().unwrap().permissions().mode() & 0o1777;
        assert_eq!([mode(&own), mode(&target)], [0o700, 0o1700]);
    }
}
