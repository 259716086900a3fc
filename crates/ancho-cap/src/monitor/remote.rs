//! The memory and descriptors of a stopped thread.
//!
//! The kernel shows the monitor neither if the process is not dumpable, as after `setuid`, and a
//! default container refuses `pidfd_getfd`. Then the monitor adds a socket to the process, and has
//! the thread itself send and receive over that. The process stays as closed to others as it was.

use std::cell::{Cell, OnceCell};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::rc::Rc;

use ancho_sys::notify::Listener;
use ancho_sys::ptrace::Tracee;
use ancho_sys::seccomp::Filter;
use ancho_sys::{Sysno, remote_memory, socket};
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags};

use super::inject::Injector;
use crate::Errno;
use crate::sys::message;

const PAGE: u64 = 4096;
/// The most bytes in one message, which is well below any socket's buffer.
const CHUNK: usize = 32 << 10;

/// A socket pair between the monitor and a process.
pub(crate) struct CopySocket {
    ours: OwnedFd,
    theirs: OwnedFd,
    /// The number of `theirs` in the process.
    pub number: RawFd,
}

/// Which other threads must not run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    /// Those in a call that the monitor has allowed, which could close or replace a descriptor.
    InCalls,
    /// All that share the thread's memory.
    All,
}

pub(crate) struct Remote<'a> {
    pub injector: Injector<'a>,
    listener: Option<&'a Listener>,
    others: &'a dyn Fn(Pause) -> Vec<Tracee>,
    socket: OnceCell<Rc<CopySocket>>,
    /// Whether the socket was added for this stop only.
    temporary: Cell<bool>,
}

fn drain(socket: &OwnedFd) {
    while let Ok((1.., _)) = net::recv(socket, &mut [0], RecvFlags::DONTWAIT) {}
}

impl<'a> Remote<'a> {
    /// `others` lists the threads to pause. `kept` is a socket that the process holds already.
    pub fn new(
        injector: Injector<'a>,
        listener: Option<&'a Listener>,
        others: &'a dyn Fn(Pause) -> Vec<Tracee>,
        kept: Option<Rc<CopySocket>>,
    ) -> Remote<'a> {
        let socket = kept.map_or(OnceCell::new(), OnceCell::from);
        Remote {
            injector,
            listener,
            others,
            socket,
            temporary: Cell::new(false),
        }
    }

    /// Closes what was added, and puts the thread back. Fails if it has ended.
    pub fn finish(self) -> Result<(), Errno> {
        if let (true, Some(socket)) = (self.temporary.get(), self.socket.get()) {
            self.close(socket.number);
        }
        self.injector.restore()
    }

    pub fn close(&self, number: RawFd) {
        let _ = self
            .injector
            .call(Sysno::close, [number as u64, 0, 0, 0, 0, 0]);
    }

    pub fn pause(&self, which: Pause) -> Result<(), Errno> {
        self.injector.pause(&(self.others)(which))
    }

    /// Adds a new socket to the process.
    pub fn add_socket(&self) -> Result<CopySocket, Errno> {
        self.pause(Pause::InCalls)?;
        let (ours, theirs) = message::pair(SocketFlags::NONBLOCK)?;
        let numbers = self
            .injector
            .add_descriptors(self.listener, &[theirs.as_fd()], true)?;
        let number = *numbers.first().ok_or(Errno::MFILE)?;
        Ok(CopySocket {
            ours,
            theirs,
            number,
        })
    }

    /// The socket, with nothing in it. Fails with `EPERM` if there can be none.
    fn socket(&self) -> Result<&CopySocket, Errno> {
        let socket = match self.socket.get() {
            Some(socket) => socket,
            None => {
                let added = self.add_socket().map_err(|_| Errno::PERM)?;
                self.temporary.set(true);
                self.socket.get_or_init(|| Rc::new(added))
            }
        };
        drain(&socket.ours);
        drain(&socket.theirs);
        Ok(socket)
    }

    /// Has the thread send or receive `length` bytes at `address`.
    fn transfer(
        &self,
        call: Sysno,
        socket: &CopySocket,
        address: u64,
        length: usize,
    ) -> Result<(), Errno> {
        let flags = (libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) as u64;
        let args = [socket.number as u64, address, length as u64, flags, 0, 0];
        match self.injector.call(call, args) {
            Ok(moved) if moved == length as u64 => Ok(()),
            Err(Errno::FAULT) => Err(Errno::FAULT),
            _ => Err(Errno::PERM),
        }
    }

    pub fn read(&self, mut address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        match remote_memory::read(self.injector.thread.thread(), address, buffer) {
            Err(Errno::PERM) => {}
            result => return result,
        }
        for chunk in buffer.chunks_mut(CHUNK) {
            let socket = self.socket()?;
            self.transfer(Sysno::sendto, socket, address, chunk.len())?;
            net::recv(&socket.ours, chunk, RecvFlags::DONTWAIT).map_err(|_| Errno::PERM)?;
            address = address.wrapping_add(CHUNK as u64);
        }
        Ok(())
    }

    /// Reads a path, without its NUL.
    pub fn read_path(&self, address: u64) -> Result<Vec<u8>, Errno> {
        let mut path = Vec::new();
        while path.len() < libc::PATH_MAX as usize {
            // The next page may not be mapped.
            let from = address.wrapping_add(path.len() as u64);
            let mut piece = vec![0; (PAGE - from % PAGE) as usize];
            piece.truncate(libc::PATH_MAX as usize - path.len());
            self.read(from, &mut piece)?;
            let end = piece.iter().position(|byte| *byte == 0);
            path.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(path);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn write(&self, mut address: u64, bytes: &[u8]) -> Result<(), Errno> {
        if bytes.is_empty() {
            return Ok(());
        }
        match self.injector.thread.write_memory(address, bytes) {
            Err(Errno::PERM) => {}
            result => return result,
        }
        for chunk in bytes.chunks(CHUNK) {
            let socket = self.socket()?;
            net::send(
                &socket.ours,
                chunk,
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            )?;
            self.transfer(Sysno::recvfrom, socket, address, chunk.len())?;
            address = address.wrapping_add(CHUNK as u64);
        }
        Ok(())
    }

    /// Runs `work` with the address of `length` new bytes in the process. The mapping is private,
    /// so with [`Pause::All`] nothing but the monitor can change them.
    fn with_memory<T>(
        &self,
        pause: Pause,
        length: usize,
        work: impl FnOnce(u64) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        self.pause(pause)?;
        let (length, access) = (length as u64, (libc::PROT_READ | libc::PROT_WRITE) as u64);
        let kind = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        // Zero is what a filter of the program's own would fake.
        let Ok(address @ 1..) = self
            .injector
            .call(Sysno::mmap, [0, length, access, kind, u64::MAX, 0])
        else {
            return Err(Errno::PERM);
        };
        let result = work(address);
        let _ = self
            .injector
            .call(Sysno::munmap, [address, length, 0, 0, 0, 0]);
        result
    }

    /// Has the thread send its descriptor `number`. The number is in memory, so with less than
    /// [`Pause::All`] another descriptor may come.
    pub fn fetch(&self, number: RawFd, pause: Pause) -> Result<OwnedFd, Errno> {
        const HEADER: u64 = size_of::<libc::msghdr>() as u64;
        const VECTOR: u64 = size_of::<libc::iovec>() as u64;
        if number == self.socket()?.number {
            return Err(Errno::BADF);
        }
        let mut control = Vec::new();
        socket::encode_control(
            &mut control,
            libc::SOL_SOCKET,
            libc::SCM_RIGHTS,
            &number.to_ne_bytes(),
        );
        self.with_memory(pause, PAGE as usize, |at| {
            let header = [
                0,
                0,
                at + HEADER,
                1,
                at + HEADER + VECTOR,
                control.len() as u64,
                0,
            ];
            let (header, vector) = (header.map(u64::to_ne_bytes), [at, 1].map(u64::to_ne_bytes));
            self.write(
                at,
                &[header.as_flattened(), vector.as_flattened(), &control].concat(),
            )?;
            let socket = self.socket()?;
            let args = [socket.number as u64, at, libc::MSG_NOSIGNAL as u64, 0, 0, 0];
            if self.injector.call(Sysno::sendmsg, args) == Err(Errno::BADF) {
                return Err(Errno::BADF);
            }
            let received = message::receive_one(socket.ours.as_fd(), &mut [0], libc::MSG_DONTWAIT);
            received.ok().and_then(|(_, file)| file).ok_or(Errno::PERM)
        })
    }

    /// Has the thread install `filter` on every thread of its process.
    pub fn install(&self, filter: &Filter) -> Result<(), Errno> {
        const HEADER: u64 = size_of::<libc::sock_fprog>() as u64;
        let mut code = Vec::new();
        for instruction in filter.instructions() {
            code.extend(instruction.code.to_ne_bytes());
            code.extend([instruction.jt, instruction.jf]);
            code.extend(instruction.k.to_ne_bytes());
        }
        self.with_memory(Pause::All, HEADER as usize + code.len(), |at| {
            let header = [filter.instructions().len() as u64, at + HEADER].map(u64::to_ne_bytes);
            self.write(at, &[header.as_flattened(), &code].concat())?;
            let flags = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
            let args = [libc::SECCOMP_SET_MODE_FILTER.into(), flags, at, 0, 0, 0];
            self.injector.traced_call(Sysno::seccomp, args).map(drop)
        })
    }
}
