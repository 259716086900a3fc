//! The host directory that holds what a sandbox has no mounts for.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use ancho_sys::Errno;
use rustix::fs::Mode;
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
        let _ = rustix::fs::chmod(&self.0, Mode::RWXU);
    }

    /// Once in a process, removes the directories beside this one whose runs were killed as they
    /// started.
    pub(crate) fn remove_abandoned(&self) {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            let entries = self.0.parent().and_then(|parent| parent.read_dir().ok());
            let entries = entries.into_iter().flatten().take(MOST_ENTRIES).flatten();
            for entry in entries.filter(|entry| is_abandoned(entry).unwrap_or(false)) {
                remove_unused(&entry.path());
            }
        });
    }
}

fn is_abandoned(entry: &std::fs::DirEntry) -> Option<bool> {
    entry.file_name().to_str()?.strip_prefix(PREFIX)?;
    let found = entry.metadata().ok()?;
    Some(
        found.is_dir()
            && Mode::from_raw_mode(found.mode()) - Mode::SGID == UNCLAIMED
            && found.uid() == rustix::process::geteuid().as_raw()
            && found.modified().ok()?.elapsed().ok()? > ABANDONED,
    )
}

/// Removes all that a launch makes before its program starts, and never a file.
fn remove_unused(path: &Path) {
    let _ = rustix::fs::rmdir(path.join("tmp"));
    let _ = rustix::fs::rmdir(path);
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Ok(path) = c_string(&self.0)
            && let Err(Errno::MFILE | Errno::NFILE) = ancho_sys::launch::remove_tree(&path)
        {
            // This takes no descriptor.
            remove_unused(&self.0);
        }
    }
}
