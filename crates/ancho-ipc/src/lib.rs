//! A sandbox's System V IPC objects and POSIX message queues.
//!
//! They are real objects of the host's that have no name there. A sandbox's keys and queue names
//! exist only in these tables, so it can neither find an outsider's object nor take its name. The
//! agent decides which calls go on. This crate makes the objects, and removes what is left.
//!
//! This crate is internal, and any of it may change in any release.

mod janitor;
mod kind;
mod objects;
mod queues;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use crate::kind::Kind;
pub use crate::objects::Objects;
pub use crate::queues::Queues;

type Result<T> = std::result::Result<T, ancho_sys::Errno>;

/// All that one sandbox has of either.
#[derive(Debug)]
pub struct Ipc {
    /// Its System V objects.
    pub objects: Objects,
    /// Its POSIX message queues.
    pub queues: Queues,
}

impl Ipc {
    /// Nothing yet. The System V objects together may come to `most_bytes` of memory.
    pub fn new(most_bytes: Option<u64>) -> Ipc {
        Ipc {
            objects: Objects::new(most_bytes),
            queues: Queues::default(),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The result of a function of the C library that gives -1 and sets `errno` when it fails.
fn checked(result: i32) -> Result<i32> {
    if result != -1 {
        return Ok(result);
    }
    let error = std::io::Error::last_os_error();
    Err(ancho_sys::Errno::from_io_error(&error).unwrap_or(ancho_sys::Errno::IO))
}
