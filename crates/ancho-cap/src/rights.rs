//! The rights of FreeBSD's `rights(4)`.

use std::fmt;

#[cfg(feature = "policy")]
use ancho_policy::Rights as Privileges;

bitflags::bitflags! {
    /// What may be done through one descriptor.
    ///
    /// The halves are the two words of C's `cap_rights_t`. The first holds nearly every right that
    /// means something on Linux, so that the paper's masks, which are one word, can name them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Rights: u128 {
        /// Allows `read`, `recv` and listing a directory.
        const READ = 1 << 0;
        /// Allows `write` and `send`.
        const WRITE = 1 << 1;
        /// Allows asking for the offset.
        const SEEK_TELL = 1 << 2;
        /// Allows moving the offset.
        const SEEK = (1 << 3) | Self::SEEK_TELL.bits();
        /// Allows `mmap`, with one of the rights below.
        const MMAP = 1 << 4;
        /// Allows mapping for execution.
        const MMAP_X = (1 << 5) | Self::MMAP.bits() | Self::SEEK.bits();
        /// Allows `O_CREAT`, and `mknodat` of a regular file, beneath a directory.
        const CREATE = 1 << 6;
        /// Allows `fexecve`.
        const FEXECVE = 1 << 7;
        /// Allows `fsync` and `O_SYNC`.
        const FSYNC = 1 << 8;
        /// Allows `ftruncate` and `O_TRUNC`.
        const FTRUNCATE = 1 << 9;
        /// Allows looking names up beneath a directory.
        const LOOKUP = 1 << 10;
        /// Allows `fchdir`.
        const FCHDIR = 1 << 11;
        /// Allows the ioctls of `chattr`.
        const FCHFLAGS = 1 << 12;
        /// Allows `fchmod`.
        const FCHMOD = 1 << 13;
        /// Allows `fchown`.
        const FCHOWN = 1 << 14;
        /// Allows `fcntl`, as far as [`Fcntls`] allows.
        const FCNTL = 1 << 15;
        /// Allows `flock`, record locks and leases.
        const FLOCK = 1 << 16;
        /// Allows SCTP's peel-off.
        const PEELOFF = 1 << 17;
        /// Allows `fstat`.
        const FSTAT = 1 << 18;
        /// Allows `fstatfs`.
        const FSTATFS = 1 << 19;
        /// Allows `futimens`.
        const FUTIMES = 1 << 20;
        /// Allows `linkat` from a directory.
        const LINKAT_SOURCE = (1 << 21) | Self::LOOKUP.bits();
        /// Allows `linkat` into a directory.
        const LINKAT_TARGET = (1 << 22) | Self::LOOKUP.bits();
        /// Allows `mkdirat`.
        const MKDIRAT = (1 << 23) | Self::LOOKUP.bits();
        /// Allows `mkfifoat`.
        const MKFIFOAT = (1 << 24) | Self::LOOKUP.bits();
        /// Allows `mknodat` of a socket or a device.
        const MKNODAT = (1 << 25) | Self::LOOKUP.bits();
        /// Allows `renameat` from a directory.
        const RENAMEAT_SOURCE = (1 << 26) | Self::LOOKUP.bits();
        /// Allows `renameat` into a directory.
        const RENAMEAT_TARGET = (1 << 27) | Self::LOOKUP.bits();
        /// Allows `symlinkat`.
        const SYMLINKAT = (1 << 28) | Self::LOOKUP.bits();
        /// Allows `unlinkat`, and replacing by `renameat`.
        const UNLINKAT = (1 << 29) | Self::LOOKUP.bits();
        /// Allows `accept`.
        const ACCEPT = 1 << 30;
        /// Allows `bind`.
        const BIND = 1 << 31;
        /// Allows `connect`, and sending to an address.
        const CONNECT = 1 << 32;
        /// Allows `getpeername`.
        const GETPEERNAME = 1 << 33;
        /// Allows `getsockname`.
        const GETSOCKNAME = 1 << 34;
        /// Allows `getsockopt`.
        const GETSOCKOPT = 1 << 35;
        /// Allows `listen`.
        const LISTEN = 1 << 36;
        /// Allows `setsockopt`.
        const SETSOCKOPT = 1 << 37;
        /// Allows `shutdown`.
        const SHUTDOWN = 1 << 38;
        /// Names an operation that Linux does not have.
        const BINDAT = (1 << 39) | Self::LOOKUP.bits();
        /// Names an operation that Linux does not have.
        const CONNECTAT = (1 << 40) | Self::LOOKUP.bits();
        /// Allows `poll`, `select`, and being added to an epoll set.
        const EVENT = 1 << 41;
        /// Allows `epoll_wait`.
        const KQUEUE_EVENT = 1 << 42;
        /// Allows `epoll_ctl`.
        const KQUEUE_CHANGE = 1 << 43;
        /// Allows `ioctl`, as far as the descriptor's list allows.
        const IOCTL = 1 << 44;
        /// Allows `pdgetpid`.
        const PDGETPID = 1 << 45;
        /// Allows `pdwait4`.
        const PDWAIT = 1 << 46;
        /// Allows `pdkill`.
        const PDKILL = 1 << 47;
        /// Allows `fremovexattr`.
        const EXTATTR_DELETE = 1 << 48;
        /// Allows `fgetxattr`.
        const EXTATTR_GET = 1 << 49;
        /// Allows `flistxattr`.
        const EXTATTR_LIST = 1 << 50;
        /// Allows `fsetxattr`.
        const EXTATTR_SET = 1 << 51;
        /// Allows removing a `system.` attribute.
        const ACL_DELETE = 1 << 52;
        /// Allows reading a `system.` attribute.
        const ACL_GET = 1 << 53;
        /// Allows setting a `system.` attribute.
        const ACL_SET = 1 << 54;
        /// Allows `inotify_add_watch`.
        const INOTIFY_ADD = 1 << 55;
        /// Allows `inotify_rm_watch`.
        const INOTIFY_RM = 1 << 56;
        /// Allows reading a `security.` attribute.
        const MAC_GET = 1 << 64;
        /// Allows setting or removing a `security.` attribute.
        const MAC_SET = 1 << 65;
        /// Names an operation that Linux does not have.
        const ACL_CHECK = 1 << 66;
        /// Names an operation that Linux does not have.
        const FCHROOT = 1 << 67;
        /// Names an operation that Linux does not have.
        const FSCK = 1 << 68;
        /// Names an operation that Linux does not have.
        const FPATHCONF = 1 << 69;
        /// Names an operation that Linux does not have.
        const SEM_GETVALUE = 1 << 70;
        /// Names an operation that Linux does not have.
        const SEM_POST = 1 << 71;
        /// Names an operation that Linux does not have.
        const SEM_WAIT = 1 << 72;
        /// Names an operation that Linux does not have.
        const TTYHOOK = 1 << 73;
    }
}

bitflags::bitflags! {
    /// The `fcntl` commands that [`Rights::FCNTL`] can be narrowed to.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Fcntls: u32 {
        /// `F_GETFL`.
        const GETFL = 1 << 3;
        /// `F_SETFL`.
        const SETFL = 1 << 4;
        /// `F_GETOWN`.
        const GETOWN = 1 << 5;
        /// `F_SETOWN`.
        const SETOWN = 1 << 6;
    }
}

impl Rights {
    /// `READ`, `SEEK`.
    pub const PREAD: Rights = Rights::READ.union(Rights::SEEK);
    /// `WRITE`, `SEEK`.
    pub const PWRITE: Rights = Rights::WRITE.union(Rights::SEEK);
    /// `MMAP`, `SEEK`, `READ`.
    pub const MMAP_R: Rights = Rights::MMAP.union(Rights::SEEK).union(Rights::READ);
    /// `MMAP`, `SEEK`, `WRITE`.
    pub const MMAP_W: Rights = Rights::MMAP.union(Rights::SEEK).union(Rights::WRITE);
    /// `MMAP_R`, `MMAP_W`.
    pub const MMAP_RW: Rights = Rights::MMAP_R.union(Rights::MMAP_W);
    /// `MMAP_R`, `MMAP_X`.
    pub const MMAP_RX: Rights = Rights::MMAP_R.union(Rights::MMAP_X);
    /// `MMAP_W`, `MMAP_X`.
    pub const MMAP_WX: Rights = Rights::MMAP_W.union(Rights::MMAP_X);
    /// `MMAP_RW`, `MMAP_X`.
    pub const MMAP_RWX: Rights = Rights::MMAP_RW.union(Rights::MMAP_X);
    /// `READ`.
    pub const RECV: Rights = Rights::READ;
    /// `WRITE`.
    pub const SEND: Rights = Rights::WRITE;
    /// `FCHFLAGS`, `LOOKUP`.
    pub const CHFLAGSAT: Rights = Rights::FCHFLAGS.union(Rights::LOOKUP);
    /// `FCHMOD`, `LOOKUP`.
    pub const FCHMODAT: Rights = Rights::FCHMOD.union(Rights::LOOKUP);
    /// `FCHOWN`, `LOOKUP`.
    pub const FCHOWNAT: Rights = Rights::FCHOWN.union(Rights::LOOKUP);
    /// `FSTAT`, `LOOKUP`.
    pub const FSTATAT: Rights = Rights::FSTAT.union(Rights::LOOKUP);
    /// `FUTIMES`, `LOOKUP`.
    pub const FUTIMESAT: Rights = Rights::FUTIMES.union(Rights::LOOKUP);
    /// `KQUEUE_EVENT`, `KQUEUE_CHANGE`.
    pub const KQUEUE: Rights = Rights::KQUEUE_EVENT.union(Rights::KQUEUE_CHANGE);
    /// What a client does with a socket.
    pub const SOCK_CLIENT: Rights = Rights::CONNECT
        .union(Rights::GETPEERNAME)
        .union(Rights::GETSOCKNAME)
        .union(Rights::GETSOCKOPT)
        .union(Rights::PEELOFF)
        .union(Rights::READ)
        .union(Rights::WRITE)
        .union(Rights::SETSOCKOPT)
        .union(Rights::SHUTDOWN);
    /// What a server does with a socket.
    pub const SOCK_SERVER: Rights = Rights::ACCEPT
        .union(Rights::BIND)
        .union(Rights::GETPEERNAME)
        .union(Rights::GETSOCKNAME)
        .union(Rights::GETSOCKOPT)
        .union(Rights::LISTEN)
        .union(Rights::PEELOFF)
        .union(Rights::READ)
        .union(Rights::WRITE)
        .union(Rights::SETSOCKOPT)
        .union(Rights::SHUTDOWN);

    /// The set with these two words, unless one has a bit that is no right.
    pub fn from_words([low, high]: [u64; 2]) -> Option<Rights> {
        Rights::from_bits(u128::from(high) << 64 | u128::from(low))
    }

    /// The set as two words.
    pub fn words(self) -> [u64; 2] {
        [self.bits() as u64, (self.bits() >> 64) as u64]
    }
}

/// The rights that each set of privileges amounts to on an open descriptor.
#[cfg(feature = "policy")]
const CORRESPONDING: &[(Privileges, Rights)] = &[
    (Privileges::READ, Rights::MMAP_R.union(Rights::EVENT)),
    // Appending is a property of the open file, which a right cannot impose.
    (
        Privileges::OVERWRITE,
        Rights::MMAP_W
            .union(Rights::FTRUNCATE)
            .union(Rights::FSYNC)
            .union(Rights::EVENT),
    ),
    (Privileges::STAT, Rights::FSTAT),
    (Privileges::EXEC, Rights::FEXECVE.union(Rights::MMAP_X)),
    (Privileges::CHMOD, Rights::FCHMOD),
    (Privileges::CHOWN, Rights::FCHOWN),
    (Privileges::CHTIMES, Rights::FUTIMES),
    (Privileges::CHFLAGS, Rights::FCHFLAGS),
    (
        Privileges::READ_EXTATTR,
        Rights::EXTATTR_GET.union(Rights::EXTATTR_LIST),
    ),
    (
        Privileges::WRITE_EXTATTR,
        Rights::EXTATTR_SET.union(Rights::EXTATTR_DELETE),
    ),
    (Privileges::LOOKUP, Rights::LOOKUP),
    (
        Privileges::CREATE_FILE,
        Rights::CREATE.union(Rights::MKFIFOAT),
    ),
    (Privileges::CREATE_DIR, Rights::MKDIRAT),
    (Privileges::LINK, Rights::LINKAT_SOURCE),
    (Privileges::ADD_LINK, Rights::LINKAT_TARGET),
    (Privileges::ADD_SYMLINK, Rights::SYMLINKAT),
    (
        Privileges::UNLINK_FILE
            .union(Privileges::UNLINK_DIR)
            .union(Privileges::UNLINK_SYMLINK),
        Rights::UNLINKAT,
    ),
    (Privileges::RENAME_FROM, Rights::RENAMEAT_SOURCE),
    (Privileges::RENAME_TO, Rights::RENAMEAT_TARGET),
    (Privileges::CHDIR, Rights::FCHDIR),
    (Privileges::BIND, Rights::BIND),
    (Privileges::CONNECT, Rights::CONNECT),
    (Privileges::LISTEN, Rights::LISTEN),
    (Privileges::ACCEPT, Rights::ACCEPT),
    (Privileges::SEND, Rights::SEND),
    (Privileges::RECV, Rights::RECV),
    (Privileges::POLL, Rights::EVENT),
];

/// The rights that correspond to the privileges of a policy or a contract. It needs the
/// feature `policy`.
#[cfg(feature = "policy")]
impl From<Privileges> for Rights {
    fn from(privileges: Privileges) -> Rights {
        let held = CORRESPONDING
            .iter()
            .filter(|(needed, _)| privileges.contains(*needed));
        held.map(|(_, rights)| *rights).collect()
    }
}

/// Prints as `read,fstat`, or as `all` or `none`.
impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_all() || self.is_empty() {
            return f.write_str(if self.is_all() { "all" } else { "none" });
        }
        let names: Vec<&str> = self.iter_names().map(|(name, _)| name).collect();
        f.write_str(&names.join(",").to_ascii_lowercase())
    }
}

impl serde::Serialize for Rights {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.bits().serialize(serializer)
    }
}

impl<'a> serde::Deserialize<'a> for Rights {
    fn deserialize<D: serde::Deserializer<'a>>(deserializer: D) -> Result<Rights, D::Error> {
        u128::deserialize(deserializer).map(Rights::from_bits_truncate)
    }
}
