//! The host directory that holds what a sandbox has no mounts for.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ancho_plan::Resolver;
use ancho_plan::text::shown;
use ancho_sys::Errno;
use rustix::fs::Mode;
use rustix::rand::GetRandomFlags;

use crate::Error;
use crate::keeper::{Janitor, remove_tree};

/// A new private directory. Dropping this removes it.
#[derive(Debug)]
pub(crate) struct Scratch {
    path: PathBuf,
    /// The directories that were made in it before the launch.
    made: Vec<PathBuf>,
    /// Removes it should this process be killed.
    pub(crate) janitor: Janitor,
}

impl Scratch {
    /// A path in `parent` that nobody could guess.
    pub(crate) fn name(parent: &Path, resolver: &mut Resolver) -> Result<PathBuf, Error> {
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, GetRandomFlags::empty())
            .map_err(|errno| Error::cannot("name a private directory", errno))?;
        let name = format!("ancho-{:012x}", u64::from_ne_bytes(random) >> 16);
        // A parent that does not resolve is an error only if the directory is needed.
        let found = resolver.resolve(parent);
        Ok(found.map_or(parent.to_owned(), |it| it.path).join(name))
    }

    /// Makes the directory `path`, and these `directories` within it.
    pub(crate) fn create(path: PathBuf, directories: &[(PathBuf, u32)]) -> Result<Scratch, Error> {
        let parent = shown(path.parent().unwrap_or(&path));
        let cannot = |errno| {
            Error::cannot(format_args!("make a private directory in {parent}"), errno)
                .with_help("set TMPDIR to a directory that you can write")
        };
        let janitor =
            Janitor::start(&path).map_err(|errno| Error::cannot("start a process", errno))?;
        rustix::fs::mkdir(&path, Mode::RWXU).map_err(cannot)?;
        let made = directories.iter().map(|it| it.0.clone()).collect();
        let scratch = Scratch {
            path,
            made,
            janitor,
        };
        for (path, mode) in directories {
            let made = fs::create_dir_all(path)
                .and_then(|()| fs::set_permissions(path, Permissions::from_mode(*mode)));
            made.map_err(|cause| cannot(Errno::from_io_error(&cause).unwrap_or(Errno::IO)))?;
        }
        Ok(scratch)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(Errno::MFILE | Errno::NFILE) = remove_tree(&self.path) {
            // A launch that ran out of descriptors has made only these, which go without one.
            for path in self.made.iter().flat_map(|it| it.ancestors()) {
                if path.starts_with(&self.path) {
                    let _ = rustix::fs::rmdir(path);
                }
            }
            let _ = rustix::fs::rmdir(&self.path);
        }
    }
}
