//! Calls on files whose structures pass between the kernel and a sandbox as bytes.

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{Stat, StatFs};

use crate::raw::{self, input, number, output};
use crate::{Errno, Sysno};

/// A `struct stat` as the kernel lays it out.
pub fn stat_bytes(stat: &Stat) -> &[u8] {
    // SAFETY: this is the kernel's own structure, whose padding is named fields that it fills.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(stat).cast(), size_of::<Stat>()) }
}

/// The `struct statx` of `fd`.
pub fn statx_bytes(fd: BorrowedFd<'_>, flags: u32, mask: u32) -> Result<[u8; 256], Errno> {
    let mut bytes = [0; 256];
    let flags = flags as usize | libc::AT_EMPTY_PATH as usize;
    let (fd, mask) = (number(fd), mask as usize);
    let args = [fd, input(c""), flags, mask, output(&mut bytes)];
    // SAFETY: the kernel writes one `struct statx`, which is 256 bytes for good.
    unsafe { raw::syscall(Sysno::statx, args) }?;
    Ok(bytes)
}

/// The `struct statfs` of `fd`.
pub fn statfs_bytes(fd: BorrowedFd<'_>) -> Result<[u8; size_of::<StatFs>()], Errno> {
    let mut bytes = [0; size_of::<StatFs>()];
    // SAFETY: the kernel writes one `struct statfs`.
    unsafe { raw::syscall(Sysno::fstatfs, [number(fd), output(&mut bytes)]) }?;
    Ok(bytes)
}

/// The error of an `openat2` with this `struct open_how` and nothing to open. `ENOENT` means that
/// the kernel has no fault to find with the three words.
pub fn judge_open_how(how: [u64; 3]) -> Errno {
    let nowhere = -libc::EBADF as usize;
    let args = [nowhere, input(c""), input(&how), size_of_val(&how)];
    // SAFETY: the kernel only reads the path and `how`, and any result is a new descriptor.
    let opened = unsafe { raw::descriptor(Sysno::openat2, args) };
    opened.err().unwrap_or(Errno::INVAL)
}

/// `OPENAT2_REGULAR`, with which nothing but a regular file is opened.
pub const REGULAR: u64 = 1 << 32;

/// A request that sets an inode's flags.
#[derive(Clone, Copy, Debug)]
pub enum InodeFlags {
    /// `FS_IOC_SETFLAGS` and its `int`.
    Basic([u8; 4]),
    /// `FS_IOC_FSSETXATTR` and its `struct fsxattr`.
    Extended([u8; 28]),
}

impl InodeFlags {
    /// The number of [`InodeFlags::Basic`].
    pub const BASIC: u32 = 0x4008_6602;
    /// The number of [`InodeFlags::Extended`].
    pub const EXTENDED: u32 = 0x401c_5820;

    /// Makes the request on `fd`.
    pub fn set(&self, fd: BorrowedFd<'_>) -> Result<(), Errno> {
        let (request, bytes) = match self {
            InodeFlags::Basic(bytes) => (InodeFlags::BASIC, &bytes[..]),
            InodeFlags::Extended(bytes) => (InodeFlags::EXTENDED, &bytes[..]),
        };
        let args = [number(fd), request as usize, input(bytes)];
        // SAFETY: each request reads as many bytes as its variant holds, and writes none.
        unsafe { raw::syscall(Sysno::ioctl, args) }.map(drop)
    }
}

/// An `O_PATH` descriptor of the terminal side of the pty whose master is `master`.
pub fn pty_peer(master: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    let flags = (libc::O_PATH | libc::O_CLOEXEC) as usize;
    let args = [number(master), libc::TIOCGPTPEER as usize, flags];
    // SAFETY: the argument is a set of flags, and the result a new descriptor.
    unsafe { raw::descriptor(Sysno::ioctl, args) }
}

/// A copy of the descriptor that this process holds as `number`, such as one that it inherited.
pub fn duplicate_number(number: i32) -> Result<OwnedFd, Errno> {
    const ABOVE_STANDARD_STREAMS: usize = 3;
    let command = libc::F_DUPFD_CLOEXEC as usize;
    let args = [number as usize, command, ABOVE_STANDARD_STREAMS];
    // SAFETY: the call passes no memory, leaves `number` as it is, and returns a new descriptor.
    unsafe { raw::descriptor(Sysno::fcntl, args) }
}

/// An `fcntl` command that Linux lacks and every sandbox traps: a way to call the agent.
pub const AGENT_COMMAND: u32 = u32::from_be_bytes(*b"anch");
/// The argument of [`AGENT_COMMAND`] that asks for a connection to the supervisor. It changes with
/// what is said over that connection.
pub const SUPERVISOR: u64 = 2;

/// A stream socket to the supervisor of this process's sandbox. `EBADF` means that there is none.
pub fn ask_supervisor() -> Result<OwnedFd, Errno> {
    let args = [usize::MAX, AGENT_COMMAND as usize, SUPERVISOR as usize];
    // SAFETY: the call passes no memory. Only an agent lets it succeed, with a new descriptor.
    rustix::io::retry_on_intr(|| unsafe { raw::descriptor(Sysno::fcntl, args) })
}

/// The soft `RLIMIT_NOFILE` of the process or thread `task`, if the caller may know it.
pub fn descriptor_limit(task: i32) -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: with no new limit to read, the call only writes one `rlimit`.
    let result = unsafe { libc::prlimit(task, libc::RLIMIT_NOFILE, std::ptr::null(), &mut limit) };
    (result == 0).then_some(limit.rlim_cur)
}
