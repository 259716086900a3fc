//! What the kernel checks as it crosses a directory, follows a link or finds a file that it was to
//! create. The agent does those in its place, so it must check the same.

use std::path::Path;
use std::sync::LazyLock;

use ancho_sys::Errno;
use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, Stat, StatVfs, StatVfsMountFlags};

use super::{Node, Object, own_path};
use crate::Result;
use crate::call::Call;

const NO_SYMFOLLOW: StatVfsMountFlags = StatVfsMountFlags::from_bits_retain(0x2000);
const STRICTEST: u8 = 2;

/// The agent's user, which is the sandbox's too.
static USER: LazyLock<u32> = LazyLock::new(|| rustix::process::geteuid().as_raw());

/// The value of `fs.protected_NAME`. One that cannot be read counts as on.
fn setting(name: &str) -> u8 {
    let text = std::fs::read_to_string(format!("/proc/sys/fs/protected_{name}"));
    let level = text.ok().and_then(|text| text.trim().parse().ok());
    level.unwrap_or(STRICTEST)
}

/// What is about to be done with an entry that belongs neither to the user nor to the owner of
/// its directory.
#[derive(Clone, Copy)]
enum Act {
    /// Following it, as the last name of a path.
    Follow,
    /// Opening it with `O_CREAT`.
    Create(FileType),
}

impl Act {
    fn is_refused_in(self, directory: Mode, setting: impl Fn(&str) -> u8) -> bool {
        let is_public = directory.contains(Mode::WOTH);
        let at_level = |name| match is_public {
            true => setting(name) > 0,
            false => directory.contains(Mode::WGRP) && setting(name) >= STRICTEST,
        };
        directory.contains(Mode::SVTX)
            && match self {
                Act::Follow => is_public && setting("symlinks") > 0,
                Act::Create(FileType::RegularFile) => at_level("regular"),
                Act::Create(FileType::Fifo) => at_level("fifos"),
                Act::Create(_) => is_public,
            }
    }
}

/// Whether the kernel would refuse to end a path with a link that `owner` has in `directory`.
pub fn is_planted_link(owner: u32, directory: &Stat) -> bool {
    owner != rustix::process::geteuid().as_raw()
        && owner != directory.st_uid
        && Act::Follow.is_refused_in(Mode::from_raw_mode(directory.st_mode), setting)
}

/// Whether a file system is mounted with `nosymfollow`.
pub fn follows_no_links(mount: &StatVfs) -> bool {
    mount.f_flag.contains(NO_SYMFOLLOW)
}

impl Object {
    /// Checks that names may be looked up in this directory. Its mode nearly always says so.
    pub(super) fn require_search(&self) -> Result<()> {
        let enough = match self.stat.st_uid == *USER {
            true => Mode::XUSR,
            false => Mode::XGRP | Mode::XOTH,
        };
        match Mode::from_raw_mode(self.stat.st_mode).contains(enough) {
            true => Ok(()),
            false => rustix::fs::access(own_path(&self.fd), Access::EXEC_OK),
        }
    }

    /// Checks that this directory may be left by so many `..`, each of which is looked up in the
    /// directory before it. What the kernel finds up there is not used.
    pub(super) fn require_climb(&self, levels: usize) -> Result<()> {
        self.require_search()?;
        let climb = || rustix::fs::statat(&self.fd, "../".repeat(levels), AtFlags::empty());
        match levels > 1 && climb().err() == Some(Errno::ACCESS) {
            true => Err(Errno::ACCESS),
            false => Ok(()),
        }
    }
}

impl Call<'_> {
    /// The text of a link that is to be followed. `is_trailing` if the path has no name after it.
    pub(crate) fn follow_link(&self, link: &Object, is_trailing: bool) -> Result<Vec<u8>> {
        if is_trailing {
            self.require_unplanted(link, Act::Follow)?;
        }
        let mount = rustix::fs::fstatvfs(&link.fd)?;
        // A link of the namespace itself has only a stand-in on that mount.
        let is_real = || !matches!(self.node_at(&link.path), Node::Link(_));
        match follows_no_links(&mount) && is_real() {
            true => Err(Errno::LOOP),
            false => self.read_link(link),
        }
    }

    /// Checks that `O_CREAT` may settle for `file`, which is already there.
    pub(super) fn require_expected(&self, file: &Object) -> Result<()> {
        match file.kind() {
            // No user can plant a device, and `/dev/null` is opened so all the time.
            FileType::Directory | FileType::CharacterDevice | FileType::BlockDevice => Ok(()),
            kind => self.require_unplanted(file, Act::Create(kind)),
        }
    }

    fn node_at<'p>(&'p self, path: &'p Path) -> &'p Node {
        self.tree.namespace.locate(path).node
    }

    /// Refuses what another user may have left in a shared directory, such as `/tmp`.
    fn require_unplanted(&self, entry: &Object, act: Act) -> Result<()> {
        if entry.stat.st_uid == *USER {
            return Ok(());
        }
        let located = self.tree.namespace.locate(&entry.path);
        let Node::Mount(mount) = located.node else {
            return Ok(());
        };
        let source = mount.source_of(&entry.path, located.rest);
        let parent = source.parent().unwrap_or(&source);
        let directory = self.agent.open_exactly(mount.root, parent, OFlags::PATH)?;
        let directory = rustix::fs::fstat(directory)?;
        let mode = Mode::from_raw_mode(directory.st_mode);
        match directory.st_uid != entry.stat.st_uid && act.is_refused_in(mode, setting) {
            true => Err(Errno::ACCESS),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether `act` is refused at the levels 0, 1 and 2 of `name`, with the other settings off.
    fn refusals(act: Act, name: &str, directory: u32) -> [bool; 3] {
        [0, 1, 2].map(|level| {
            let setting = |asked: &str| if asked == name { level } else { 0 };
            act.is_refused_in(Mode::from_raw_mode(directory), setting)
        })
    }

    #[test]
    fn links_are_protected_only_where_all_may_write() {
        let refused = |directory| refusals(Act::Follow, "symlinks", directory);
        assert_eq!(refused(0o1777), [false, true, true]);
        assert_eq!(refused(0o1770), [false; 3]);
        assert_eq!(refused(0o777), [false; 3]);
    }

    #[test]
    fn files_and_fifos_each_have_two_levels() {
        for (kind, name) in [
            (FileType::RegularFile, "regular"),
            (FileType::Fifo, "fifos"),
        ] {
            let refused = |directory| refusals(Act::Create(kind), name, directory);
            assert_eq!(refused(0o1777), [false, true, true]);
            assert_eq!(refused(0o1770), [false, false, true]);
            assert_eq!(refused(0o1755), [false; 3]);
            assert_eq!(refused(0o777), [false; 3]);
        }
    }

    #[test]
    fn other_kinds_need_no_setting() {
        let refused = |directory| refusals(Act::Create(FileType::Socket), "", directory);
        assert_eq!(refused(0o1777), [true; 3]);
        assert_eq!(refused(0o1770), [false; 3]);
    }

    #[test]
    fn an_ordinary_directory_costs_no_reading_of_a_setting() {
        for act in [Act::Follow, Act::Create(FileType::RegularFile)] {
            assert!(!act.is_refused_in(Mode::from_raw_mode(0o777), |_| unreachable!()));
        }
    }

    #[test]
    fn a_setting_that_cannot_be_read_is_on() {
        assert_eq!(setting("absent"), STRICTEST);
    }
}
