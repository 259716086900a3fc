//! Copies to and from the memory of another process.
//!
//! A thread's number can pass to another thread at any time. So the caller must confirm that it
//! still names the same one: after a read, and between [`RemoteMemory::open`] and a write.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use linux_raw_sys::general::{PROCFS_IOCTL_MAGIC, procmap_query, procmap_query_flags};
use rustix::fs::{Mode, OFlags};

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

/// Reads `N` words.
pub fn read_words<const N: usize>(thread: i32, address: u64) -> Result<[u64; N], Errno> {
    let mut words = [[0; 8]; N];
    read(thread, address, words.as_flattened_mut())?;
    Ok(words.map(u64::from_ne_bytes))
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

/// The address space that a thread had when this was opened, whoever has its number since.
#[derive(Debug)]
pub struct RemoteMemory {
    memory: File,
    maps: File,
}

impl RemoteMemory {
    /// Opens `/proc/THREAD/mem`. It fails with `EACCES` if the process is not dumpable, and with
    /// `EPERM` if it is this one.
    pub fn open(thread: i32) -> Result<RemoteMemory, Errno> {
        let open = |name, access: OFlags| {
            let path = format!("/proc/{thread}/{name}");
            rustix::fs::open(path, access | OFlags::CLOEXEC, Mode::empty()).map(File::from)
        };
        let (memory, maps) = (open("mem", OFlags::WRONLY)?, open("maps", OFlags::RDONLY)?);
        let args = [std::process::id() as usize, thread as usize, 0];
        // SAFETY: the call passes no memory, and signal 0 is not sent.
        if unsafe { raw::syscall(Sysno::tgkill, args) }.is_ok() {
            return Err(Errno::PERM);
        }
        Ok(RemoteMemory { memory, maps })
    }

    /// Writes `bytes` at `address`. Like a system call, it fails with `EFAULT` on a read-only page,
    /// which `/proc/THREAD/mem` alone would overwrite.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let end = address.checked_add(bytes.len() as u64);
        let (mut checked, end) = (address, end.ok_or(Errno::FAULT)?);
        while checked < end {
            checked = self.end_of_writable(checked).ok_or(Errno::FAULT)?;
        }
        self.memory
            .write_all_at(bytes, address)
            .or(Err(Errno::FAULT))
    }

    /// The end of the mapping that holds `address`, if it is writable.
    fn end_of_writable(&self, address: u64) -> Option<u64> {
        const PROCMAP_QUERY: libc::Ioctl =
            libc::_IOWR::<procmap_query>(PROCFS_IOCTL_MAGIC as _, 17);
        // SAFETY: the structure holds only integers.
        let mut query: procmap_query = unsafe { std::mem::zeroed() };
        query.size = size_of_val(&query) as u64;
        query.query_flags = procmap_query_flags::PROCMAP_QUERY_VMA_WRITABLE as u64;
        query.query_addr = address;
        let maps = self.maps.as_raw_fd() as usize;
        // SAFETY: the request reads and writes one `procmap_query`, whose buffers are absent.
        match unsafe { raw::syscall(Sysno::ioctl, [maps, PROCMAP_QUERY as _, output(&mut query)]) }
        {
            Ok(_) => Some(query.vma_end),
            Err(Errno::NOENT) => None,
            // The request is new in Linux 6.11.
            Err(_) => listed_end_of_writable(&self.maps, address),
        }
    }
}

/// Finds the same in the text of `/proc/THREAD/maps`, whose lines begin like `1000-2000 rw-p`.
fn listed_end_of_writable(mut maps: &File, address: u64) -> Option<u64> {
    maps.rewind().ok()?;
    for line in BufReader::new(maps).split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split(['-', ' ']);
        let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
        let (start, end) = (number()?, number()?);
        if (start..end).contains(&address) {
            let permissions = line.split(' ').nth(1)?;
            return permissions.contains('w').then_some(end);
        }
    }
    None
}

/// # Safety
///
/// `local` must be the address and length of memory that `call` may use. A write must not reach
/// this process.
pub(crate) unsafe fn transfer(
    call: Sysno,
    thread: i32,
    local: [usize; 2],
    address: u64,
) -> Result<(), Errno> {
    let remote = [address as usize, local[1]];
    let args = [thread as usize, input(&local), 1, input(&remote), 1];
    // SAFETY: both arrays have the layout of `struct iovec`, and the caller vouches for `local`.
    if unsafe { raw::syscall(call, args) }? != local[1] {
        return Err(Errno::FAULT);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_of_the_maps_tells_what_is_writable() {
        let maps = File::open("/proc/self/maps").unwrap();
        let (variable, constant) = (input(&maps) as u64, input("constant") as u64);
        assert!(listed_end_of_writable(&maps, variable) > Some(variable));
        assert_eq!(listed_end_of_writable(&maps, constant), None);
        assert_eq!(listed_end_of_writable(&maps, 0), None);
    }
}
