//! Copies to and from the memory of another process.

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

/// The smallest page size. A read that stays within one such block succeeds or fails whole.
const BLOCK: u64 = 4096;
/// Most strings are short, and copying costs by the byte.
const FIRST_READ: usize = 256;

/// Fills `buffer` from `address` in the process of `thread`.
pub fn read(thread: i32, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
    let local = [output(buffer), buffer.len()];
    // SAFETY: the kernel writes only into `buffer`.
    unsafe { transfer(Sysno::process_vm_readv, thread, local, address) }
}

/// Writes `bytes` at `address` in the process of `thread`, which must be a confined program's:
/// writing to a process that shares this one's memory is no safer than writing `/proc/self/mem`.
pub fn write(thread: i32, address: u64, bytes: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel only reads `bytes`.
    unsafe {
        transfer(
            Sysno::process_vm_writev,
            thread,
            [input(bytes), bytes.len()],
            address,
        )
    }
}

/// Reads a string without its NUL. One of `limit` bytes or more fails with `ENAMETOOLONG`.
pub fn read_string(thread: i32, address: u64, limit: usize) -> Result<Vec<u8>, Errno> {
    let mut string = Vec::new();
    while string.len() < limit {
        let start = string.len();
        let from = address.checked_add(start as u64).ok_or(Errno::FAULT)?;
        let wanted = if start == 0 { FIRST_READ } else { limit };
        let length = wanted
            .min(limit - start)
            .min((BLOCK - from % BLOCK) as usize);
        string.resize(start + length, 0);
        read(thread, from, &mut string[start..])?;
        if let Some(end) = string[start..].iter().position(|byte| *byte == 0) {
            string.truncate(start + end);
            return Ok(string);
        }
    }
    Err(Errno::NAMETOOLONG)
}

/// # Safety
///
/// `local` must be the address and length of memory that `call` may use.
unsafe fn transfer(call: Sysno, thread: i32, local: [usize; 2], address: u64) -> Result<(), Errno> {
    let remote = [address as usize, local[1]];
    // SAFETY: both arrays have the layout of `struct iovec`, and the caller vouches for `local`.
    let copied =
        unsafe { raw::syscall(call, [thread as usize, input(&local), 1, input(&remote), 1]) }?;
    if copied == local[1] {
        Ok(())
    } else {
        Err(Errno::FAULT)
    }
}
