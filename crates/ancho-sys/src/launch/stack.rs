//! The memory that a process needs for itself while it shares the host's.
//!
//! That is a stack, and a stand-in for a thread's storage. Dropping a descriptor calls the C
//! library's `close`, which looks there for a cancellation and may set `errno`. The storage of the
//! thread that made the process will not do, since it is freed when that thread ends.

use std::ffi::c_void;
use std::mem::MaybeUninit;

type Unit = MaybeUninit<u128>;

/// The code that runs on these stacks does not recurse, and needs a small part of this.
const STACK_UNITS: usize = 64 * 1024 / size_of::<Unit>();
/// More than the C library's record of a thread, which starts at the thread pointer.
const RECORD_UNITS: usize = 4096 / size_of::<Unit>();

/// From its start: the stack, room for `errno`, and the record.
#[derive(Debug)]
pub(super) struct Stack(*mut [Unit]);

// SAFETY: once it is made, the host never reads or writes the memory. It only frees it.
unsafe impl Send for Stack {}
// SAFETY: as above.
unsafe impl Sync for Stack {}

impl Stack {
    #[cfg(target_arch = "x86_64")]
    pub(super) fn new() -> Stack {
        // SAFETY: both only work out an address. On x86-64 the first is the thread pointer.
        let (own, errno) = unsafe { (libc::pthread_self(), libc::__errno_location()) };
        let below = (own as usize).saturating_sub(errno.addr());
        let start = STACK_UNITS + below.div_ceil(size_of::<Unit>());
        let mut memory = Box::new_uninit_slice(start + RECORD_UNITS);
        memory[start..].fill(Unit::new(0));
        let stack = Stack(Box::into_raw(memory));
        let record = stack.thread_pointer();
        for word in [0, 2] {
            // SAFETY: the word is in the record. These two are where it points to itself.
            unsafe { record.cast::<*mut c_void>().add(word).write(record) };
        }
        stack
    }

    pub(super) fn top(&self) -> *mut c_void {
        self.0.cast::<Unit>().wrapping_add(STACK_UNITS).cast()
    }

    pub(super) fn thread_pointer(&self) -> *mut c_void {
        let start = self.0.len() - RECORD_UNITS;
        self.0.cast::<Unit>().wrapping_add(start).cast()
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::into_raw`, and the process that used it has ended.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::c_int;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use crate::launch::clone::Process;

    extern "C" fn fail_and_note_errno(place: &AtomicUsize) -> c_int {
        // SAFETY: no descriptor has this number, and the second call only works out an address.
        let errno = unsafe {
            libc::close(-1);
            libc::__errno_location()
        };
        place.store(errno.addr(), SeqCst);
        0
    }

    #[test]
    fn a_process_uses_no_storage_of_the_thread_that_made_it() {
        let place = AtomicUsize::new(0);
        // SAFETY: the function allocates and locks nothing, and the process is waited for here.
        drop(unsafe { Process::start(0, fail_and_note_errno, &place) }.unwrap());
        // SAFETY: the call only works out an address.
        let own = unsafe { libc::__errno_location() };
        assert!(![0, own.addr()].contains(&place.load(SeqCst)));
    }
}
