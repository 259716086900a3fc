//! The one set of rights that flags, contracts and capabilities are all expressed in.

use std::fmt;

bitflags::bitflags! {
    /// What may be done to one object. The names are SHILL's privileges.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Rights: u64 {
        /// Read a file's content.
        const READ = 1 << 0;
        /// Overwrite or truncate a file. A sandbox needs [`Rights::APPEND`] as well.
        const WRITE = 1 << 1;
        /// Add to the end of a file.
        const APPEND = 1 << 2;
        /// Read size, mode, owner and times.
        const STAT = 1 << 3;
        /// Learn the object's path.
        const PATH = 1 << 4;
        /// Close the capability.
        const CLOSE = 1 << 5;
        /// Execute a file.
        const EXEC = 1 << 6;
        /// Give the object another name.
        const LINK = 1 << 7;
        /// Remove one of the object's names.
        const UNLINK = 1 << 8;
        /// Move the object.
        const RENAME = 1 << 9;
        /// Change the mode.
        const CHMOD = 1 << 10;
        /// Change the owner or group.
        const CHOWN = 1 << 11;
        /// Change the times.
        const CHTIMES = 1 << 12;
        /// Change the inode flags, as `chattr` does.
        const CHFLAGS = 1 << 13;
        /// Read and list extended attributes.
        const READ_EXTATTR = 1 << 14;
        /// Set and remove extended attributes.
        const WRITE_EXTATTR = 1 << 15;
        /// Reach a directory's entries.
        const LOOKUP = 1 << 16;
        /// List a directory.
        const CONTENTS = 1 << 17;
        /// Create a file, FIFO or socket in a directory.
        const CREATE_FILE = 1 << 18;
        /// Create a directory in a directory.
        const CREATE_DIR = 1 << 19;
        /// Link an existing object into a directory.
        const ADD_LINK = 1 << 20;
        /// Create a symbolic link in a directory.
        const ADD_SYMLINK = 1 << 21;
        /// Read and follow a directory's symbolic links.
        const READ_SYMLINK = 1 << 22;
        /// Remove a file from a directory.
        const UNLINK_FILE = 1 << 23;
        /// Remove a directory from a directory.
        const UNLINK_DIR = 1 << 24;
        /// Remove a symbolic link from a directory.
        const UNLINK_SYMLINK = 1 << 25;
        /// Move an entry out of a directory.
        const RENAME_FROM = 1 << 26;
        /// Move an entry into a directory.
        const RENAME_TO = 1 << 27;
        /// Make a directory the working directory.
        const CHDIR = 1 << 28;
        /// Make a directory the root. No sandbox holds the Linux capability that this takes.
        const CHROOT = 1 << 29;
        /// Give a socket an address.
        const BIND = 1 << 30;
        /// Connect a socket.
        const CONNECT = 1 << 31;
        /// Listen on a socket.
        const LISTEN = 1 << 32;
        /// Accept a connection.
        const ACCEPT = 1 << 33;
        /// Send on a socket.
        const SEND = 1 << 34;
        /// Receive on a socket.
        const RECV = 1 << 35;
        /// Wait for a socket to become ready.
        const POLL = 1 << 36;
    }
}

impl Rights {
    /// The rights that apply to a file.
    pub const FILE: Rights = Rights::span(Rights::READ, Rights::WRITE_EXTATTR);
    /// The rights that apply to a directory, which holds a file's rights to pass them on.
    pub const DIRECTORY: Rights = Rights::span(Rights::READ, Rights::CHROOT);
    /// The rights that apply to a socket.
    pub const SOCKET: Rights = Rights::span(Rights::BIND, Rights::POLL);
    /// The rights that apply to the end of a pipe.
    pub const PIPE_END: Rights = Rights::span(Rights::READ, Rights::STAT).union(Rights::CLOSE);
    /// Finding an object and seeing its metadata, without opening it.
    pub const LOOK: Rights = Rights::STAT
        .union(Rights::PATH)
        .union(Rights::CLOSE)
        .union(Rights::LOOKUP)
        .union(Rights::READ_SYMLINK)
        .union(Rights::CHDIR);
    /// What `--read` gives.
    pub const READ_ONLY: Rights = Rights::LOOK
        .union(Rights::READ)
        .union(Rights::EXEC)
        .union(Rights::READ_EXTATTR)
        .union(Rights::CONTENTS);
    /// What `--write` gives.
    pub const READ_WRITE: Rights = Rights::DIRECTORY.difference(Rights::CHROOT);
    /// What `--append` gives.
    pub const APPEND_ONLY: Rights = Rights::APPEND
        .union(Rights::STAT)
        .union(Rights::PATH)
        .union(Rights::CLOSE);
    /// What a sandbox needs to write anywhere in a file.
    pub const OVERWRITE: Rights = Rights::WRITE.union(Rights::APPEND);

    const fn span(first: Rights, last: Rights) -> Rights {
        Rights::from_bits_retain((last.bits() << 1) - first.bits())
    }

    /// The right that a privilege such as `create-file` (or `create_file`) names, without its `+`.
    pub fn from_privilege(name: &str) -> Option<Rights> {
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return None;
        }
        Rights::from_name(&name.to_ascii_uppercase().replace('-', "_"))
    }

    /// The privilege name of each right in the set, without its `+`.
    pub fn privileges(self) -> impl Iterator<Item = String> {
        self.iter_names()
            .map(|(name, _)| name.to_ascii_lowercase().replace('_', "-"))
    }
}

/// Prints as `+read,+stat`.
impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.privileges().map(|name| format!("+{name}")).collect();
        f.write_str(&names.join(","))
    }
}
