//! Starting the keeper. That of a view starts before there is a plan, and works while it is made.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use rustix::process::{Pid, Signal};

use super::cells::Bell;
use super::clone::Process;
use super::meter::{Counter, Meter};
use super::shared::{Orders, Post, Shared};
use super::{Failure, Launched, Plan, Stage, Step, keeper, placement};
use crate::landlock::Ruleset;
use crate::{Errno, raw};

/// A keeper that has been started. Dropping it waits for it, and ends one that has no orders.
#[derive(Debug)]
pub(super) struct Keeper {
    pub(super) process: Process,
    pub(super) shared: Arc<Shared>,
}

impl Keeper {
    fn start(namespaces: i32, shared: Shared) -> Result<Keeper, Errno> {
        let shared = Arc::new(shared);
        // SAFETY: `keeper::main` makes raw calls only, and `shared` is kept until the keeper has
        // ended. In a view that is after the program has, and otherwise `Launched` sees to it.
        let process = unsafe { Process::start(namespaces, keeper::main, &*shared) }?;
        Ok(Keeper { process, shared })
    }

    fn tell(&self, change: impl FnOnce(&Post)) {
        if let Some(post) = &self.shared.post {
            change(post);
            let _ = post.bell.ring();
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if self.shared.orders.get().is_none() {
            // Killed, it could leave a descriptor open in the host's table.
            self.tell(|post| post.is_closed.store(true, SeqCst));
            self.process.signal(Signal::CONT);
        }
        self.process.wait();
        for slot in [&self.shared.program_fd, &self.shared.root] {
            drop(slot.take_descriptor());
        }
    }
}

/// New user, mount and PID namespaces, whose keeper waits to be told what to build in them.
#[derive(Debug)]
pub struct Site {
    keeper: Keeper,
    counter: Option<Counter>,
}

impl Site {
    /// Starts the keeper, which outlives the calling thread. `identity` maps the user and group.
    /// `limits_cpu` says whether the plan will have [`Bounds::cpu`](super::Bounds::cpu).
    pub fn open(identity: Vec<Step>, limits_cpu: bool) -> Result<Site, Failure> {
        let counter = limits_cpu.then(|| Counter::open(None).ok()).flatten();
        Site::start(identity, counter, placement::send_elsewhere)
    }

    fn start(
        identity: Vec<Step>,
        counter: Option<Counter>,
        place: fn(Pid) -> Result<(), Errno>,
    ) -> Result<Site, Failure> {
        let start = || {
            let post = Post {
                identity,
                is_placed: AtomicBool::new(false),
                steps: OnceLock::new(),
                is_closed: AtomicBool::new(false),
                bell: Bell::new()?,
            };
            let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID;
            let keeper = Keeper::start(namespaces, Shared::new(Some(post))?)?;
            place(keeper.process.pid())?;
            keeper.tell(|post| post.is_placed.store(true, SeqCst));
            Ok(Site { keeper, counter })
        };
        start().map_err(Stage::Process.failed())
    }

    /// Has the keeper start on `steps`, which add their rules to `ruleset`, the plan's. The
    /// last is [`Step::Enter`].
    pub fn build(self, steps: Vec<Step>, ruleset: Arc<Ruleset>) -> View {
        self.keeper
            .tell(|post| _ = post.steps.set((steps, ruleset)));
        View(self)
    }
}

/// A view that is being built.
#[derive(Debug)]
pub struct View(Site);

impl Plan {
    /// Starts the program in `view`. Without one this starts the keeper too, which then inherits
    /// the calling thread's confinement, and outlives that thread.
    pub fn launch(self, view: Option<View>) -> Result<Launched, Failure> {
        let keeper = match view {
            Some(View(site)) => self.launch_at(site),
            None => self.launch_in_place(),
        };
        keeper.map(Launched::new).map_err(Stage::Process.failed())
    }

    fn launch_at(self, Site { keeper, counter }: Site) -> Result<Keeper, Errno> {
        let orders = self.into_orders(|| counter)?;
        keeper.tell(|_| _ = keeper.shared.orders.set(orders));
        keeper.shared.ordered.open();
        Ok(keeper)
    }

    fn launch_in_place(self) -> Result<Keeper, Errno> {
        let shared = Shared::new(None)?;
        let _ = shared
            .orders
            .set(self.into_orders(|| Counter::open(None).ok())?);
        Keeper::start(0, shared)
    }

    fn into_orders(mut self, counter: impl FnOnce() -> Option<Counter>) -> Result<Orders, Errno> {
        let meter = self.bounds.take().map(|bounds| Meter::new(bounds, counter));
        Ok(Orders {
            arguments: raw::pointers(&self.arguments),
            environment: raw::pointers(&self.environment),
            meter: meter.transpose()?,
            plan: self,
        })
    }
}
