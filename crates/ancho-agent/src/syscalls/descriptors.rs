//! Calls on a held descriptor that can do more than it was opened for.

use ancho_sys::Errno;
use ancho_sys::Sysno::*;
use ancho_sys::file::{AGENT_COMMAND, InodeFlags};
use ancho_sys::seccomp::Condition;
use linux_raw_sys::general::{F_SETOWN_EX, F_SETSIG};
use linux_raw_sys::ioctl::{FS_IOC_FIEMAP, FS_IOC_FSGETXATTR, FS_IOC_GETFLAGS, SIOCATMARK};

use super::Operation::*;
use super::files::ATTRIBUTES;
use super::{ALWAYS, Row, Traps as T, allow, delegate, refuse};

/// The bits of `memfd_create`'s flags that are neither a flag nor a huge page's size.
const MFD_UNDEFINED: u32 = 0x03ff_ffe0;

/// The second argument is this request or command.
const fn is(request: u64) -> [Condition; 1] {
    [Condition::is(1, request as u32)]
}

/// The `ioctl` belongs to this driver or subsystem.
const fn of_type(letter: u8) -> [Condition; 1] {
    [Condition::masked(1, 0xff00, (letter as u32) << 8)]
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    // Typing into a terminal, or taking it over.
    refuse(&[ioctl], Errno::PERM).only(&is(libc::TIOCSTI)),
    refuse(&[ioctl], Errno::PERM).only(&is(libc::TIOCLINUX)),
    refuse(&[ioctl], Errno::PERM).only(&is(libc::TIOCSETD)),
    // This opens a pty, which Landlock cannot tell from the host's.
    delegate(&[ioctl], T::PTYS, OpenPtyPeer).only(&is(libc::TIOCGPTPEER)),
    delegate(&[ioctl], T::GROUP_SIGNALS, SetSignalling).only(&is(libc::FIOASYNC)),
    // Terminals, and what every descriptor has: FIONREAD, FIONBIO, FIOCLEX.
    allow(&[ioctl]).only(&of_type(b'T')),
    delegate(&[ioctl], ATTRIBUTES, SetInodeFlags).only(&is(InodeFlags::BASIC as u64)),
    delegate(&[ioctl], ATTRIBUTES, SetInodeFlags).only(&is(InodeFlags::EXTENDED as u64)),
    allow(&[ioctl]).only(&is(InodeFlags::BASIC as u64)),
    allow(&[ioctl]).only(&is(InodeFlags::EXTENDED as u64)),
    allow(&[ioctl]).only(&is(FS_IOC_GETFLAGS as u64)),
    allow(&[ioctl]).only(&is(FS_IOC_FSGETXATTR as u64)),
    allow(&[ioctl]).only(&is(FS_IOC_FIEMAP as u64)),
    allow(&[ioctl]).only(&is(libc::FICLONE)),
    allow(&[ioctl]).only(&is(libc::FICLONERANGE)),
    allow(&[ioctl]).only(&is(SIOCATMARK as u64)),
    delegate(&[ioctl], ALWAYS, InterfaceIoctl).only(&of_type(0x89)),
    // File systems change files through descriptors that only read, and the console's keys can be
    // remapped.
    refuse(&[ioctl], Errno::NOTTY).only(&of_type(b'f')).when(T::DEVICES),
    refuse(&[ioctl], Errno::NOTTY).only(&of_type(b'v')).when(T::DEVICES),
    refuse(&[ioctl], Errno::NOTTY).only(&of_type(b'r')).when(T::DEVICES),
    refuse(&[ioctl], Errno::NOTTY).only(&of_type(b'X')).when(T::DEVICES),
    refuse(&[ioctl], Errno::NOTTY).only(&of_type(b'K')).when(T::DEVICES),
    refuse(&[ioctl], Errno::NOTTY).only(&of_type(0x94)).when(T::DEVICES),
    refuse(&[ioctl], Errno::NOTTY).only(&of_type(0xf5)).when(T::DEVICES),
    allow(&[ioctl]).when(T::DEVICES),
    refuse(&[ioctl], Errno::NOTTY),

    delegate(&[fcntl], ALWAYS, Nest).only(&is(AGENT_COMMAND as u64)),
    // A lease makes every other program's open wait.
    refuse(&[fcntl], Errno::INVAL).only(&is(libc::F_SETLEASE as u64)),
    // So does a delegation, which is command 1040. Whatever follows it is unknown.
    refuse(&[fcntl], Errno::INVAL)
        .only(&[Condition::has_any(1, !63), Condition::masked(1, !15, 1024).negated()]),
    // A descriptor's owner is sent a signal of the caller's choosing, and a terminal's owner is
    // its whole foreground group.
    refuse(&[fcntl], Errno::PERM).only(&is(F_SETSIG as u64)).when(T::GROUP_SIGNALS),
    delegate(&[fcntl], T::GROUP_SIGNALS, SetStatusFlags)
        .only(&[Condition::is(1, libc::F_SETFL as u32), Condition::has_any(2, libc::O_ASYNC as u32)]),
    refuse(&[fcntl], Errno::PERM).only(&is(F_SETOWN_EX as u64)).when(T::SIGNALS),
    delegate(&[fcntl], T::SIGNALS, SetOwner)
        .only(&[Condition::is(1, libc::F_SETOWN as u32), Condition::is(2, 0).negated()]),

    // The ways around O_APPEND. Asynchronous writes carry their flags in memory.
    delegate(&[fcntl], T::APPEND, SetStatusFlags)
        .only(&[Condition::is(1, libc::F_SETFL as u32), Condition::masked(2, libc::O_APPEND as u32, 0)]),
    delegate(&[ftruncate, fallocate], T::APPEND, File),
    refuse(&[pwritev2], Errno::OPNOTSUPP).only(&[Condition::has_any(5, libc::RWF_NOAPPEND as u32)]).when(T::APPEND),
    refuse(&[io_setup], Errno::NOSYS).when(T::APPEND),

    // An exclusive lock shuts others out of a file, even through a descriptor that only reads.
    delegate(&[flock], ALWAYS, File)
        .only(&[Condition::masked(1, !(libc::LOCK_NB as u32), libc::LOCK_EX as u32)]),
    // Chromium probes with every flag set, and aborts unless it gets the kernel's answer.
    refuse(&[memfd_create], Errno::INVAL).only(&[Condition::has_any(1, MFD_UNDEFINED)]),
    refuse(&[memfd_create], Errno::ACCESS).only(&[Condition::has_any(1, libc::MFD_EXEC)]),
    delegate(&[memfd_create], ALWAYS, File)
        .only(&[Condition::masked(1, libc::MFD_NOEXEC_SEAL, 0)]),
];
