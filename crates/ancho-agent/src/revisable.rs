//! Parts of the setup that a person's answer can replace while the sandbox runs.
//!
//! A call must be decided by one revision from start to end: the names of one with the rights of
//! another could allow what neither does. So each worker picks its revision before each call.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::OnceLock;

thread_local! {
    static CHOSEN: Cell<usize> = const { Cell::new(0) };
}

/// A value and its later revisions. It stands for the one that this thread has chosen.
#[derive(Debug)]
pub struct Revisable<T> {
    value: T,
    next: OnceLock<Box<Revisable<T>>>,
}

/// Has this thread see revision `number` of everything.
pub(crate) fn choose(number: usize) {
    CHOSEN.set(number);
}

impl<T> Revisable<T> {
    fn revisions(&self) -> impl Iterator<Item = &Revisable<T>> {
        std::iter::successors(Some(self), |revision| revision.next.get().map(Box::as_ref))
    }

    /// Adds a revision, and returns its number. Only one thread at a time may.
    pub(crate) fn push(&self, value: T) -> usize {
        let (number, last) = self.revisions().enumerate().last().unwrap_or((0, self));
        last.next.get_or_init(|| Box::new(value.into()));
        number + 1
    }
}

impl<T> From<T> for Revisable<T> {
    fn from(value: T) -> Revisable<T> {
        Revisable {
            value,
            next: OnceLock::new(),
        }
    }
}

impl<T> Deref for Revisable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.revisions().nth(CHOSEN.get()).unwrap_or(self).value
    }
}
