//! An output file that gets its name only once it is whole.

use std::fs::{File, FileTimes, Metadata, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{NamedTempFile, TempPath};

pub struct Draft {
    file: File,
    folder: PathBuf,
    /// Only on a file system without nameless files, which vanish however the program ends.
    name: Option<TempPath>,
}

impl Draft {
    pub fn beside(path: &Path) -> io::Result<Draft> {
        let folder = path.with_file_name(".");
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let (file, name) = match rustix::fs::open(&folder, flags, Mode::RUSR | Mode::WUSR) {
            Err(rustix::io::Errno::OPNOTSUPP) => {
                let (file, name) = NamedTempFile::new_in(&folder)?.into_parts();
                (file, Some(name))
            }
            opened => (opened?.into(), None),
        };
        Ok(Draft { file, folder, name })
    }

    /// Takes on the times of `original` and, as far as this user and file system can, its owner and mode.
    pub fn resemble(&self, original: &Metadata, modified: SystemTime) -> io::Result<()> {
        let times = FileTimes::new().set_accessed(original.accessed()?);
        self.file.set_times(times.set_modified(modified))?;
        let mut mode = original.mode() & 0o777;
        if fchown(&self.file, None, Some(original.gid())).is_err() {
            // Another group gets no more than everybody had.
            mode &= !0o070 | (mode << 3);
        }
        let _ = self.file.set_permissions(Permissions::from_mode(mode));
        let _ = fchown(&self.file, Some(original.uid()), None);
        Ok(())
    }

    /// Waits until the content is on the disk.
    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    pub fn publish(self, target: &Path, replace: bool) -> io::Result<()> {
        let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |to: &Path| {
            Ok(rustix::fs::linkat(
                CWD,
                &source,
                CWD,
                to,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        let name = match self.name {
            Some(name) => name,
            None if replace => tempfile::Builder::new()
                .make_in(&self.folder, link)?
                .into_temp_path(),
            None => return link(target),
        };
        if replace {
            Ok(name.persist(target)?)
        } else {
            Ok(name.persist_noclobber(target)?)
        }
    }
}

impl AsFd for Draft {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
