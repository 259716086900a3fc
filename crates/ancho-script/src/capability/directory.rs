//! Operations on one entry of a directory. Privileges have been checked by the time that they run.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use ancho_policy::Rights;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::descriptor::{ASIDE, is_same};
use super::{Capability, Descriptor, Object, PrivilegeSet, with_room};
use crate::fault::Result;
use crate::value::Text;

/// A name in a directory, and the privilege under which it is used.
pub struct Entry {
    directory: Capability,
    handle: Arc<File>,
    name: Text,
    right: Rights,
}

impl Object {
    /// The file or directory that an `O_PATH` descriptor is open on.
    pub fn opened(descriptor: OwnedFd) -> Result<Object> {
        match FileType::from_raw_mode(fs::fstat(&descriptor)?.st_mode) {
            FileType::Symlink => Err(Errno::LOOP.into()),
            FileType::Directory => Ok(Object::Directory(Descriptor::new(descriptor))),
            _ => Ok(Object::File(Descriptor::new(descriptor))),
        }
    }
}

impl Entry {
    /// `name` must be a single component, and neither `.` nor `..`.
    pub fn new(directory: Capability, name: Text, right: Rights) -> Result<Entry> {
        let handle = directory.descriptor()?.file()?;
        Ok(Entry {
            directory,
            handle,
            name,
            right,
        })
    }

    fn open_with(&self, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        with_room(|| fs::openat(&*self.handle, &*self.name, flags, Mode::from(0o666)))
    }

    fn derive(&self, object: Object) -> Capability {
        self.directory
            .derive(object, |set| PrivilegeSet::derive(set, self.right))
    }

    pub fn open(&self) -> Result<Capability> {
        Ok(self.derive(Object::opened(self.open_with(OFlags::PATH)?)?))
    }

    pub fn create_file(&self) -> Result<Capability> {
        // Not for writing: a file that is open for writing cannot be executed.
        let created = self.open_with(OFlags::RDONLY | OFlags::CREATE | OFlags::EXCL)?;
        Ok(self.derive(Object::File(Descriptor::new(created))))
    }

    pub fn create_directory(&self) -> Result<Capability> {
        fs::mkdirat(&*self.handle, &*self.name, Mode::from(0o777))?;
        let created = self.open_with(OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(self.derive(Object::Directory(Descriptor::new(created))))
    }

    pub fn link(&self, file: &Descriptor) -> Result<()> {
        file.by_name(|link| {
            Ok(fs::linkat(
                fs::CWD,
                link,
                &*self.handle,
                &*self.name,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        })
    }

    pub fn make_symlink(&self, text: &[u8]) -> Result<()> {
        Ok(fs::symlinkat(text, &*self.handle, &*self.name)?)
    }

    pub fn read_symlink(&self) -> Result<Vec<u8>> {
        Ok(fs::readlinkat(&*self.handle, &*self.name, Vec::new())?.into_bytes())
    }

    pub fn unlink_file(&self, file: &Descriptor) -> Result<()> {
        self.while_it_is(file, |name| {
            fs::unlinkat(&*self.handle, name, AtFlags::empty())
        })
    }

    pub fn unlink_directory(&self, directory: &Descriptor) -> Result<()> {
        // Only an empty directory can go, so losing the race loses nothing.
        self.confirm(&self.name, &fs::fstat(&*directory.file()?)?)?;
        Ok(fs::unlinkat(
            &*self.handle,
            &*self.name,
            AtFlags::REMOVEDIR,
        )?)
    }

    pub fn unlink_symlink(&self) -> Result<()> {
        let link = self.open_with(OFlags::PATH)?;
        if !FileType::from_raw_mode(fs::fstat(&link)?.st_mode).is_symlink() {
            return Err(Errno::INVAL.into());
        }
        self.unlink_file(&Descriptor::new(link))
    }

    pub fn rename(&self, object: &Descriptor, to: &Entry) -> Result<()> {
        self.while_it_is(object, |name| {
            fs::renameat(&*self.handle, name, &*to.handle, &*to.name)
        })
    }

    fn confirm(&self, name: &[u8], object: &fs::Stat) -> rustix::io::Result<()> {
        let found = fs::statat(&*self.handle, name, AtFlags::SYMLINK_NOFOLLOW)?;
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
    fn while_it_is(
        &self,
        object: &Descriptor,
        act: impl FnOnce(&[u8]) -> rustix::io::Result<()>,
    ) -> Result<()> {
        let object = fs::fstat(&*object.file()?)?;
        self.confirm(&self.name, &object)?;
        let aside = [ASIDE.as_bytes(), &self.name].concat();
        let shift = |from: &[u8], to: &[u8]| {
            fs::renameat_with(
                &*self.handle,
                from,
                &*self.handle,
                to,
                RenameFlags::NOREPLACE,
            )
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
