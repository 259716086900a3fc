//! Unix sockets. A sandbox reaches those that it bound and those that it was granted.
//!
//! The kernel knows the sandbox's sockets by other names than the sandbox does. A path is bound
//! through a descriptor of its directory. An abstract name is replaced by a private one, so that
//! no outsider who looks for a well-known name finds the sandbox there.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ancho_policy::{NetworkAccess, Rights, Target as Granted};
use ancho_sys::Errno;
use rustix::fs::{AtFlags, Mode, RenameFlags};
use rustix::net::SocketAddrUnix;

use super::address::{Address, LONGEST_NAME, Peer};
use super::calls::check_address;
use super::{BoundedMap, Network, Socket};
use crate::fs::{CheckedEntry, Entry, EntryKind, Files, Target, own_path};
use crate::{Audit, Identity, Result, Traps, lock};

/// Each file costs the agent a descriptor.
const MOST_FILES: usize = 512;

/// The Unix sockets that the sandbox has bound.
#[derive(Debug, Default)]
pub(super) struct Bound {
    /// Their files, held so that no other can take their identity.
    files: Vec<(Identity, OwnedFd)>,
    /// The address that each socket was asked to take.
    asked: BoundedMap<u64, Address>,
    /// From the kernel's name for a path, which a peer may be told, to the sandbox's.
    paths: BoundedMap<Vec<u8>, PathBuf>,
    secret: RandomState,
}

impl Bound {
    /// The kernel's name for the sandbox's abstract `name`, which may already be the kernel's.
    fn private(&self, name: &[u8]) -> Address {
        let prefix = format!("ancho/{:016x}/", self.secret.hash_one("prefix"));
        if name.starts_with(prefix.as_bytes()) {
            return Address::Abstract(name.to_vec());
        }
        Address::Abstract(format!("{prefix}{:016x}", self.secret.hash_one(name)).into())
    }

    fn add_file(&mut self, file: OwnedFd) -> Result<()> {
        let is_named = |fd: &OwnedFd| rustix::fs::fstat(fd).is_ok_and(|stat| stat.st_nlink > 0);
        self.files.retain(|(_, fd)| is_named(fd));
        self.files.truncate(MOST_FILES - 1);
        let identity = Identity::from(&rustix::fs::fstat(&file)?);
        self.files.insert(0, (identity, file));
        Ok(())
    }
}

impl Network {
    /// The address that the sandbox asked for, if it bound the Unix socket with this inode.
    pub(super) fn unix_address(&self, inode: u64) -> Option<Address> {
        lock(&self.bound).asked.get(&inode).cloned()
    }

    pub(super) fn bind_unix(&self, files: &Files, socket: &Socket, address: Address) -> Result<()> {
        let inode = socket.inode()?;
        let address = match address {
            Address::Unnamed if rustix::net::getsockname(&socket.fd)?.addr_len() > 2 => {
                return check_address(files.audit, None);
            }
            Address::Unnamed => Address::Abstract(format!("{:05x}", inode & 0xf_ffff).into()),
            address => address,
        };
        match &address {
            Address::Path(path) => match self.bind_path(files, socket, path) {
                Err(Errno::EXIST) => return Err(Errno::ADDRINUSE),
                result => result?,
            },
            Address::Abstract(name) => {
                check_address(files.audit, Some(&Granted::Abstract(name.clone())))?;
                let private = lock(&self.bound).private(name);
                socket.bind(&private)?;
            }
            _ => return Err(Errno::INVAL),
        }
        lock(&self.bound).asked.insert(inode, address);
        Ok(())
    }

    fn bind_path(&self, files: &Files, socket: &Socket, path: &[u8]) -> Result<()> {
        let target = Target::new(libc::AT_FDCWD, path.to_vec());
        let entry = files.entry(&target, Rights::CREATE_FILE)?;
        let entry = entry.not_a_directory()?;
        check_address(files.audit, Some(&Granted::Unix(entry.path.clone())))?;
        if entry.kind == EntryKind::Slot {
            return Err(entry.refuse(Rights::CREATE_FILE, Errno::ACCESS));
        }
        // The umask applies to a socket even where there is a default ACL.
        let mode = Mode::from_raw_mode(rustix::fs::fstat(&socket.fd)?.st_mode);
        files.make(&entry, Rights::CREATE_FILE, |new| {
            let bind = |mode| {
                rustix::fs::fchmod(&socket.fd, mode)?;
                self.bind_entry(socket, &entry, new)
            };
            files.with_umask(None, mode, bind, |()| new.pin())
        })
    }

    fn bind_entry(&self, socket: &Socket, entry: &Entry<'_>, new: CheckedEntry<'_>) -> Result<()> {
        let (name, first_name) = kernel_name(entry, new, socket)?;
        socket.bind(&Address::Path(name.clone()))?;
        if let Some(first_name) = &first_name {
            move_into_place(new, first_name)?;
        }
        let mut bound = lock(&self.bound);
        bound.paths.insert(name.clone(), entry.path.clone());
        let file = new.pin()?;
        // Delegated renames and links wait for this call, so no outsider's socket can have been
        // swapped in. The kernel's do not, and there only a datagram socket needs the record.
        let is_named = |peer: SocketAddrUnix| peer.path_bytes() == Some(&name);
        if !self.kernel_decides_paths() || datagram_socket_at(&file).is_ok_and(is_named) {
            bound.add_file(file)?;
        }
        Ok(())
    }

    /// Whether the kernel finds the right Unix socket by a path, and refuses those of outsiders.
    fn kernel_decides_paths(&self) -> bool {
        self.setup.is_guarded && !self.setup.traps.contains(Traps::SOCKETS)
    }

    /// Whether a call that names `address` can go on, because the kernel does as the agent would.
    pub(super) fn leaves_to_kernel(&self, audit: &Audit, address: &Address) -> bool {
        let Address::Path(path) = address else {
            return false;
        };
        !audit.is_ruled
            && self.kernel_decides_paths()
            && lock(&self.bound).paths.get(path).is_none()
    }

    /// Decides on connecting or sending to `address`.
    pub(super) fn unix_peer(
        &self,
        files: &Files,
        socket: &Socket,
        address: Address,
        wanted: Rights,
    ) -> Result<Peer> {
        let by_factory = self.factory_allows(socket, wanted);
        match address {
            _ if !socket.is_unix() => Err(Errno::AFNOSUPPORT),
            Address::Abstract(name) => self
                .abstract_peer(files.audit, name, by_factory)
                .map(Peer::from),
            Address::Path(path) => self.path_peer(files, path, by_factory),
            _ => Err(Errno::INVAL),
        }
    }

    fn path_peer(&self, files: &Files, path: Vec<u8>, by_factory: bool) -> Result<Peer> {
        let renamed = lock(&self.bound).paths.get(&path).cloned();
        let path = renamed.map_or(path, |path| path.as_os_str().as_bytes().to_vec());
        let file = files.find(&Target::new(libc::AT_FDCWD, path), Rights::CONNECT)?;
        let (path, rights, identity) = (file.path.clone(), file.rights, file.identity());
        let file = file.into_socket()?;
        let target = Granted::Unix(path.clone());
        check_address(files.audit, Some(&target))?;
        let is_own = (lock(&self.bound).files.iter()).any(|(own, _)| *own == identity);
        if !is_own {
            // The grant is of the name, so it outlasts a restart of the server. A symbolic link
            // that is put there has been followed by now, and gives another path.
            let is_granted =
                self.setup.unix.contains(&path) || by_factory && rights.contains(Rights::APPEND);
            // Servers count on `ECONNREFUSED` to tell that a file is left from an earlier run.
            if !is_granted && datagram_socket_at(&file).err() == Some(Errno::CONNREFUSED) {
                return Err(Errno::CONNREFUSED);
            }
            if !self.permits(
                files.caller.thread,
                &NetworkAccess::Connect(target),
                is_granted,
            ) {
                return Err(Errno::ACCESS);
            }
        }
        Ok(Peer {
            address: Address::Path(own_path(&file).into()),
            _file: Some(file),
        })
    }

    fn abstract_peer(&self, audit: &Audit, name: Vec<u8>, by_factory: bool) -> Result<Address> {
        let (target, asked) = (
            Granted::Abstract(name.clone()),
            Address::Abstract(name.clone()),
        );
        check_address(audit, Some(&target))?;
        let bound = lock(&self.bound);
        let private = bound.private(&name);
        if private == asked || bound.asked.0.iter().any(|(_, own)| *own == asked) {
            return Ok(private);
        }
        drop(bound);
        let is_granted = by_factory || self.setup.policy.connect.contains(&target);
        if self.permits(
            audit.caller.thread,
            &NetworkAccess::Connect(target),
            is_granted,
        ) {
            return Ok(asked);
        }
        // This is no outsider's name, and gets `ECONNREFUSED` unless its record has been forgotten.
        Ok(private)
    }
}

/// The path by which the agent binds `socket` at `entry`. If the entry's name makes that too long,
/// it ends in a short one, which is given too.
fn kernel_name(
    entry: &Entry<'_>,
    new: CheckedEntry<'_>,
    socket: &Socket,
) -> Result<(Vec<u8>, Option<String>)> {
    let thread = rustix::thread::gettid().as_raw_pid();
    let directory = format!("/proc/{thread}/fd/{}/", new.directory.as_raw_fd());
    let name = [directory.as_bytes(), entry.name.as_bytes()].concat();
    if name.len() < LONGEST_NAME {
        return Ok((name, None));
    } else if entry.existing().is_ok() {
        return Err(Errno::EXIST);
    } else if !entry.directory_rights.contains(Rights::UNLINK_FILE) {
        return Err(Errno::NAMETOOLONG);
    }
    let first_name = format!(".ancho-{}", socket.inode()?);
    Ok(((directory + &first_name).into(), Some(first_name)))
}

fn move_into_place(entry: CheckedEntry<'_>, first_name: &str) -> Result<()> {
    let (directory, keep) = (entry.directory, RenameFlags::NOREPLACE);
    rustix::fs::renameat_with(directory, first_name, directory, entry.name, keep)
        .inspect_err(|_| _ = rustix::fs::unlinkat(directory, first_name, AtFlags::empty()))
}

/// The name of the datagram socket that is bound to `file`, which learns nothing of the question.
/// `ECONNREFUSED` means that no socket of any type is.
fn datagram_socket_at(file: &OwnedFd) -> Result<SocketAddrUnix> {
    let probe = Socket::new(libc::AF_UNIX, libc::SOCK_DGRAM, 0)?;
    rustix::net::connect(&probe.fd, &SocketAddrUnix::new(own_path(file))?)?;
    let peer = rustix::net::getpeername(&probe.fd)?;
    peer.ok_or(Errno::NOTCONN)?.try_into()
}
