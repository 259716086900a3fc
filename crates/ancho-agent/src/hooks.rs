//! Where code outside the agent has a say on a call, or learns of it: rules, `--explain`, `--ask`.

use std::cell::{Ref, RefCell};
use std::ffi::{OsStr, OsString};
use std::fmt::Debug;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ancho_policy::{NetworkAccess, Rights, Target};
use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};

use crate::reply::Reply;
use crate::{Caller, Identity, Result, Tree, lock};

/// What the agent calls while it serves a sandbox. The sandbox's thread waits meanwhile.
///
/// Only [`Hooks::approve_network`] and a wider [`Tree`] can allow what the policy refuses.
pub trait Hooks: Debug + Send + Sync {
    /// Decides on a call that a [`RuleCase`](crate::RuleCase) has trapped. An error refuses it.
    fn check(&self, _audit: &Audit, _operand: Operand<'_>) -> Result<()> {
        Ok(())
    }

    /// Learns that a call has come to `path` for `purpose`, before it is decided. An error fails it.
    fn prepare(&self, _tree: &Tree, _path: &Path, _purpose: Rights) -> Result<()> {
        Ok(())
    }

    /// Looks at a delegated call before its result is delivered, and may have it decided again.
    fn review(&self, _attempt: &mut Attempt<'_>) {}

    /// Whether `thread` may do `access`, which the policy does not grant.
    fn approve_network(&self, _thread: i32, _access: &NetworkAccess) -> bool {
        false
    }

    /// Learns that `thread` was allowed or refused `access`.
    fn note_network(&self, _thread: i32, _access: &NetworkAccess, _is_allowed: bool) {}

    /// Learns that a call is refused with `errno`, by the table or because it has a debugger.
    fn note_refusal(&self, _caller: &Caller, _errno: Errno) {}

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

/// What the hooks are told and asked about one call.
pub struct Audit<'a> {
    /// The thread that made the call.
    pub caller: &'a Caller,
    /// Whether a rule has trapped the call, so that hooks must be shown its operand.
    pub(crate) is_ruled: bool,
    hooks: &'a [Arc<dyn Hooks>],
    events: RefCell<Vec<Event>>,
}

/// A call whose handler has run, and whose result has not been delivered.
pub struct Attempt<'a> {
    /// The call, with the events of the latest attempt.
    pub audit: &'a Audit<'a>,
    tree: Arc<Tree>,
    adopted: &'a Mutex<Arc<Tree>>,
    handler: &'a dyn Fn(&Tree) -> Result<Reply>,
    result: Result<Reply>,
}

impl Attempt<'_> {
    /// The tree that decided the latest attempt.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// The error with which the latest attempt failed.
    pub fn error(&self) -> Option<Errno> {
        self.result.as_ref().err().copied()
    }

    /// Has the call return 0. Nothing is done for it.
    pub fn succeed(&mut self) {
        self.result = Ok(Reply::DONE);
    }

    /// Has `tree` decide every call that starts from now on.
    pub fn adopt(&self, tree: Tree) {
        *lock(self.adopted) = Arc::new(tree);
    }

    /// Decides the call again: by `tree`, or else by the one that was last adopted.
    pub fn retry(&mut self, tree: Option<Tree>) {
        self.tree = tree.map_or_else(|| Arc::clone(&lock(self.adopted)), Arc::new);
        self.audit.events.take();
        self.result = (self.handler)(&self.tree);
    }
}

impl<'a> Audit<'a> {
    pub(crate) fn new(caller: &'a Caller, hooks: &'a [Arc<dyn Hooks>], is_ruled: bool) -> Self {
        Audit {
            caller,
            is_ruled,
            hooks,
            events: RefCell::default(),
        }
    }

    /// Runs `handler` on the `adopted` tree, and lets each hook review the outcome. Returns the
    /// last result, and the tree that gave it.
    pub(crate) fn run(
        &self,
        adopted: &Mutex<Arc<Tree>>,
        handler: &dyn Fn(&Tree) -> Result<Reply>,
    ) -> (Result<Reply>, Arc<Tree>) {
        let tree = Arc::clone(&lock(adopted));
        let mut attempt = Attempt {
            audit: self,
            result: handler(&tree),
            tree,
            adopted,
            handler,
        };
        for hook in self.hooks {
            hook.review(&mut attempt);
        }
        (attempt.result, attempt.tree)
    }

    /// Records an event, if any hook could read it.
    pub fn note(&self, event: impl FnOnce() -> Event) {
        if !self.hooks.is_empty() {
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
            for hook in self.hooks {
                hook.check(self, operand)?;
            }
        }
        Ok(())
    }

    /// Tells each hook that the call has come to `path`, or to its `entry`, for `purpose`.
    pub(crate) fn prepare(
        &self,
        tree: &Tree,
        path: &Path,
        entry: Option<&OsStr>,
        purpose: Rights,
    ) -> Result<()> {
        for hook in self.hooks {
            let path = entry.map_or_else(|| path.to_owned(), |name| path.join(name));
            hook.prepare(tree, &path, purpose)?;
        }
        Ok(())
    }

    /// Notes that the call uses `rights` at `path`.
    pub(crate) fn allow(&self, path: &Path, rights: Rights) {
        self.note(|| Event::Allowed(path.to_owned(), rights));
    }

    /// Notes that the call lacks the `missing` rights at `path`, and gives `errno` back.
    pub(crate) fn refuse(&self, path: &Path, missing: Rights, errno: Errno) -> Errno {
        self.note(|| Event::Refused(path.to_owned(), missing));
        errno
    }

    /// Checks that `held`, the rights at `path`, include `wanted`.
    pub(crate) fn require(&self, path: &Path, held: Rights, wanted: Rights) -> Result<()> {
        if !held.contains(wanted) {
            return Err(self.refuse(path, wanted - held, Errno::ACCESS));
        }
        self.allow(path, wanted);
        Ok(())
    }

    /// What a hook has `/dev/tty` open in place of the terminal that controls the agent.
    pub(crate) fn terminal(&self) -> Option<BorrowedFd<'_>> {
        self.hooks.iter().find_map(|hook| hook.terminal())
    }
}
