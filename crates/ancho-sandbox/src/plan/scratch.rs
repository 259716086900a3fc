//! The host directory that holds what a sandbox has no mounts for.

use std::path::{Path, PathBuf};

use ancho_sys::Errno;
use rustix::fs::Mode;
use rustix::rand::GetRandomFlags;

use crate::Error;
use crate::chain::Resolver;
use crate::error::shown;
use crate::keeper::{Janitor, remove_tree};

/// A new private directory. Dropping this removes it.
#[derive(Debug)]
pub(crate) struct Scratch {
    path: PathBuf,
    /// Removes it should this process be killed.
    pub(crate) janitor: Janitor,
}

impl Scratch {
    pub(super) fn make(resolver: &mut Resolver, within: Option<&Path>) -> Result<Scratch, Error> {
        let preferred = within.map_or_else(std::env::temp_dir, Path::to_owned);
        Scratch::make_in(resolver, &preferred)
            .or_else(|error| Scratch::make_in(resolver, "/dev/shm".as_ref()).map_err(|_| error))
    }

    fn make_in(resolver: &mut Resolver, parent: &Path) -> Result<Scratch, Error> {
        let cannot = |errno| {
            Error::cannot(
                format_args!("make a private folder in {}", shown(parent)),
                errno,
            )
            .with_help("set TMPDIR to a folder that you can write")
        };
        let parent = resolver.existing(parent).map_err(cannot)?.path;
        let path = parent.join(random_name().map_err(cannot)?);
        let janitor =
            Janitor::start(&path).map_err(|errno| Error::cannot("start a process", errno))?;
        rustix::fs::mkdir(&path, Mode::RWXU).map_err(cannot)?;
        Ok(Scratch { path, janitor })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

fn random_name() -> Result<String, Errno> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, GetRandomFlags::empty())?;
    Ok(format!("ancho-{:012x}", u64::from_ne_bytes(random) >> 16))
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(Errno::MFILE | Errno::NFILE) = remove_tree(&self.path) {
            // A launch that ran out of descriptors has made only these, which go without one.
            let _ = rustix::fs::rmdir(self.path.join("tmp"));
            let _ = rustix::fs::rmdir(&self.path);
        }
    }
}
