//! Where code outside the agent has a say on a call, or learns of it: rules, `--explain`, `--ask`.

use std::cell::Ref;
use std::ffi::OsString;
use std::fmt::Debug;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_policy::{NetworkAccess, Rights, Target};
use rustix::fs::{Mode, OFlags};

use crate::call::{Call, Reply};
use crate::{Identity, Result, Tree, lock};

/// What the agent calls while it serves a sandbox. The sandbox's thread waits meanwhile.
///
/// Only [`Hooks::approve_network`] and a wider [`Tree`] can allow what the policy refuses.
pub trait Hooks: Debug + Send + Sync {
    /// Decides on a call that a [`RuleCase`](crate::RuleCase) has trapped. An error refuses it.
    fn check(&self, _call: &Call, _operand: Operand<'_>) -> Result<()> {
        Ok(())
    }

    /// Looks at a delegated call before its result is delivered, and may have it decided again.
    fn review(&self, _attempt: &mut Attempt<'_, '_>) {}

    /// Whether `thread` may do `access`, which the policy does not grant.
    fn approve_network(&self, _thread: i32, _access: &NetworkAccess) -> bool {
        false
    }

    /// Learns that `thread` was allowed or refused `access`.
    fn note_network(&self, _thread: i32, _access: &NetworkAccess, _is_allowed: bool) {}

    /// What `/dev/tty` opens in place of the terminal that controls the agent.
    fn terminal(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// What a call is about to be made on. The handler has resolved it and holds it, so neither the
/// caller's memory nor the file system can change it before the call.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// Nothing but its registers.
    Registers,
    /// The file at this path.
    File(&'a Path),
    /// A socket's address, if it names one.
    Address(Option<&'a Target>),
    /// A program. A script is followed by its interpreter.
    Program {
        /// Its path.
        path: &'a Path,
        /// Its file.
        file: Identity,
        /// What an interpreter gets in place of the zeroth argument.
        prefix: &'a [Vec<u8>],
        /// Where the caller has the arguments.
        argv: u64,
    },
    /// This process, which has executed a program and not yet run it. An error kills it.
    NewImage(i32),
}

/// One step of deciding a call.
#[derive(Clone, Debug)]
pub enum Event {
    /// The call is an open with these flags and this mode, which wants these rights.
    Opening(OFlags, Mode, Rights),
    /// It would make, move or remove this name.
    Entry(PathBuf),
    /// It has used these rights.
    Allowed(PathBuf, Rights),
    /// It lacks these rights.
    Refused(PathBuf, Rights),
    /// A hook has allowed this file.
    FileChecked(PathBuf),
    /// A hook has allowed this program, with the caller's arguments and then those that it gets.
    ProgramChecked(Identity, Vec<OsString>, Vec<OsString>),
}

/// A call whose handler has run, and whose result has not been delivered.
pub struct Attempt<'a, 'c> {
    call: &'a mut Call<'c>,
    handler: &'a dyn Fn(&Call) -> Result<Reply>,
    result: Result<Reply>,
}

impl<'c> Attempt<'_, 'c> {
    /// The call, with the events of the latest attempt.
    pub fn call(&self) -> &Call<'c> {
        self.call
    }

    /// Whether the latest attempt succeeded.
    pub fn succeeded(&self) -> bool {
        self.result.is_ok()
    }

    /// Has `tree` decide every call that starts from now on.
    pub fn adopt(&self, tree: Tree) {
        *lock(&self.call.agent.tree) = Arc::new(tree);
    }

    /// Decides the call again: by `tree`, or else by the one that was last adopted.
    pub fn retry(&mut self, tree: Option<Tree>) {
        self.call.tree = tree.map_or_else(|| self.call.agent.tree(), Arc::new);
        self.call.events.take();
        self.result = (self.handler)(self.call);
    }
}

impl Call<'_> {
    /// Runs `handler`, and lets each hook review the outcome.
    pub(crate) fn run(&mut self, handler: &dyn Fn(&Call) -> Result<Reply>) -> Result<Reply> {
        let hooks = &self.agent.setup.hooks;
        let mut attempt = Attempt {
            result: handler(self),
            call: self,
            handler,
        };
        for hook in hooks {
            hook.review(&mut attempt);
        }
        attempt.result
    }

    /// Whether anything reads the call's events.
    pub(crate) fn has_hooks(&self) -> bool {
        !self.agent.setup.hooks.is_empty()
    }

    /// Records an event, if anything reads them.
    pub fn note(&self, event: impl FnOnce() -> Event) {
        if self.has_hooks() {
            let event = event();
            self.events.borrow_mut().push(event);
        }
    }

    /// The events so far, oldest first.
    pub fn events(&self) -> Ref<'_, Vec<Event>> {
        self.events.borrow()
    }

    /// Asks each hook about `operand`, if a rule has trapped this call.
    pub(crate) fn check(&self, operand: Operand<'_>) -> Result<()> {
        if self.is_ruled {
            for hook in &self.agent.setup.hooks {
                hook.check(self, operand)?;
            }
        }
        Ok(())
    }
}
