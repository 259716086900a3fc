//! The host directory that holds what a sandbox has no mounts for.

use std::path::{Path, PathBuf};

use ancho_sys::Errno;
use rustix::fs::Mode;
use rustix::rand::GetRandomFlags;

use super::c_string;
use crate::Error;
use crate::chain::Resolver;
use crate::error::shown;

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
                .join(format!("ancho-{suffix:012x}"));
            rustix::fs::mkdir(&path, Mode::RWXU).map(|()| Scratch(path))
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
