//! The stack of a child that borrows this process's memory.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use rustix::mm::{Advice, MapFlags, ProtFlags};

use crate::Errno;

/// The child does not recurse, and needs a small part of this.
const SIZE: usize = 64 << 10;

/// The stack that was used last, unless it is in use again.
static SPARE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// `fork` does not copy it, so a child that writes to it meanwhile does not wait for that to end.
pub(super) struct Stack(*mut c_void);

impl Stack {
    pub fn new() -> Result<Stack, Errno> {
        let mut start = SPARE.swap(null_mut(), Ordering::Acquire);
        if start.is_null() {
            let (access, kind) = (
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE | MapFlags::STACK,
            );
            // SAFETY: the mapping is new, and no copy of this process needs what it holds.
            unsafe {
                start = rustix::mm::mmap_anonymous(null_mut(), SIZE, access, kind)?;
                let _ = rustix::mm::madvise(start, SIZE, Advice::LinuxWipeOnFork);
            }
        }
        Ok(Stack(start))
    }

    pub fn end(&self) -> *mut c_void {
        self.0.wrapping_byte_add(SIZE)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        let other = SPARE.swap(self.0, Ordering::AcqRel);
        if !other.is_null() {
            // SAFETY: a spare stack is not in use, and this thread has just taken it.
            let _ = unsafe { rustix::mm::munmap(other, SIZE) };
        }
    }
}
