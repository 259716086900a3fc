//! Paths that start with `..`, as a build in a subdirectory has, which no lookup beneath the working
//! directory can follow. They are put after that directory's own path.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;

use super::kernel::{AT_FDCWD, Metadata, call, number};
use super::layout::{LONGEST_DIRECTORY, state};
use super::place::Place;

/// Room for such a path.
pub type Buffer = MaybeUninit<[u8; 2 * LONGEST_DIRECTORY]>;

/// A path to the same file as `path` from `directory`. A NUL follows both.
pub fn without_climbing<'a>(directory: i32, path: &'a [u8], buffer: &'a mut Buffer) -> &'a [u8] {
    match path {
        [b'.', b'.', b'/', ..] | [b'.', b'/', b'.', b'.', b'/', ..] if directory == AT_FDCWD => {
            absolute(path, buffer.write([0; _])).unwrap_or(path)
        }
        _ => path,
    }
}

#[inline(never)]
fn absolute<'a>(path: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let (state, own) = (state(), Metadata::of(AT_FDCWD).ok()?.identity);
    let start = buffer.get_mut(..LONGEST_DIRECTORY - 1)?;
    if state.directory_inode.swap(own[1], Relaxed) == own[1] {
        for (byte, kept) in start.iter_mut().zip(&state.directory) {
            *byte = kept.load(Relaxed);
        }
    } else {
        // SAFETY: this call goes to the agent, which writes no more than the length given.
        unsafe { call(number::GETCWD, [start.as_mut_ptr() as usize, start.len()]) };
        for (byte, kept) in start.iter().zip(&state.directory) {
            kept.store(*byte, Relaxed);
        }
    }
    let length = buffer.iter().position(|byte| *byte == 0)?;
    // The directory may have been moved, or another thread may have been writing the text.
    let place = Place::of(-1, buffer.get(..length)?)?;
    let found = place.look_up(true)?.ok()?;
    if Metadata::of(found.0 as i32).ok()?.identity != own {
        return None;
    }
    let whole = buffer.get_mut(..length + path.len() + 2)?;
    let rest = b"/".iter().chain(path).chain(&[0]);
    for (byte, new) in whole.iter_mut().skip(length).zip(rest) {
        *byte = *new;
    }
    Some(whole.split_last()?.1)
}
