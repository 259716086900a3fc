//! The system calls that the library makes.

use core::arch::asm;
use core::mem::MaybeUninit;

use super::layout::{EMPTY, HOWS, Identity, LOOKUP_KIND, VARYING};

pub const AT_FDCWD: i32 = -100;
pub const AT_EMPTY_PATH: usize = 0x1000;
pub const O_CLOEXEC: u32 = VARYING[0];
pub const O_NOFOLLOW: u32 = VARYING[1];
pub const O_NONBLOCK: u32 = VARYING[2];
pub const O_DIRECTORY: u32 = 0o20_0000;
pub const PAGE: usize = 4096;

/// Errors, as a call returns them.
pub const ENOENT: isize = -2;
pub const EINTR: isize = -4;
pub const EBADF: isize = -9;
pub const EEXIST: isize = -17;
pub const ENOTDIR: isize = -20;
pub const EINVAL: isize = -22;
pub const EMFILE: isize = -24;

/// The numbers of system calls.
pub mod number {
    pub const OPEN: usize = 2;
    pub const CLOSE: usize = 3;
    pub const STAT: usize = 4;
    pub const FSTAT: usize = 5;
    pub const LSTAT: usize = 6;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const RT_SIGPROCMASK: usize = 14;
    pub const ACCESS: usize = 21;
    pub const FCNTL: usize = 72;
    pub const GETCWD: usize = 79;
    pub const READLINK: usize = 89;
    pub const GETRLIMIT: usize = 97;
    pub const CLOCK_GETTIME: usize = 228;
    pub const OPENAT: usize = 257;
    pub const NEWFSTATAT: usize = 262;
    pub const READLINKAT: usize = 267;
    pub const FACCESSAT: usize = 269;
    pub const STATX: usize = 332;
    pub const OPENAT2: usize = 437;
    pub const FACCESSAT2: usize = 439;
}

/// # Safety
///
/// What the call writes, maps or closes must be the library's, or what the program asked for.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: usize, args: [usize; N]) -> isize {
    let arg = |index: usize| args.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: the caller vouches for the call.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") arg(0), in("rsi") arg(1), in("rdx") arg(2),
            in("r10") arg(3), in("r8") arg(4), in("r9") arg(5),
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// A descriptor that the library has opened for a moment.
pub struct Descriptor(pub usize);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the program has not been told of it.
        unsafe { call(number::CLOSE, [self.0]) };
    }
}

/// A `struct open_how` in the sealed pages.
#[derive(Clone, Copy)]
pub struct How(usize);

impl How {
    /// That of a lookup, which opens nothing: closing its descriptor drops no lock.
    pub fn lookup(follows: bool) -> How {
        let flags = if follows { 0 } else { O_NOFOLLOW };
        How::of_kind(LOOKUP_KIND, O_CLOEXEC | flags)
    }

    /// The one with exactly these flags and this mode, if the sandbox has it.
    pub fn find(flags: u32, mode: u32) -> Option<How> {
        let fixed = flags & !(O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        // SAFETY: these are in the same mapping as this code.
        let kinds = unsafe { &*(HOWS as *const [[[u64; 4]; 8]; (EMPTY - HOWS) / 256]) };
        let is_wanted =
            |[first, ..]: &[[u64; 4]; 8]| first[0] == fixed.into() && first[1] == mode.into();
        Some(How::of_kind(kinds.iter().position(is_wanted)?, flags))
    }

    fn of_kind(kind: usize, flags: u32) -> How {
        let [a, b, c] = VARYING.map(|flag| usize::from(flags & flag != 0));
        How(HOWS + 32 * (8 * kind + a + 2 * b + 4 * c))
    }

    /// Opens `path` beneath `directory`.
    pub fn open(self, directory: i32, path: *const u8) -> isize {
        // SAFETY: the kernel only reads memory.
        unsafe {
            call(
                number::OPENAT2,
                [directory as usize, path as usize, self.0, 24],
            )
        }
    }
}

/// The parts of a `struct stat` or a `struct statx` that the library looks at.
pub struct Metadata {
    pub identity: Identity,
    pub mode: u32,
    pub links: u64,
    pub owners: [u32; 2],
    pub size: u64,
}

impl Metadata {
    /// That of a descriptor, or of the working directory.
    #[inline(never)]
    pub fn of(fd: i32) -> Result<Metadata, isize> {
        const BASIC_STATS: usize = 0x7ff;
        let mut buffer = MaybeUninit::<[u64; 32]>::uninit();
        let address = buffer.as_mut_ptr() as usize;
        // SAFETY: either structure fits in the buffer, which is read only if the call has filled it.
        unsafe {
            if fd == AT_FDCWD {
                match call(
                    number::STATX,
                    [fd as usize, EMPTY, AT_EMPTY_PATH, BASIC_STATS, address],
                ) {
                    0 => Ok(Metadata::in_statx(address)),
                    error => Err(error),
                }
            } else {
                match call(number::FSTAT, [fd as usize, address]) {
                    0 => Ok(Metadata::in_stat(address)),
                    error => Err(error),
                }
            }
        }
    }

    /// # Safety
    ///
    /// The kernel must have written a `struct stat` at `address`.
    pub unsafe fn in_stat(address: usize) -> Metadata {
        // SAFETY: these are the offsets of its fields.
        unsafe {
            Metadata {
                identity: field(address, 0),
                links: field(address, 16),
                mode: field(address, 24),
                owners: field(address, 28),
                size: field(address, 48),
            }
        }
    }

    /// # Safety
    ///
    /// The kernel must have written a `struct statx` at `address`.
    pub unsafe fn in_statx(address: usize) -> Metadata {
        // SAFETY: these are the offsets of its fields.
        unsafe {
            let [major, minor] = field::<[u32; 2]>(address, 136).map(u64::from);
            let device = minor & 0xff | major << 8 | (minor & !0xff) << 12;
            Metadata {
                identity: [device, field(address, 32)],
                links: field::<u32>(address, 16).into(),
                mode: field::<u16>(address, 28).into(),
                owners: field(address, 20),
                size: field(address, 40),
            }
        }
    }

    pub fn is_regular(&self) -> bool {
        self.mode & 0o17_0000 == 0o10_0000
    }

    /// Whether opening it could wait: it is neither a regular file nor a directory.
    pub fn may_block(&self) -> bool {
        !self.is_regular() && self.mode & 0o17_0000 != 0o4_0000
    }

    pub fn is_link(&self) -> bool {
        self.mode & 0o17_0000 == 0o12_0000
    }
}

/// # Safety
///
/// A `T` must be at that offset from `address`.
unsafe fn field<T>(address: usize, offset: usize) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { ((address + offset) as *const T).read_unaligned() }
}

/// Whether the page of `address` can be read. A bad pointer must give `EFAULT`, and no `SIGSEGV`.
fn is_readable(address: usize) -> bool {
    // SAFETY: the kernel reads a signal set, and then refuses the unknown operation.
    address >= PAGE
        && unsafe { call(number::RT_SIGPROCMASK, [usize::MAX, address & !7, 0, 8]) } == EINVAL
}

/// The program's string at `address`, if all of it can be read. A NUL follows it.
pub fn string<'a>(address: usize) -> Option<&'a [u8]> {
    for length in 0..PAGE {
        let next = address.wrapping_add(length);
        if (length == 0 || next.is_multiple_of(PAGE)) && !is_readable(next) {
            return None;
        }
        // SAFETY: the page can be read, and the program waits in its call meanwhile.
        unsafe {
            if (next as *const u8).read_volatile() == 0 {
                return Some(core::slice::from_raw_parts(address as *const u8, length));
            }
        }
    }
    None
}
