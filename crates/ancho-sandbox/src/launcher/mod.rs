//! Running many short programs, each in a sandbox that is mostly built already.

mod attend;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use ancho_agent::Needs;
use ancho_sys::launch::reuse::Reusable;

use crate::descriptors::Descriptors;
use crate::plan::{Base, Groundwork, Kind};
use crate::{Child, Command, Error, Report};

/// How many programs are remembered.
const MOST_KINDS: usize = 16;
/// How many views may wait for a run. Each holds two processes and ten descriptors.
const MOST_IDLE: usize = 16;
/// How many runs of a program get a sandbox of their own, after one that could use no view twice.
const PAUSE: u32 = 32;

/// Runs commands, and keeps the view and the filter of a program that is run again and again.
///
/// Each run has the authority that [`Command::spawn`] would give it, a Landlock domain of its own,
/// and a new `/tmp`. A view serves one run at a time, and another only if the last has left no
/// process and made no call that the agent decides. A command that is not [exact](Command::exact),
/// or that asks for more than grants, descriptors and limits, is simply spawned.
///
/// A run may see the former version of a file in `/etc` that was replaced in the last second. The
/// command's pipes and sockets may stay open until it has ended, even if the program closes them.
#[derive(Debug, Default)]
pub struct Launcher {
    stock: Mutex<Stock>,
    /// For the first command, which waits while it is being laid.
    groundwork: Mutex<Anticipation>,
}

#[derive(Debug, Default)]
enum Anticipation {
    #[default]
    Unbegun,
    Laid(Box<Groundwork>),
    Over,
}

#[derive(Debug, Default)]
struct Stock {
    /// The latest first.
    known: VecDeque<Known>,
    /// The longest idle first.
    idle: VecDeque<Idle>,
    /// Whether this host, or the sandbox that this process is in, has refused a view.
    is_refused: bool,
}

/// A kind of command that has been run.
#[derive(Debug)]
struct Known {
    kind: Kind,
    base: Option<Arc<Base>>,
    /// How many more runs get a sandbox of their own.
    pause: u32,
}

#[derive(Debug)]
struct Idle {
    base: Arc<Base>,
    needs: Needs,
    view: Reusable,
}

impl Launcher {
    /// Runs `command`, and waits until it has ended, and with it every process that it started.
    /// The report says what the run used only if the command is [measured](Command::measure).
    pub fn run(&self, command: Command) -> Result<Report, Error> {
        let is_measured = command.is_measured;
        let report = match self.run_in_kept_view(&command) {
            Some(report) => report,
            None => self.run_alone(command),
        }?;
        Ok(Report {
            usage: report.usage.filter(|_| is_measured),
            ..report
        })
    }

    /// Begins the view of a first command that will have the system, on another processor. Call it
    /// right after starting the thread that will come up with that command, and with nothing
    /// else to do.
    #[doc(hidden)]
    pub fn anticipate(&self) {
        let mut anticipation = crate::lock(&self.groundwork);
        if matches!(*anticipation, Anticipation::Unbegun)
            && ancho_sys::launch::step_aside()
            && let Some((groundwork, rouse)) = Groundwork::lay()
        {
            *anticipation = Anticipation::Laid(Box::new(groundwork));
            // The command would otherwise wait for this thread, and this thread for the mounts.
            drop(anticipation);
            rouse();
        }
    }

    fn run_alone(&self, command: Command) -> Result<Report, Error> {
        let groundwork = std::mem::replace(&mut *crate::lock(&self.groundwork), Anticipation::Over);
        let groundwork = match groundwork {
            Anticipation::Laid(groundwork) if Groundwork::suits(&command) => Some(*groundwork),
            _ => None,
        };
        crate::command::refuse_within_sandbox()?;
        Child::start_unattended(command, groundwork, Default::default())?.attend()
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        crate::lock(&self.stock)
    }

    /// Gives `None` if the program has not been executed, for whatever reason. A sandbox of its
    /// own then runs it, or says what is wrong.
    fn run_in_kept_view(&self, command: &Command) -> Option<Result<Report, Error>> {
        let kind = Kind::of(command)?;
        self.stock().admit(kind).then_some(())?;
        let descriptors = Descriptors::gather(command).ok()?;
        // A FIFO's peer must see it close when the program closes it.
        (descriptors.terminal().is_none() && !descriptors.has_named_fifo()).then_some(())?;
        let base = self.base(command, &descriptors)?;
        let (visit, run, relays) = base.visit(command, descriptors)?;
        let needs = visit.needs;
        let kept = self.stock().take(&base, needs);
        let is_new = kept.is_none();
        let view = kept.or_else(|| self.build(&base, needs))?;
        let (report, view) = attend::attend(visit, view.start(run).ok()?, relays);
        let mut stock = self.stock();
        let surplus = match view {
            Some(view) => stock.keep(Idle { base, needs, view }),
            None if is_new => stock.pause(&base).and(None),
            None => None,
        };
        // Ending a view takes a while, for which no other thread need wait.
        drop((stock, surplus));
        report
    }

    /// The base for `command`, which is made anew if the host has changed.
    fn base(&self, command: &Command, descriptors: &Descriptors) -> Option<Arc<Base>> {
        let kind = Kind::of(command)?;
        let mut stock = self.stock();
        let known = stock.known.iter_mut().find(|known| known.kind == kind)?;
        let former = known.base.take_if(|base| !base.is_current());
        if known.base.is_none() {
            known.base = Base::new(&kind, descriptors).map(Arc::new);
            known.pause = if known.base.is_none() { PAUSE } else { 0 };
        }
        let base = known.base.clone();
        let outdated = former.map(|_| stock.take_outdated());
        drop((stock, outdated));
        base
    }

    fn build(&self, base: &Base, needs: Needs) -> Option<Reusable> {
        let frame = base
            .frame(needs)
            .filter(|_| crate::nest::connect().is_none());
        let view = frame.and_then(|frame| frame.build().ok());
        self.stock().is_refused |= view.is_none();
        view
    }
}

impl Stock {
    /// Notes a run, and says whether to keep a view for it. A program's first run gets none.
    fn admit(&mut self, kind: Kind) -> bool {
        let place = self.known.iter().position(|known| known.kind == kind);
        let known = place.and_then(|place| self.known.remove(place));
        let mut known = known.unwrap_or(Known {
            kind,
            base: None,
            pause: 1,
        });
        let is_admitted = known.pause == 0 && !self.is_refused;
        known.pause = known.pause.saturating_sub(1);
        self.known.push_front(known);
        self.known.truncate(MOST_KINDS);
        is_admitted
    }

    fn holder(&mut self, base: &Arc<Base>) -> Option<&mut Known> {
        let holds = |known: &&mut Known| known.base.iter().any(|it| Arc::ptr_eq(it, base));
        self.known.iter_mut().find(holds)
    }

    fn pause(&mut self, base: &Arc<Base>) -> Option<()> {
        self.holder(base).map(|known| known.pause = PAUSE)
    }

    fn take(&mut self, base: &Arc<Base>, needs: Needs) -> Option<Reusable> {
        let fits = |idle: &Idle| Arc::ptr_eq(&idle.base, base) && idle.needs == needs;
        let place = self.idle.iter().position(fits)?;
        self.idle.remove(place).map(|idle| idle.view)
    }

    /// Keeps a view, and returns one for which there is no room or no use.
    fn keep(&mut self, idle: Idle) -> Option<Idle> {
        if self.holder(&idle.base).is_none() {
            return Some(idle);
        }
        self.idle.push_back(idle);
        (self.idle.len() > MOST_IDLE).then(|| self.idle.pop_front())?
    }

    fn take_outdated(&mut self) -> VecDeque<Idle> {
        let idle = std::mem::take(&mut self.idle).into_iter();
        let (kept, outdated) = idle.partition(|idle| self.holder(&idle.base).is_some());
        self.idle = kept;
        outdated
    }
}
