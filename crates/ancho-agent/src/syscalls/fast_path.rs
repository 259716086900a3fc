//! Calls whose path or `open_how` is in the sealed pages, and those that could change the pages.
//!
//! The pages are the lowest that a process maps, so a range that reaches them starts below their end.

use ancho_sys::Errno;
use ancho_sys::Sysno::*;
use ancho_sys::seccomp::Condition;

use super::Operation::FastPath;
use super::{Row, Traps, Treatment, allow, delegate, refuse, row};

/// Where the pages start, with one `struct open_how` every [`HOW_STRIDE`] bytes.
pub const HOWS: u64 = 0x1_0000;
/// The bytes from one `struct open_how` to the next.
pub const HOW_STRIDE: u64 = 32;
/// Where those end, with an empty string.
pub const EMPTY: u64 = 0x1_8000;
/// Where the library starts.
pub const LIBRARY: u64 = 0x2_0000;
/// Where the pages end. The one that follows is the library's to write.
pub const END: u64 = 0x4_0000;

const ON: Traps = Traps::FAST_PATH;
const NAMES_HOW: &[Condition] = &[
    Condition::wide(2, !(EMPTY - HOWS - HOW_STRIDE), HOWS),
    Condition::wide(3, u64::MAX, 24),
];

/// The argument is an address below [`END`]. The kernel may ignore a pointer's top byte.
const fn low(index: usize) -> Condition {
    Condition::wide(index, (u64::MAX >> 8) & !(END - 1), 0)
}

/// The calls that the fast path lets through.
#[rustfmt::skip]
pub(crate) const OPENED: &[Row] = &[
    allow(&[openat2]).when(ON).only(NAMES_HOW),
    // These show the metadata of a file that is already held.
    allow(&[statx, readlinkat, faccessat2]).when(ON).only(&[Condition::wide(1, u64::MAX, EMPTY)]),
];

/// These come before every other row.
#[rustfmt::skip]
pub(super) const GUARDS: &[Row] = &[
    // Programs probe for a flag with an empty range at address zero.
    allow(&[munmap, madvise, mprotect]).when(ON).only(&[Condition::not_null(1).negated()]),
    // The rest are answered as if nothing were mapped there.
    row(&[munmap], Treatment::Skip).when(ON).only(&[low(0)]),
    refuse(&[madvise, pkey_mprotect, remap_file_pages], Errno::NOMEM).when(ON).only(&[low(0)]),
    refuse(&[mremap], Errno::FAULT).when(ON).only(&[low(0)]),
    refuse(&[mremap], Errno::PERM).when(ON).only(&[Condition::has_any(3, libc::MREMAP_FIXED as u32), low(4)]),
    refuse(&[shmat], Errno::INVAL).when(ON).only(&[Condition::has_any(2, libc::SHM_REMAP as u32), low(1)]),
    // Its range is in memory. No other advice does more to a sealed file's pages than drop them.
    refuse(&[process_madvise], Errno::INVAL).when(ON).only(&[Condition::is(3, libc::MADV_DONTFORK as u32)]),
    // The heap can be made to start beneath the pages, and would unmap them as it shrinks.
    refuse(&[brk], Errno::NOMEM).when(ON).only(&[Condition::not_null(0), low(0)]),
    // The agent refuses these two, except when it has injected them.
    delegate(&[mmap], ON, FastPath).only(&[Condition::has_any(3, libc::MAP_FIXED as u32), low(0)]),
    delegate(&[mprotect], ON, FastPath).only(&[low(0)]),
];

/// These follow the refusals of the same calls, since the agent lets each go on.
#[rustfmt::skip]
pub(super) const NOTICED: &[Row] = &[
    // The child would execute programs unseen.
    delegate(&[clone], ON, FastPath).only(&[Condition::has_any(0, libc::CLONE_UNTRACED as u32)]),
    // A filter of the program's own may not expect the library's calls.
    delegate(&[seccomp], ON, FastPath),
    delegate(&[prctl], ON, FastPath).only(&[Condition::is(0, libc::PR_SET_SECCOMP as u32)]),
];
