//! Another process's memory.

use ancho_sys::Errno;
use ancho_sys::remote_memory::RemoteMemory;

#[test]
fn own_memory_cannot_be_opened() {
    let thread = rustix::thread::gettid().as_raw_pid();
    assert_eq!(RemoteMemory::open(thread).unwrap_err(), Errno::PERM);
}
