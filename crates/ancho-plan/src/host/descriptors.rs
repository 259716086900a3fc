//! What is known of a descriptor that the program starts with.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::net::AddressFamily;

/// The major number of `/dev/tty` and `/dev/ptmx`, which give another terminal at each open.
const TTYAUX_MAJOR: u32 = 5;

/// One descriptor of the program's.
#[derive(Clone, Debug)]
pub struct Descriptor {
    /// The type of its file.
    pub kind: FileType,
    /// What the program may do with it.
    pub rights: Rights,
    /// The path of a device, if that still leads to it.
    pub device: Option<PathBuf>,
    /// Whether it is a pipe or a memfd, to which no Landlock rule applies.
    pub is_anonymous: bool,
    /// Whether it is a Unix socket.
    pub is_unix_socket: bool,
    /// Whether it is a terminal.
    pub is_terminal: bool,
    /// Whether the user owns its file, and so could change the mode.
    pub is_owned: bool,
    /// Whether opening `device` gives the same device again.
    pub can_be_reopened: bool,
}

/// What a file that is open with `flags` can be used for.
pub fn opened_for(kind: FileType, flags: OFlags) -> Rights {
    match flags & (OFlags::ACCMODE | OFlags::PATH) {
        OFlags::RDONLY if kind.is_dir() => Rights::CONTENTS,
        OFlags::RDONLY => Rights::READ,
        OFlags::WRONLY => Rights::OVERWRITE,
        OFlags::RDWR => Rights::READ | Rights::OVERWRITE,
        _ => Rights::empty(),
    }
}

impl Descriptor {
    /// Looks at `fd`, which gets `rights` or else those that it was opened for. `EPERM` means that
    /// it is a file that is open for more than `rights`.
    pub fn of(fd: BorrowedFd<'_>, rights: Option<Rights>) -> Result<Descriptor, Errno> {
        let (stat, flags) = (rustix::fs::fstat(fd)?, rustix::fs::fcntl_getfl(fd)?);
        let kind = FileType::from_raw_mode(stat.st_mode);
        let opened = opened_for(kind, flags);
        let not_opened = (Rights::READ | Rights::OVERWRITE) - opened;
        let rights = (rights.unwrap_or(opened) - not_opened) | Rights::STAT;
        // Nothing can take from a descriptor what it was opened for, unless it appends.
        let appends = flags.contains(OFlags::APPEND) && opened == Rights::OVERWRITE;
        if kind.is_file() && !rights.contains(if appends { Rights::APPEND } else { opened }) {
            return Err(Errno::PERM);
        }

        let name = std::fs::read_link(format!("/proc/thread-self/fd/{}", fd.as_raw_fd())).ok();
        let has_no_path = name.as_ref().is_none_or(|name| {
            name.is_relative() || name.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
        });
        let leads_here = |name: &PathBuf| {
            let found = rustix::fs::lstat(name);
            found.is_ok_and(|it| (it.st_dev, it.st_ino) == (stat.st_dev, stat.st_ino))
        };
        let device = name.filter(|name| kind.is_char_device() && leads_here(name));
        let is_terminal = kind.is_char_device() && rustix::termios::isatty(fd);
        // A terminal may be in exclusive mode. Opening any other device could have an effect.
        let opens = |name: &PathBuf| {
            let quietly = OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            rustix::fs::open(name, flags & OFlags::ACCMODE | quietly, Mode::empty()).is_ok()
        };
        Ok(Descriptor {
            kind,
            rights,
            can_be_reopened: !opened.is_empty()
                && rustix::fs::major(stat.st_rdev) != TTYAUX_MAJOR
                && device.as_ref().is_some_and(|it| !is_terminal || opens(it)),
            device,
            is_anonymous: (kind.is_fifo() || kind.is_file()) && has_no_path,
            is_unix_socket: kind.is_socket()
                && rustix::net::sockopt::socket_domain(fd) == Ok(AddressFamily::UNIX),
            is_terminal,
            is_owned: stat.st_uid == rustix::process::geteuid().as_raw(),
        })
    }

    /// Whether it is a file that may only be appended to.
    pub fn only_appends(&self) -> bool {
        self.kind.is_file() && self.rights & Rights::OVERWRITE == Rights::APPEND
    }

    /// Its path, if it is a terminal that is open for reading and writing.
    pub fn terminal(&self) -> Option<&Path> {
        let is_both_ways = self.rights.contains(Rights::READ | Rights::OVERWRITE);
        (self.device.as_deref()).filter(|_| self.is_terminal && is_both_ways)
    }
}
