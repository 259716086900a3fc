//! The descriptors that a program starts with, and what they would let it do besides.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;

use ancho_agent::{Identity, Inherited, Traps};
use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{FileType, OFlags};
use rustix::net::AddressFamily;
use rustix::stdio::{stderr, stdin, stdout};

use crate::relay::Relay;
use crate::{Command, Error};

#[derive(Debug)]
struct Descriptor {
    fd: OwnedFd,
    kind: FileType,
    identity: Identity,
    rights: Rights,
}

/// The program's descriptors, by the number that it will know each by.
#[derive(Debug)]
pub(crate) struct Descriptors(BTreeMap<RawFd, Descriptor>);

/// The descriptors of one launch.
#[derive(Default)]
pub(crate) struct Handed {
    pub(crate) descriptors: Vec<(RawFd, OwnedFd)>,
    pub(crate) inherited: Vec<Inherited>,
    pub(crate) relays: Vec<Relay>,
}

/// What a file that is open with `flags` can be used for.
pub(crate) fn opened_for(kind: FileType, flags: OFlags) -> Rights {
    match flags & (OFlags::ACCMODE | OFlags::PATH) {
        OFlags::RDONLY if kind.is_dir() => Rights::CONTENTS,
        OFlags::RDONLY => Rights::READ,
        OFlags::WRONLY => Rights::OVERWRITE,
        OFlags::RDWR => Rights::READ | Rights::OVERWRITE,
        _ => Rights::empty(),
    }
}

impl Descriptor {
    fn new(fd: OwnedFd, rights: Option<Rights>) -> Result<Descriptor, Errno> {
        let (stat, flags) = (rustix::fs::fstat(&fd)?, rustix::fs::fcntl_getfl(&fd)?);
        let kind = FileType::from_raw_mode(stat.st_mode);
        let opened = opened_for(kind, flags);
        let rights = rights.map_or(opened, |rights| {
            rights - (Rights::READ | Rights::OVERWRITE).difference(opened)
        }) | Rights::STAT;
        // Nothing can take from a descriptor what it was opened for, unless it appends.
        let appends = flags.contains(OFlags::APPEND) && opened == Rights::OVERWRITE;
        if kind.is_file() && !rights.contains(if appends { Rights::APPEND } else { opened }) {
            return Err(Errno::PERM);
        }
        Ok(Descriptor {
            fd,
            kind,
            identity: Identity::from(&stat),
            rights,
        })
    }

    fn only_appends(&self) -> bool {
        self.kind.is_file() && self.rights & Rights::OVERWRITE == Rights::APPEND
    }

    fn needs(&self) -> Traps {
        let needs = match self.kind {
            // Its `..` leads out of any view.
            FileType::Directory => Traps::PATHS,
            // Its peer can send descriptors, of files on mounts that are not read-only.
            FileType::Socket
                if rustix::net::sockopt::socket_domain(&self.fd) == Ok(AddressFamily::UNIX) =>
            {
                Traps::METADATA
            }
            // It could listen on a port of the kernel's choosing.
            FileType::Socket => Traps::SOCKETS,
            FileType::Fifo if self.is_anonymous() => Traps::empty(),
            // It is on a mount of the host's, which is not read-only.
            _ => Traps::METADATA,
        };
        // Landlock lets `/proc/self/fd` open a pipe or a memory file for writing.
        let could_be_written = !self.rights.contains(Rights::APPEND) && self.is_anonymous();
        let when = |condition, needs| if condition { needs } else { Traps::empty() };
        needs
            | when(
                could_be_written,
                Traps::REOPEN | when(self.kind.is_file(), Traps::OPEN_WRITE | Traps::CHANGE),
            )
            | when(
                self.kind.is_file() && self.is_anonymous(),
                Traps::IMAGE | when(!self.rights.contains(Rights::READ), Traps::OPEN),
            )
            | when(self.only_appends(), Traps::APPEND | Traps::OPEN_WRITE)
    }

    fn name(&self) -> Option<PathBuf> {
        use std::os::fd::AsRawFd;
        std::fs::read_link(format!("/proc/thread-self/fd/{}", self.fd.as_raw_fd())).ok()
    }

    fn is_anonymous(&self) -> bool {
        let has_no_path = |name: PathBuf| {
            name.is_relative() || name.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
        };
        matches!(self.kind, FileType::Fifo | FileType::RegularFile)
            && self.name().is_none_or(has_no_path)
    }
}

/// Whether a standard stream is open without `FD_CLOEXEC`, which marks one that was closed at start.
fn survives_exec(number: RawFd) -> bool {
    let stream = [stdin(), stdout(), stderr()][number as usize];
    rustix::io::fcntl_getfd(stream).is_ok_and(|flags| flags.is_empty())
}

impl Descriptors {
    pub(crate) fn gather(command: &Command) -> Result<Descriptors, Error> {
        let mut all = BTreeMap::new();
        // Each is looked for before any is copied, since a copy could take a missing one's number.
        for &number in &command.policy.keep_fds {
            ancho_sys::file::duplicate_number(number).map_err(|errno| {
                Error::cannot(format_args!("keep descriptor {number}"), errno).with_help(format!(
                    "open it for ancho, as in: ancho run --keep-fd {number} ... {number}<FILE"
                ))
            })?;
        }
        // A nested sandbox has only the streams that its own ancho had.
        let streams = if command.nested.is_some() { 0..0 } else { 0..3 };
        let inherited = streams
            .filter(|number| survives_exec(*number))
            .chain(command.policy.keep_fds.iter().copied())
            .filter(|number| !command.descriptors.contains_key(number));
        let inherited =
            inherited.map(|number| (number, ancho_sys::file::duplicate_number(number), None));
        let given = command.descriptors.iter().map(|(number, (fd, rights))| {
            (*number, rustix::io::fcntl_dupfd_cloexec(fd, 3), *rights)
        });
        for (number, fd, rights) in inherited.chain(given) {
            match fd.and_then(|fd| Descriptor::new(fd, rights)) {
                Ok(descriptor) => drop(all.insert(number, descriptor)),
                Err(Errno::BADF) if number < 3 => {}
                Err(Errno::PERM) => return Err(Error::refused(format!(
                    "cannot limit descriptor {number}: it is open for more than its rights allow"
                ))
                .with_help("open the file with only those rights, and with O_APPEND to append")),
                Err(errno) => {
                    return Err(Error::cannot(
                        format_args!("pass descriptor {number}"),
                        errno,
                    ));
                }
            }
        }
        Ok(Descriptors(all))
    }

    pub(crate) fn needs(&self) -> Traps {
        self.0.values().map(Descriptor::needs).collect()
    }

    /// Each descriptor that is not a directory, with the rights on it.
    pub(crate) fn files(&self) -> impl Iterator<Item = (BorrowedFd<'_>, Rights)> {
        self.0
            .values()
            .filter(|descriptor| !descriptor.kind.is_dir())
            .map(|descriptor| (descriptor.fd.as_fd(), descriptor.rights))
    }

    pub(crate) fn numbered(&self) -> impl Iterator<Item = (RawFd, BorrowedFd<'_>)> {
        self.0
            .iter()
            .map(|(number, descriptor)| (*number, descriptor.fd.as_fd()))
    }

    /// Whether the program holds a named file that it may not write.
    pub(crate) fn has_unwritable_file(&self) -> bool {
        let is_file = |it: &&Descriptor| matches!(it.kind, FileType::RegularFile | FileType::Fifo);
        self.0
            .values()
            .filter(|it| is_file(it))
            .any(|file| !file.rights.contains(Rights::WRITE) && !file.is_anonymous())
    }

    /// The files that may only be appended to.
    pub(crate) fn appended(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0
            .values()
            .filter(|descriptor| descriptor.only_appends())
            .map(|descriptor| descriptor.fd.as_fd())
    }

    /// The path of a terminal that the program holds for reading and writing.
    pub(crate) fn terminal(&self) -> Option<PathBuf> {
        let devices = self
            .0
            .values()
            .filter(|descriptor| descriptor.kind == FileType::CharacterDevice);
        let mut terminals = devices.filter(|device| {
            device.rights.contains(Rights::READ | Rights::OVERWRITE)
                && rustix::termios::isatty(&device.fd)
        });
        terminals.find_map(|terminal| {
            terminal.name().filter(|name| {
                rustix::fs::lstat(name).is_ok_and(|stat| Identity::from(&stat) == terminal.identity)
            })
        })
    }

    /// Copies the descriptors for a launch.
    ///
    /// Landlock lets `/proc/self/fd` open a pipe for reading, which would take what others write
    /// to it. Unless the agent makes every open, the program is given `own_pipes` instead.
    pub(crate) fn hand_over(&self, own_pipes: bool) -> Result<Handed, Error> {
        self.try_hand_over(own_pipes)
            .map_err(|errno| Error::cannot("pass the program its descriptors", errno))
    }

    fn try_hand_over(&self, own_pipes: bool) -> Result<Handed, Errno> {
        let free = self.0.keys().next_back().map_or(0, |highest| highest + 1);
        let mut handed = Handed::default();
        let mut relayed: Vec<(Identity, OwnedFd)> = Vec::new();
        for (number, descriptor) in &self.0 {
            let Descriptor {
                identity, rights, ..
            } = *descriptor;
            let is_read = || {
                self.0
                    .values()
                    .any(|other| other.identity == identity && other.rights.contains(Rights::READ))
            };
            let is_relayed = own_pipes
                && descriptor.kind == FileType::Fifo
                && !is_read()
                && descriptor.is_anonymous();
            if is_relayed && !relayed.iter().any(|(known, _)| *known == identity) {
                let (relay, writer) = Relay::to(descriptor.fd.as_fd())?;
                handed.relays.push(relay);
                relayed.push((identity, writer));
            }
            let own = relayed.iter().find(|(known, _)| *known == identity);
            let fd = own.map_or(&descriptor.fd, |(_, writer)| writer);
            handed
                .descriptors
                .push((*number, rustix::io::fcntl_dupfd_cloexec(fd, free)?));
            handed.inherited.push(Inherited { identity, rights });
        }
        Ok(handed)
    }
}
