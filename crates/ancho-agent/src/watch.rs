//! Telling someone what a sandbox was allowed and refused.

use std::fmt::Debug;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Mutex;

use ancho_policy::{Authority, NetworkAccess, Rights};

use crate::call::{Call, Reply};
use crate::table::Handler;
use crate::{Agent, Namespace, Result, Status, lock, revisable};

/// Who made a call.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// The process, as the host numbers it.
    pub process: i32,
    /// The name that it gives itself.
    pub name: String,
}

/// Rights on a file that a call was refused.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The file, or the name that was to be made, moved or removed.
    pub path: PathBuf,
    /// What was missing.
    pub wanted: Rights,
    /// The rights that the sandbox has there.
    pub held: Rights,
    /// Where the host has the file, or would.
    pub on_host: PathBuf,
    /// Whether a denial covers the path.
    pub is_denied: bool,
    /// Whether the name was made up on the spot, as by `mkstemp`.
    pub is_temporary: bool,
}

/// What is told of a sandbox's calls. The caller waits meanwhile.
pub trait Watcher: Debug + Send + Sync {
    /// Whether to be told of what is allowed.
    fn wants_allowed(&self) -> bool;

    /// `caller` has used `rights` on `path`.
    fn allowed(&self, caller: &Caller, path: PathBuf, rights: Rights);

    /// `caller` is about to be refused, unless `appeal` changes that.
    fn refused(&self, caller: &Caller, refusal: Refusal, appeal: &mut Appeal<'_, '_>);

    /// `caller` has done `access`.
    fn allowed_network(&self, caller: &Caller, access: &NetworkAccess);

    /// Whether `caller` may do `access`, though the policy says no.
    fn approves_network(&self, caller: &Caller, access: &NetworkAccess) -> bool;

    /// `caller` is refused `access`.
    fn refused_network(&self, caller: &Caller, access: &NetworkAccess);

    /// What `/dev/tty` opens in place of the terminal that controls the agent.
    fn terminal(&self) -> Option<BorrowedFd<'_>>;
}

/// A watcher, and what it has changed.
#[derive(Debug)]
pub struct Watch {
    watcher: Box<dyn Watcher>,
    /// The number of the revision that decides new calls.
    lasting: Mutex<usize>,
}

impl Watch {
    /// Watches with `watcher`.
    pub fn new(watcher: impl Watcher + 'static) -> Watch {
        Watch {
            watcher: Box::new(watcher),
            lasting: Mutex::new(0),
        }
    }
}

/// The files that a sandbox has, and its rights on them.
pub type Tree = (Authority, Namespace);

/// A refused call that has not been answered yet.
pub struct Appeal<'a, 'c> {
    call: &'a Call<'c>,
    watch: &'a Watch,
    handler: Handler,
    result: Result<Reply>,
}

impl Appeal<'_, '_> {
    /// Has `tree` decide every call from now on.
    pub fn adopt(&self, tree: Tree) {
        let mut lasting = lock(&self.watch.lasting);
        *lasting = self.push(tree);
    }

    /// Decides the call afresh, by `tree` if one is given. Returns what is still refused.
    pub fn retry(&mut self, tree: Option<Tree>) -> Option<Refusal> {
        let lasting = lock(&self.watch.lasting);
        revisable::choose(tree.map_or(*lasting, |tree| self.push(tree)));
        drop(lasting);
        self.call.trail.start();
        self.result = (self.handler)(self.call);
        self.call.take_refusal(self.result.is_ok())
    }

    fn push(&self, (authority, namespace): Tree) -> usize {
        let setup = &self.call.agent.setup;
        setup.authority.push(authority);
        setup.namespace.push(namespace)
    }
}

impl Call<'_> {
    /// Runs `handler`, and tells the watcher, if there is one, how the call fared.
    pub(crate) fn handle(&self, handler: Handler) -> Result<Reply> {
        let Some(watch) = &self.agent.setup.watch else {
            return handler(self);
        };
        let mut appeal = Appeal {
            call: self,
            watch,
            handler,
            result: Ok(Reply::DONE),
        };
        if let Some(refusal) = appeal.retry(None) {
            watch
                .watcher
                .refused(&Caller::of(self.thread), refusal, &mut appeal);
        }
        if watch.watcher.wants_allowed() {
            let allowed = self.take_allowed(appeal.result.is_ok());
            let caller = (!allowed.is_empty()).then(|| Caller::of(self.thread));
            let caller = caller.unwrap_or_default();
            for (path, rights) in allowed {
                watch.watcher.allowed(&caller, path, rights);
            }
        }
        appeal.result
    }
}

impl Agent {
    pub(crate) fn watcher(&self) -> Option<&dyn Watcher> {
        self.setup.watch.as_ref().map(|watch| &*watch.watcher)
    }

    /// Tells the watcher that `thread` is allowed `access`.
    pub(crate) fn note_network(&self, thread: i32, access: impl FnOnce() -> NetworkAccess) {
        if let Some(watcher) = self.watcher().filter(|watcher| watcher.wants_allowed()) {
            watcher.allowed_network(&Caller::of(thread), &access());
        }
    }

    /// Whether the watcher lets `thread` do `access`, which the policy refuses.
    pub(crate) fn appeal_network(&self, thread: i32, access: &NetworkAccess) -> bool {
        let watcher = self.watcher();
        watcher.is_some_and(|watcher| watcher.approves_network(&Caller::of(thread), access))
    }
}

impl Caller {
    pub(crate) fn of(task: i32) -> Caller {
        let thread = Status::of(task).ok();
        let process = thread.as_ref().and_then(|status| status.number("Tgid"));
        let process = process.unwrap_or(task);
        let status = match process == task {
            true => thread,
            false => Status::of(process).ok(),
        };
        let words = status.iter().flat_map(|status| status.words("Name"));
        Caller {
            process,
            name: words.collect::<Vec<_>>().join(" "),
        }
    }
}
