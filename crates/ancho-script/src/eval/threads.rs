//! The threads that scripts run on, and the limits that keep them within their stacks.

use std::thread::{self, Scope, ScopedJoinHandle};

use super::Interpreter;
use crate::fault::{Fault, Result};

/// How many calls may be in progress at once. Tail calls do not count.
const MAX_CALL_DEPTH: usize = 20_000;
/// Address space only: a page costs memory once it is used.
const STACK_SIZE: usize = 256 << 20;
/// Leaves room for the most deeply nested expression that the parser allows.
const STACK_BUDGET: usize = STACK_SIZE - (32 << 20);

/// A piece of a script that runs on a thread of its own.
pub struct Task<'scope, T>(ScopedJoinHandle<'scope, Result<T>>);

impl<'scope, T: Send + 'scope> Task<'scope, T> {
    fn spawn(
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce() -> Result<T> + Send + 'scope,
    ) -> Result<Self> {
        let spawned = thread::Builder::new()
            .stack_size(STACK_SIZE)
            .spawn_scoped(scope, work);
        spawned
            .map(Task)
            .map_err(|error| Fault::new(format!("cannot start a thread: {error}")))
    }

    pub fn join(self) -> Result<T> {
        self.0
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Runs `work` on a stack that is large enough for the language's limits.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| Task::spawn(scope, work)?.join())
}

pub fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(&marker).addr()
}

impl Interpreter {
    /// Starts `work` on a new thread, with a copy of this interpreter.
    pub fn fork<'scope, T: Send + 'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce(&mut Interpreter) -> Result<T> + Send + 'scope,
    ) -> Result<Task<'scope, T>> {
        let copy = self.clone();
        Task::spawn(scope, move || {
            let mut interpreter = Interpreter {
                stack_base: stack_position(),
                ..copy
            };
            let result = work(&mut interpreter)?;
            interpreter.report_discarded()?;
            Ok(result)
        })
    }

    /// Runs `work` one call deeper.
    pub fn descend<T>(&mut self, work: impl FnOnce(&mut Interpreter) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_CALL_DEPTH || self.stack_base.abs_diff(stack_position()) > STACK_BUDGET
        {
            return Err(self.too_deep());
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn too_deep(&self) -> Fault {
        let limit = match self.depth {
            MAX_CALL_DEPTH.. => format!("more than {MAX_CALL_DEPTH} calls are in progress"),
            _ => format!(
                "the calls in progress fill {} MiB of stack",
                STACK_BUDGET >> 20
            ),
        };
        Fault::new(format!("the recursion is too deep: {limit}")).help(
            "a call that is the last thing a function does takes no room, and neither does `for`",
        )
    }
}
