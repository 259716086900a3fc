//! Sys-errors and exit statuses, which know whether the script has examined them.
//!
//! A failure that is dropped unexamined joins a queue of the thread that dropped it, whatever held
//! it: a statement, a variable or a list. The interpreter empties that queue before each builtin,
//! so a script that must stop has no further effect.

use std::cell::RefCell;
use std::sync::Mutex;

use rustix::io::Errno;

use super::Value;
use crate::fault::describe;
use crate::object::lock;
use crate::source::Span;

thread_local! {
    static DISCARDED: RefCell<Vec<Discarded>> = const { RefCell::new(Vec::new()) };
}

/// What follows if a failure is dropped unexamined.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing: the call only asked a question, and the script did not need the answer.
    Silent,
    /// A warning.
    Warns,
    /// An error message. The script goes on, and does not exit with 0.
    Fails,
    /// The script stops.
    Stops,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Errno(Errno),
    /// A program's exit status. It is a failure unless it is 0.
    Status(u8),
}

pub struct Failure {
    pub cause: Cause,
    /// The call or the program. It may hold paths, so it is for the user and not for the script.
    origin: String,
    site: Option<Span>,
    state: Mutex<State>,
}

struct State {
    severity: Severity,
    is_examined: bool,
}

/// What is left of a failure that nobody examined.
pub struct Discarded {
    pub cause: Cause,
    pub message: String,
    pub site: Option<Span>,
    pub severity: Severity,
}

/// The failures that this thread has discarded since the last call.
pub fn take_discarded() -> Vec<Discarded> {
    DISCARDED.take()
}

impl Failure {
    pub fn new(cause: Cause, origin: String, site: Option<Span>, severity: Severity) -> Failure {
        let is_examined = false;
        let state = Mutex::new(State {
            severity,
            is_examined,
        });
        Failure {
            cause,
            origin,
            site,
            state,
        }
    }

    pub fn message(&self) -> String {
        match self.cause {
            Cause::Errno(errno) => format!("{}: {}", self.origin, describe(errno)),
            Cause::Status(status) => format!("{} exited with status {status}", self.origin),
        }
    }

    pub fn severity(&self) -> Severity {
        lock(&self.state).severity
    }

    /// The cause, which the script has now examined.
    pub fn examine(&self) -> Cause {
        lock(&self.state).is_examined = true;
        self.cause
    }

    /// Makes it unexamined again, and at least as severe as `least`.
    pub fn renew(&self, least: Severity) {
        let mut state = lock(&self.state);
        state.is_examined = false;
        state.severity = state.severity.max(least);
    }

    /// Queues it as discarded, unless it has been examined.
    pub fn discard(&self) {
        let mut state = lock(&self.state);
        if state.is_examined || state.severity == Severity::Silent || self.cause == Cause::Status(0)
        {
            return;
        }
        state.is_examined = true;
        let discarded = Discarded {
            cause: self.cause,
            message: self.message(),
            site: self.site,
            severity: state.severity,
        };
        DISCARDED.with_borrow_mut(|queue| queue.push(discarded));
    }
}

impl Drop for Failure {
    fn drop(&mut self) {
        self.discard();
    }
}

impl Value {
    /// The failures in this value and in its lists and tables, at any depth.
    pub fn failures(&self) -> Vec<&Failure> {
        let (mut pending, mut found) = (vec![self], Vec::new());
        while let Some(value) = pending.pop() {
            match value {
                Value::SysError(failure) | Value::Status(_, failure) => found.push(&**failure),
                Value::List(items) | Value::Several(items) => pending.extend(items.iter()),
                Value::Table(table) => pending.extend(table.values()),
                _ => {}
            }
        }
        found.reverse();
        found
    }

    /// Drops the result of a statement. Here a failed read counts too, since the statement was run
    /// for its effect.
    pub fn discard(self) {
        if let Value::SysError(failure) = &self {
            let mut state = lock(&failure.state);
            if state.severity == Severity::Silent {
                state.severity = Severity::Fails;
            }
        }
    }

    /// An equal value for a contract to test, which leaves this one unexamined.
    pub fn for_contract(&self) -> Value {
        match self {
            Value::Status(status, _) => Value::Integer((*status).into()),
            Value::SysError(it) => {
                let copy = Failure::new(it.cause, it.origin.clone(), it.site, Severity::Silent);
                Value::SysError(copy.into())
            }
            _ => self.clone(),
        }
    }
}
