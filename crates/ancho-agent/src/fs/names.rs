//! From the kernel's name for a file to the sandbox's.
//!
//! Maps can show one host file under several names, with different rights. The kernel does not
//! remember which was used, so the agent leaves a sign of it in what the process holds:
//!
//! - A descriptor that was opened by another name than the file's first carries a flag that has
//!   no effect on it.
//! - A process that enters a directory by such a name is put in an empty directory of the skeleton,
//!   whose path spells that name.
//!
//! A program can forge neither to any gain, since it could use the other name outright.

use std::cmp::Reverse;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::OFlags;

use super::{Checked, Files, skeleton};
use crate::Result;

/// How the name of a directory starts that stands for a working directory. The real directory's
/// inode number follows.
const WORKING_DIRECTORY: &str = ".ancho-cwd-";

/// The flags of the open file behind the magic link `link`, which are none if it is no descriptor.
pub(super) fn flags_behind(link: &Path) -> OFlags {
    let bits = || {
        let info = link.with_file_name("../fdinfo").join(link.file_name()?);
        let info = std::fs::read_to_string(info).ok()?;
        u32::from_str_radix(info.split_once("flags:\t")?.1.lines().next()?, 8).ok()
    };
    OFlags::from_bits_retain(bits().unwrap_or(0))
}

/// The flag that marks a descriptor. `O_ASYNC` does nothing to a regular file or a directory, and
/// `F_SETFL` cannot change it there. An `O_PATH` descriptor keeps hardly any flag but `O_NOFOLLOW`.
fn mark(flags: OFlags) -> OFlags {
    if flags.contains(OFlags::PATH) {
        OFlags::NOFOLLOW
    } else {
        OFlags::ASYNC
    }
}

impl Files<'_> {
    /// The first name of the real path `real`, and the name that a mark stands for, if it has two.
    ///
    /// The first is the host's own, or else the one with most rights. Of several others, a mark
    /// stands for the one with fewest rights among those whose rights are not the first's.
    fn names(&self, real: &Path) -> (PathBuf, Option<PathBuf>) {
        if let Some(scaffold) = self.scaffold_for(real) {
            return (scaffold, None);
        }
        let mounts = self.mounts;
        let rights = |name: &Path| self.place(name).rights();
        let count = |name: &Path| rights(name).bits().count_ones();
        let mut names = mounts.names_of(real);
        if names.len() > 1 {
            names.retain(|name| self.place(name).is_visible());
        }
        names.sort_by_key(|name| (!mounts.is_private(name), name != real, Reverse(count(name))));
        let mut names = names.into_iter();
        let first = names.next().unwrap_or_else(|| real.to_owned());
        let second = names.min_by_key(|name| (rights(name) == rights(&first), count(name)));
        (first, second)
    }

    /// The sandbox's name for what the kernel calls `real`, behind the magic link `link`.
    pub(super) fn name_behind(&self, link: &Path, real: &Path) -> Result<PathBuf> {
        if link.ends_with("cwd") || link.ends_with("root") {
            return self.name_of_working_directory(real);
        } else if link.ends_with("exe") {
            return Ok(self.name_of_program(real));
        }
        let (first, second) = self.names(real);
        let is_marked = |_: &PathBuf| {
            let flags = flags_behind(link);
            flags.contains(mark(flags))
        };
        Ok(second.filter(is_marked).unwrap_or(first))
    }

    /// A name by which `real` may be executed, if it has one.
    pub(crate) fn name_of_program(&self, real: &Path) -> PathBuf {
        let mut names = self.mounts.names_of(real).into_iter();
        let executable = names.find(|name| self.place(name).rights().contains(Rights::EXEC));
        executable.unwrap_or_else(|| self.names(real).0)
    }

    fn name_of_working_directory(&self, real: &Path) -> Result<PathBuf> {
        if let Some((name, inode)) = self.stands_for_directory(real) {
            // The stand-in stays where it is if the real directory is moved or removed.
            let present = self.open_mounted(&name).and_then(rustix::fs::fstat)?;
            if present.st_ino != inode {
                return Err(Errno::NOENT);
            }
            return Ok(name);
        }
        // The directory in which the program starts keeps its name, even if only a map shows it.
        if self.mounts.is_scaffold(real) {
            return Ok(real.to_owned());
        }
        Ok(self.names(real).0)
    }

    /// The name and inode of the directory that `real` stands for, as a working directory.
    pub(super) fn stands_for_directory(&self, real: &Path) -> Option<(PathBuf, u64)> {
        let inode = real
            .file_name()?
            .to_str()?
            .strip_prefix(WORKING_DIRECTORY)?;
        Some((self.scaffold_for(real.parent()?)?, inode.parse().ok()?))
    }

    /// What a process must enter in place of `directory`, so as to be known to be there by its name.
    pub(crate) fn stand_in_to_enter(&self, directory: &Checked<'_>) -> Result<Option<OwnedFd>> {
        let path = &directory.path;
        let (Some(real), Some(stand_in)) = (self.mounts.source_of(path), self.stand_in(path))
        else {
            return Ok(None);
        };
        if directory.stat.st_nlink == 0 || self.name_of_working_directory(&real)? == *path {
            return Ok(None);
        }
        directory.require_search()?;
        let name = format!("{WORKING_DIRECTORY}{}", directory.stat.st_ino);
        skeleton::make_directories(&stand_in.join(name)).map(Some)
    }

    /// The flag that a descriptor needs in order to keep the name `path`, if it is opened with
    /// `flags`. Only a regular file or a directory can be marked, unless it is opened as `O_PATH`.
    pub(crate) fn mark(&self, path: &Path, flags: OFlags) -> OFlags {
        let rights = |name: &Path| self.place(name).rights();
        match self.mounts.source_of(path).map(|real| self.names(&real)) {
            Some((first, Some(second))) if path == second || rights(path) != rights(&first) => {
                mark(flags)
            }
            _ => OFlags::empty(),
        }
    }
}
