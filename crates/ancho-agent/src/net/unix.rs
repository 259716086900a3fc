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
use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, RenameFlags, StatxFlags};
use rustix::net::SocketAddrUnix;

use super::Recent;
use super::address::{Address, LONGEST_NAME};
use super::calls::Peer;
use super::socket::Socket;
use crate::call::Call;
use crate::files::{Entry, EntryKind, Identity, Object, Target, own_path};
use crate::handlers::change;
use crate::{Result, lock};

/// Each file costs the agent a descriptor.
const MOST_FILES: usize = 512;

/// The Unix sockets that the sandbox has bound.
#[derive(Debug, Default)]
pub(super) struct Bound {
    /// Their files, held so that no other can take their identity.
    files: Vec<(Identity, OwnedFd)>,
    /// The address that each socket was asked to take.
    asked: Recent<u64, Address>,
    /// From the kernel's name for a path, which a peer may be told, to the sandbox's.
    paths: Recent<Vec<u8>, PathBuf>,
    secret: Option<RandomState>,
}

impl Bound {
    fn digest(&mut self, bytes: &[u8]) -> u64 {
        self.secret.get_or_insert_default().hash_one(bytes)
    }

    /// The kernel's name for the sandbox's abstract `name`, which may already be the kernel's.
    fn private(&mut self, name: &[u8]) -> Address {
        let prefix = format!("ancho/{:016x}/", self.digest(b"prefix"));
        Address::Abstract(match name.starts_with(prefix.as_bytes()) {
            true => name.to_vec(),
            false => format!("{prefix}{:016x}", self.digest(name)).into(),
        })
    }

    fn add_file(&mut self, file: OwnedFd) -> Result<()> {
        let is_named = |fd: &OwnedFd| rustix::fs::fstat(fd).is_ok_and(|stat| stat.st_nlink > 0);
        self.files.retain(|(_, fd)| is_named(fd));
        self.files.truncate(MOST_FILES - 1);
        self.files
            .insert(0, (Identity::from(&rustix::fs::fstat(&file)?), file));
        Ok(())
    }
}

impl Call<'_> {
    /// The address that the sandbox asked for, if it bound the Unix socket in argument 0.
    pub(super) fn unix_address(&self) -> Option<Address> {
        let bound = &self.agent.sockets.bound;
        let inode = (!lock(bound).asked.is_empty()).then(|| self.socket_inode())??;
        lock(bound).asked.get(&inode).cloned()
    }

    pub(super) fn bind_unix(&self, socket: &Socket, mut address: Address) -> Result<()> {
        let (bound, inode) = (&self.agent.sockets.bound, socket.inode()?);
        if address == Address::Unnamed {
            if rustix::net::getsockname(&socket.fd)?.addr_len() > 2 {
                return Ok(());
            }
            address = Address::Abstract(format!("{:05x}", inode & 0xf_ffff).into());
        }
        match &address {
            Address::Path(path) => match self.bind_path(socket, path) {
                Err(Errno::EXIST) => return Err(Errno::ADDRINUSE),
                result => result?,
            },
            Address::Abstract(name) => {
                self.consult_on_address(|| Some(Granted::Abstract(name.clone())))?;
                let private = lock(bound).private(name);
                socket.bind(&private)?;
            }
            _ => return Err(Errno::INVAL),
        }
        lock(bound).asked.insert(inode, address);
        Ok(())
    }

    fn bind_path(&self, socket: &Socket, path: &[u8]) -> Result<()> {
        let target = Target::new(libc::AT_FDCWD, path.to_vec());
        let entry = self
            .entry(&target, Rights::CREATE_FILE)?
            .not_a_directory()?;
        self.consult_on_address(|| Some(Granted::Unix(entry.path.clone())))?;
        if entry.kind == EntryKind::Slot {
            return Err(self.refuse(&entry.path, Rights::CREATE_FILE, Errno::ACCESS));
        }
        let (name, first_name) = kernel_name(&entry, socket)?;
        let mode = rustix::fs::fstat(&socket.fd)?.st_mode;
        let made = change::make(self, &entry, Rights::CREATE_FILE, mode, |mode| {
            rustix::fs::fchmod(&socket.fd, mode)?;
            let before = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
            socket.bind(&Address::Path(name.clone()))?;
            if let Some(first_name) = &first_name {
                move_into_place(&entry, first_name)?;
            }
            let mut bound = lock(&self.agent.sockets.bound);
            bound.paths.insert(name.clone(), entry.path.clone());
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let file = rustix::fs::openat(&entry.directory, &entry.name, flags, Mode::empty())?;
            // An outer view renames without any agent, but cannot make an outsider's socket new.
            if self.agent.setup.outer_view.is_some() && !is_born_since(&file, before) {
                return Ok(());
            }
            // Renames and links wait for this, so an outsider's socket cannot have been swapped in.
            // Where the kernel decides on paths they do not, and only datagrams need the record.
            let is_named = |peer: SocketAddrUnix| peer.path_bytes() == Some(&name);
            match !self.kernel_decides_paths() || datagram_socket_at(&file).is_ok_and(is_named) {
                true => bound.add_file(file),
                false => Ok(()),
            }
        });
        made.map(drop)
    }

    /// Whether a call that names `address` can go on, because the kernel does as the agent would.
    pub(super) fn leaves_to_kernel(&self, address: &Address) -> bool {
        let is_plain = |path| lock(&self.agent.sockets.bound).paths.get(path).is_none();
        !self.ruling.is_on_addresses()
            && self.kernel_decides_paths()
            && matches!(address, Address::Path(path) if is_plain(path))
    }

    /// The file that `address` names, if it is a path.
    pub(super) fn find_socket_file(&self, address: &Address) -> Result<Option<Object>> {
        let Address::Path(path) = address else {
            return Ok(None);
        };
        let renamed = lock(&self.agent.sockets.bound).paths.get(path).cloned();
        let path = renamed
            .as_ref()
            .map_or(&path[..], |path| path.as_os_str().as_bytes());
        let file = self.find(&Target::new(libc::AT_FDCWD, path.to_vec()), Rights::CONNECT)?;
        match file.kind() {
            FileType::Socket => Ok(Some(file)),
            _ => match rustix::fs::access(own_path(&file.fd), Access::WRITE_OK) {
                Err(Errno::ACCESS) => Err(Errno::ACCESS),
                _ => Err(Errno::CONNREFUSED),
            },
        }
    }

    /// Decides on `address`, whose `file` is what [`Call::find_socket_file`] gave.
    pub(super) fn unix_peer(
        &self,
        socket: &Socket,
        address: Address,
        file: Option<Object>,
        wanted: Rights,
    ) -> Result<Peer> {
        let by_factory = self.factory_allows(socket, wanted);
        match (address, file) {
            _ if !socket.is_unix() => Err(Errno::AFNOSUPPORT),
            (Address::Abstract(name), _) => self.abstract_peer(name, by_factory).map(Peer::from),
            (_, Some(file)) => {
                self.consult_on_address(|| Some(Granted::Unix(file.path.clone())))?;
                let address = Address::Path(own_path(&file.fd).into());
                let access = || NetworkAccess::Connect(Granted::Unix(file.path.clone()));
                if !self.may_reach(&file) {
                    if !(by_factory && file.rights.contains(Rights::APPEND)) {
                        if datagram_socket_at(&file.fd).err() == Some(Errno::CONNREFUSED) {
                            // Servers count on this to tell that a file is left from an earlier run.
                            return Err(Errno::CONNREFUSED);
                        }
                        self.appeal(access())?;
                    }
                    self.agent.note_network(self.thread, access);
                }
                Ok(Peer {
                    address,
                    _file: Some(file.fd),
                })
            }
            _ => Err(Errno::INVAL),
        }
    }

    fn abstract_peer(&self, name: Vec<u8>, by_factory: bool) -> Result<Address> {
        self.consult_on_address(|| Some(Granted::Abstract(name.clone())))?;
        let (private, is_own) = {
            let mut bound = lock(&self.agent.sockets.bound);
            let (private, asked) = (bound.private(&name), Address::Abstract(name.clone()));
            let is_own = private == asked || bound.asked.0.iter().any(|(_, own)| *own == asked);
            (private, is_own)
        };
        let target = Granted::Abstract(name.clone());
        let access = NetworkAccess::Connect(target.clone());
        if is_own {
            Ok(private)
        } else if by_factory
            || self.network().connect.contains(&target)
            || self.agent.appeal_network(self.thread, &access)
        {
            self.agent.note_network(self.thread, || access);
            Ok(Address::Abstract(name))
        } else {
            self.agent
                .refuse_network(self.thread, &access, Errno::CONNREFUSED);
            // It may be one of the sandbox's that has been forgotten, and is no outsider's.
            Ok(private)
        }
    }

    fn may_reach(&self, file: &Object) -> bool {
        let is_granted = |(path, granted): &(PathBuf, OwnedFd)| {
            let directory = self.agent.place(path.parent().unwrap_or(path)).rights();
            // A server that restarts makes a new file, but the sandbox must not choose which.
            rustix::fs::fstat(granted).is_ok_and(|stat| Identity::from(&stat) == file.identity())
                || *path == file.path && !directory.intersects(Rights::RENAME_TO | Rights::ADD_LINK)
        };
        let bound = lock(&self.agent.sockets.bound);
        let is_own = bound.files.iter().any(|(own, _)| *own == file.identity());
        drop(bound);
        is_own || self.agent.setup.network.unix.iter().any(is_granted)
    }
}

/// The path by which the agent binds `socket` at `entry`. If the entry's name makes that too long,
/// it ends in a short one, which is given too.
fn kernel_name(entry: &Entry<'_>, socket: &Socket) -> Result<(Vec<u8>, Option<String>)> {
    let thread = rustix::thread::gettid().as_raw_pid();
    let directory = format!("/proc/{thread}/fd/{}/", entry.directory.as_raw_fd());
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

fn move_into_place(entry: &Entry<'_>, first_name: &str) -> Result<()> {
    let (directory, keep) = (&entry.directory, RenameFlags::NOREPLACE);
    rustix::fs::renameat_with(directory, first_name, directory, &entry.name, keep)
        .inspect_err(|_| _ = rustix::fs::unlinkat(directory, first_name, AtFlags::empty()))
}

/// The name of the datagram socket that is bound to `file`, which learns nothing of the question.
/// `ECONNREFUSED` means that no socket of any type is.
fn datagram_socket_at(file: &OwnedFd) -> Result<SocketAddrUnix> {
    let probe = Socket::new(libc::AF_UNIX, libc::SOCK_DGRAM)?;
    rustix::net::connect(&probe.fd, &SocketAddrUnix::new(own_path(file))?)?;
    rustix::net::getpeername(&probe.fd)?
        .ok_or(Errno::NOTCONN)?
        .try_into()
}

fn is_born_since(file: &OwnedFd, time: rustix::time::Timespec) -> bool {
    let birth = rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::BTIME)
        .map(|stat| stat.stx_btime);
    birth.is_ok_and(|birth| (birth.tv_sec, i64::from(birth.tv_nsec)) >= (time.tv_sec, time.tv_nsec))
}
