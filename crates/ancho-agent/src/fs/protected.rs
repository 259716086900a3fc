//! What the kernel checks as it crosses a directory, follows a link or finds a file that it was to
//! create. The agent does those in its place, so it must check the same.

use ancho_sys::Errno;
use rustix::fs::{Access, AtFlags, FileType, Mode, StatVfsMountFlags};

use super::{Files, Found};
use crate::Result;

const NO_SYMFOLLOW: StatVfsMountFlags = StatVfsMountFlags::from_bits_retain(0x2000);
const STRICTEST: u8 = 2;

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
        let at_level = |name| {
            is_public && setting(name) > 0
                || directory.contains(Mode::WGRP) && setting(name) >= STRICTEST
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

impl Found<'_> {
    /// Checks that names may be looked up in this directory. Its mode nearly always says so.
    pub(super) fn require_search(&self) -> Result<()> {
        if Mode::from_raw_mode(self.stat.st_mode).contains(Mode::XUSR | Mode::XGRP | Mode::XOTH) {
            return Ok(());
        }
        self.access(Access::EXEC_OK)
    }

    /// Checks that this directory may be left by so many `..`, each of which is looked up in the
    /// directory before it. What the kernel finds up there is not used.
    pub(super) fn require_climb(&self, levels: usize) -> Result<()> {
        self.require_search()?;
        let climb = || rustix::fs::statat(&self.fd, "../".repeat(levels), AtFlags::empty());
        if levels > 1 && climb().err() == Some(Errno::ACCESS) {
            return Err(Errno::ACCESS);
        }
        Ok(())
    }
}

impl Files<'_> {
    /// The text of a link that is to be followed. `is_trailing` if the path has no name after it.
    pub(crate) fn follow_link(&self, link: &Found<'_>, is_trailing: bool) -> Result<Vec<u8>> {
        // A link of the mount table's own has only a stand-in on the disk.
        if self.mounts.mount_of(&link.path).is_some() {
            if is_trailing {
                self.require_unplanted(link, Act::Follow)?;
            }
            if rustix::fs::fstatvfs(&link.fd)?
                .f_flag
                .contains(NO_SYMFOLLOW)
            {
                return Err(Errno::LOOP);
            }
        }
        self.read_link(link)
    }

    /// Checks that `O_CREAT` may settle for `file`, which is already there.
    pub(super) fn require_unplanted_file(&self, file: &Found<'_>) -> Result<()> {
        match file.kind() {
            // No user can plant a device, and `/dev/null` is opened so all the time.
            FileType::Directory | FileType::CharacterDevice | FileType::BlockDevice => Ok(()),
            kind => self.require_unplanted(file, Act::Create(kind)),
        }
    }

    /// Refuses what another user may have left in a shared directory, such as `/tmp`.
    fn require_unplanted(&self, entry: &Found<'_>, act: Act) -> Result<()> {
        let owner = entry.stat.st_uid;
        if owner == rustix::process::geteuid().as_raw() {
            return Ok(());
        }
        let directory = rustix::fs::fstat(self.open_parent(&entry.path)?)?;
        let mode = Mode::from_raw_mode(directory.st_mode);
        if directory.st_uid != owner && act.is_refused_in(mode, setting) {
            return Err(Errno::ACCESS);
        }
        Ok(())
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
