//! Lays out the strings and lists that a C structure points to, in one buffer.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;

use ancho_cap::Errno;

/// The unused part of a buffer. Running out of it is `ERANGE`.
pub struct Packer<'a>(pub &'a mut [MaybeUninit<u8>]);

impl Packer<'_> {
    pub fn bytes(&mut self, bytes: &[u8]) -> Result<*mut c_char, Errno> {
        let padding = self.0.as_ptr().align_offset(align_of::<usize>());
        let (used, rest) = std::mem::take(&mut self.0)
            .split_at_mut_checked(padding + bytes.len())
            .ok_or(Errno::RANGE)?;
        self.0 = rest;
        for (place, byte) in used[padding..].iter_mut().zip(bytes) {
            place.write(*byte);
        }
        Ok(used[padding..].as_mut_ptr().cast())
    }

    pub fn text(&mut self, text: &CStr) -> Result<*mut c_char, Errno> {
        self.bytes(text.to_bytes_with_nul())
    }

    /// An array of pointers to `items`, which ends with a null one.
    pub fn list<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]>,
    ) -> Result<*mut *mut c_char, Errno> {
        let mut pointers = Vec::new();
        for item in items {
            pointers.extend(self.bytes(item)?.expose_provenance().to_ne_bytes());
        }
        pointers.extend(0_usize.to_ne_bytes());
        self.bytes(&pointers).map(|start| start.cast())
    }

    pub fn texts(&mut self, texts: &[CString]) -> Result<*mut *mut c_char, Errno> {
        self.list(texts.iter().map(CString::as_bytes_with_nul))
    }
}

/// Where a function that is not reentrant keeps its answer until it is next called.
pub struct Kept<T>(RefCell<(MaybeUninit<T>, Vec<u8>)>);

impl<T> Kept<T> {
    pub const fn new() -> Kept<T> {
        Kept(RefCell::new((MaybeUninit::uninit(), Vec::new())))
    }

    pub fn keep(&self, pack: impl Fn(&mut Packer<'_>) -> Result<T, Errno>) -> *mut T {
        let (place, buffer) = &mut *self.0.borrow_mut();
        loop {
            match pack(&mut Packer(buffer.spare_capacity_mut())) {
                Ok(value) => return place.write(value),
                Err(_) => buffer.reserve(2 * buffer.capacity() + 1024),
            }
        }
    }
}
