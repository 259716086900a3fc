//! Sees a run in a kept view through. A short one takes no thread, no agent and no record.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ancho_agent::{Agent, Family};
use ancho_policy::Engine;
use ancho_sys::launch::reuse::{Ending, Reusable, Running};
use rustix::event::{PollFd, PollFlags};

use crate::child::{SHORT_RUN, dismiss, keeper_was_killed};
use crate::inspect::Origin;
use crate::nest::Nesting;
use crate::plan::Visit;
use crate::relay::{Output, Relay};
use crate::{Error, Report, Verdict, thread};

/// How long a run's first output may wait in its pipe, in case the run ends by then.
const FIRST_OUTPUT: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Event {
    End,
    Call,
    Output,
    Time,
}

fn next(running: &Running, output: Option<&Output>, at_most: Option<Duration>) -> Event {
    let ends = running.ended().map(|fd| (fd, Event::End));
    let outputs = output.into_iter().flat_map(Output::unattended);
    let sources: Vec<(BorrowedFd<'_>, Event)> = ends
        .into_iter()
        .chain([(running.calls(), Event::Call)])
        .chain(outputs.map(|fd| (fd, Event::Output)))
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
        let (setup, nesting, terms) = visit.whole()?;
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
            _record: origin.publish(keeper, Engine::View, &setup, None).ok(),
            agent: Agent::new(setup, Family::of(starter), confined),
            has_served: false,
            nesting,
        })
    }

    fn serve(&mut self) -> Result<(), Error> {
        self.has_served = true;
        thread::serve(&self.agent)
    }
}

/// Waits until the run has ended, or until its agent serves it.
fn supervise(
    visit: &mut Visit<'_>,
    running: &Running,
    output: &mut Output,
) -> Result<Option<Staff>, Error> {
    let mut event = next(running, None, Some(FIRST_OUTPUT));
    if event == Event::Time {
        event = next(running, Some(output), Some(SHORT_RUN));
    }
    if event == Event::Output {
        output.start_threads()?;
        event = next(running, None, Some(SHORT_RUN));
    }
    if event == Event::End {
        return Ok(None);
    }
    output.start_threads()?;
    let mut staff = Staff::new(visit, running)?;
    if next(running, None, None) != Event::End {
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
    let mut output = Output::new(relays);
    let staff = match supervise(&mut visit, &running, &mut output) {
        Ok(staff) => staff,
        Err(error) => return (Some(Err(error)), None),
    };
    let (ending, view) = running.wait();
    let wall_time = started.elapsed();
    // An agent that has received from the listener would decide the next run's calls too.
    let view = view.filter(|_| staff.as_ref().is_none_or(|staff| !staff.has_served));
    if let Some(staff) = staff {
        dismiss(&staff.agent, Some(staff.nesting));
    }
    let (status, usage) = match ending {
        Ending::Ended(status, usage) => (status, usage),
        Ending::NotStarted => return (None, None),
        Ending::Killed => return (Some(Err(keeper_was_killed())), None),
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
