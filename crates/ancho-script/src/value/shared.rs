//! A shared pointer whose destructor never overflows the stack.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::sync::Arc;

/// How many destructors may be in progress before further ones wait their turn.
const MAX_DROP_DEPTH: usize = 100;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static WAITING: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// An `Arc` for whatever can hold values, since a script can chain those a million deep.
pub struct Shared<T: 'static>(Option<Arc<T>>);

impl<T> Shared<T> {
    pub fn new(content: T) -> Shared<T> {
        Shared(Some(Arc::new(content)))
    }

    pub fn is(&self, other: &Shared<T>) -> bool {
        std::ptr::eq::<T>(&**self, &**other)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Shared<T> {
        Shared(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the destructor empties it")
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let Some(content) = self.0.take().and_then(Arc::into_inner) else {
            return;
        };
        let depth = DEPTH.get();
        if depth >= MAX_DROP_DEPTH {
            return WAITING.with_borrow_mut(|waiting| waiting.push(Box::new(content)));
        }
        DEPTH.set(depth + 1);
        drop(content);
        if depth == 0 {
            while let Some(next) = WAITING.with_borrow_mut(Vec::pop) {
                drop(next);
            }
        }
        DEPTH.set(depth);
    }
}
