//! Sees a run in a kept view through. A short one takes no thread, no agent and no record.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ancho_agent::{Agent, Family};
use ancho_policy::Engine;
use ancho_sys::launch::reuse::{Ending, Reusable, Running};
use ancho_sys::signal::{Signal, SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags};

use crate::child::spawn_thread;
use crate::inspect::Origin;
use crate::nest::Nesting;
use crate::plan::Visit;
use crate::relay::Relay;
use crate::{Error, Report, Verdict};

const SHORT_RUN: Duration = Duration::from_millis(20);
/// How long a run's first output may wait in its pipe, in case the run ends by then.
const FIRST_OUTPUT: Duration = Duration::from_millis(4);
/// How long output may wait for its reader once the run's time is up.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Event {
    End,
    Call,
    Output,
    Time,
}

fn next(running: &Running, relays: &[Relay], at_most: Option<Duration>) -> Event {
    let ends = running.ended().map(|fd| (fd, Event::End));
    let outputs = relays.iter().map(|relay| (relay.as_fd(), Event::Output));
    let sources: Vec<(BorrowedFd<'_>, Event)> = ends
        .into_iter()
        .chain([(running.calls(), Event::Call)])
        .chain(outputs)
        .collect();
    let watch = |(fd, _): &(_, Event)| PollFd::from_borrowed_fd(*fd, PollFlags::IN);
    let mut ready: Vec<_> = sources.iter().map(watch).collect();
    let at_most = at_most.and_then(|time| time.try_into().ok());
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, at_most.as_ref()));
    match ready.iter().position(|fd| !fd.revents().is_empty()) {
        // The listener hangs up when the starter ends.
        Some(index) if ready[index].revents() == PollFlags::HUP => Event::End,
        Some(index) => sources[index].1,
        None => Event::Time,
    }
}

/// All that a sandbox of its own has from the start.
struct Staff {
    agent: Arc<Agent>,
    has_served: bool,
    nesting: Nesting,
    _record: Option<File>,
}

impl Staff {
    fn new(visit: &mut Visit<'_>, running: &Running) -> Result<Staff, Error> {
        let (plan, terms) = visit.whole()?;
        let (starter, confined) = running
            .confined()
            .map_err(|errno| Error::cannot("start the agent", errno))?;
        let origin = Origin {
            policy: visit.command.policy.clone(),
            terms,
            asks: false,
        };
        let keeper = running.keeper().as_raw_pid();
        Ok(Staff {
            _record: origin.publish(keeper, Engine::View, &plan.agent, None).ok(),
            agent: Agent::new(plan.agent, Family::of(starter), confined),
            has_served: false,
            nesting: plan.nesting,
        })
    }

    fn serve(&mut self) -> Result<(), Error> {
        let agent = Arc::clone(&self.agent);
        self.has_served = true;
        spawn_thread(move || {
            // A privileged agent must never serve.
            if ancho_sys::privilege::drop_capabilities().is_ok() {
                agent.serve();
            }
        })
    }
}

/// The run's output, on its way to the pipes that it shares with others.
struct Output {
    waiting: Vec<Relay>,
    /// Disconnects when every relay that has a thread has delivered the last of its output.
    delivered: Option<mpsc::Receiver<()>>,
}

impl Output {
    fn start_threads(&mut self) -> Result<(), Error> {
        let (running, delivered) = mpsc::channel();
        self.delivered.get_or_insert(delivered);
        self.waiting.drain(..).try_for_each(|relay| {
            let running = running.clone();
            spawn_thread(move || drop((relay.run(), running)))
        })
    }

    /// Delivers the rest, once nothing can write any more.
    fn finish(mut self, time_left: Option<Duration>) -> Result<(), Error> {
        if time_left.is_some() {
            self.start_threads()?;
        }
        let broken = SignalSet::of(&[Signal::PIPE]);
        let mask = broken.block();
        for relay in self.waiting {
            if relay.run().is_err() {
                let _ = SignalQueue::open(broken).map(|queue| queue.take());
            }
        }
        mask.set_mask();
        match (self.delivered, time_left) {
            (Some(delivered), Some(left)) => drop(delivered.recv_timeout(left.max(LAST_OUTPUT))),
            (Some(delivered), None) => drop(delivered.recv()),
            (None, _) => {}
        }
        Ok(())
    }
}

/// Waits until the run has ended, or until its agent serves it.
fn supervise(
    visit: &mut Visit<'_>,
    running: &Running,
    output: &mut Output,
) -> Result<Option<Staff>, Error> {
    let mut event = next(running, &[], Some(FIRST_OUTPUT));
    if event == Event::Time {
        event = next(running, &output.waiting, Some(SHORT_RUN));
    }
    if event == Event::Output {
        output.start_threads()?;
        event = next(running, &[], Some(SHORT_RUN));
    }
    if event == Event::End {
        return Ok(None);
    }
    output.start_threads()?;
    let mut staff = Staff::new(visit, running)?;
    if next(running, &[], None) != Event::End {
        staff.serve()?;
    }
    Ok(Some(staff))
}

/// The run's report, unless its program was never executed, and the view if it can take another.
pub(super) fn attend(
    mut visit: Visit<'_>,
    running: Running,
    relays: Vec<Relay>,
) -> (Option<Result<Report, Error>>, Option<Reusable>) {
    let started = Instant::now();
    let mut output = Output {
        waiting: relays,
        delivered: None,
    };
    let staff = match supervise(&mut visit, &running, &mut output) {
        Ok(staff) => staff,
        Err(error) => return (Some(Err(error)), None),
    };
    let (ending, view) = running.wait();
    let wall_time = started.elapsed();
    // An agent that has received from the listener would decide the next run's calls too.
    let view = view.filter(|_| staff.as_ref().is_none_or(|staff| !staff.has_served));
    if let Some(staff) = staff {
        staff.agent.stop();
        drop(staff.nesting);
        staff.agent.flush_connections();
    }
    let (status, usage) = match ending {
        Ending::Ended(status, usage) => (status, usage),
        Ending::NotStarted => return (None, None),
        Ending::Killed => {
            let cause = "the run was ended: the process that kept it was killed";
            return (Some(Err(Error::refused(cause))), None);
        }
    };
    let (verdict, exit_code) = visit.enforcement.judge(Verdict::of(status), usage);
    let timeout = visit.command.policy.limits.timeout;
    let delivered = output.finish(timeout.map(|timeout| timeout.saturating_sub(wall_time)));
    let report = delivered.map(|()| Report {
        verdict,
        exit_code,
        engine: Engine::View,
        wall_time,
        usage: None,
        limits: visit.enforcement.account(verdict, usage),
        unsaved: Vec::new(),
        interrupted: false,
    });
    (Some(report), view)
}
