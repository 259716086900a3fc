//! Operations on one entry of a directory. Privileges have been checked by the time that they run.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};

use super::descriptor::{ASIDE, is_same, proc_link};
use super::{Descriptor, Object, new_descriptor};
use crate::fault::Result;

/// A name in a directory. The name is a single component, and neither `.` nor `..`.
pub struct Entry {
    pub directory: Arc<File>,
    pub name: Arc<[u8]>,
}

impl Entry {
    fn open_with(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        self.refuse_store()?;
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        new_descriptor(|| fs::openat(&self.directory, &*self.name, flags, mode))
    }

    pub fn open(&self) -> Result<Object> {
        Object::opened(self.open_with(OFlags::PATH, Mode::empty())?)
    }

    pub fn create_file(&self, mode: Mode) -> Result<Object> {
        // Not for writing: a file that is open for writing cannot be executed.
        let created = self.open_with(OFlags::RDONLY | OFlags::CREATE | OFlags::EXCL, mode)?;
        Ok(Object::File(Descriptor::new(created)))
    }

    pub fn create_directory(&self, mode: Mode) -> Result<Object> {
        self.refuse_store()?;
        fs::mkdirat(&self.directory, &*self.name, mode)?;
        let created = self.open_with(OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        Ok(Object::Directory(Descriptor::new(created)))
    }

    pub fn link(&self, file: &Descriptor) -> Result<()> {
        self.refuse_store()?;
        let (to, follow) = (&self.directory, AtFlags::SYMLINK_FOLLOW);
        file.by_name(|link| Ok(fs::linkat(fs::CWD, link, to, &*self.name, follow)?))
    }

    /// Binds a Unix socket here, and gives the file that this makes.
    pub fn bind(&self, socket: &File) -> Result<Object> {
        self.refuse_store()?;
        let path = [proc_link(&self.directory).as_bytes(), b"/", &self.name].concat();
        net::bind(socket, &SocketAddrUnix::new(path)?)?;
        let made = self.open()?;
        // Whoever can rename here could have put another file under the name meanwhile.
        if !FileType::from_raw_mode(fs::fstat(&*made.descriptor()?.file()?)?.st_mode).is_socket() {
            return Err(Errno::STALE.into());
        }
        Ok(made)
    }

    pub fn make_symlink(&self, text: &[u8]) -> Result<()> {
        self.refuse_way_to_store()?;
        Ok(fs::symlinkat(text, &self.directory, &*self.name)?)
    }

    pub fn read_symlink(&self) -> Result<Vec<u8>> {
        Ok(fs::readlinkat(&self.directory, &*self.name, Vec::new())?.into_bytes())
    }

    pub fn unlink_file(&self, file: &Descriptor) -> Result<()> {
        self.if_unchanged(file, |name| {
            fs::unlinkat(&self.directory, name, AtFlags::empty())
        })
    }

    pub fn unlink_directory(&self, directory: &Descriptor) -> Result<()> {
        // Only an empty directory can go, so losing the race loses nothing.
        self.confirm(&self.name, &fs::fstat(&*directory.file()?)?)?;
        Ok(fs::unlinkat(
            &self.directory,
            &*self.name,
            AtFlags::REMOVEDIR,
        )?)
    }

    pub fn unlink_symlink(&self) -> Result<()> {
        self.refuse_way_to_store()?;
        let link = self.open_with(OFlags::PATH, Mode::empty())?;
        if !FileType::from_raw_mode(fs::fstat(&link)?.st_mode).is_symlink() {
            return Err(Errno::INVAL.into());
        }
        self.unlink_file(&Descriptor::new(link))
    }

    pub fn rename(&self, object: &Descriptor, to: &Entry) -> Result<()> {
        self.refuse_way_to_store()?;
        to.refuse_way_to_store()?;
        self.if_unchanged(object, |name| {
            fs::renameat(&self.directory, name, &to.directory, &*to.name)
        })
    }

    fn confirm(&self, name: &[u8], object: &fs::Stat) -> rustix::io::Result<()> {
        let found = fs::statat(&self.directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if is_same(&found, object) {
            Ok(())
        } else {
            Err(Errno::STALE)
        }
    }

    /// Runs `act` on the entry's name, if the entry still is `object`.
    ///
    /// Linux cannot compare and remove in one step. So the entry first moves to a name that nobody
    /// else uses, is compared there, and moves back if it turns out to be another object.
    fn if_unchanged(
        &self,
        object: &Descriptor,
        act: impl FnOnce(&[u8]) -> rustix::io::Result<()>,
    ) -> Result<()> {
        let object = fs::fstat(&*object.file()?)?;
        self.confirm(&self.name, &object)?;
        let aside = [ASIDE.as_bytes(), &self.name].concat();
        let here = &self.directory;
        let shift = |from: &[u8], to: &[u8]| {
            fs::renameat_with(here, from, here, to, RenameFlags::NOREPLACE)
        };
        match shift(&self.name, &aside) {
            // There is no room for the new name, or the file system lacks the flag.
            Err(Errno::NOSPC | Errno::DQUOT | Errno::NAMETOOLONG | Errno::INVAL) => {
                return Ok(act(&self.name)?);
            }
            shifted => shifted?,
        }
        let outcome = self.confirm(&aside, &object).and_then(|()| act(&aside));
        // Nothing is left to move after a success, unless a rename met another link to the same file.
        _ = shift(&aside, &self.name);
        Ok(outcome?)
    }
}
