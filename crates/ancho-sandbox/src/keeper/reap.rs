//! Waiting for the program, as its parent and that of its orphans, and killing what is left.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use ancho_errors::{Failure, Stage};
use ancho_limits::Meter;
use ancho_sys::Errno;
use ancho_sys::signal::{self, Signal, SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions};

use super::build_view::Guarded;
use super::orders::Outcome;

/// How long what the program leaves running has to finish, as a `tee` of its output must.
const GRACE: Duration = Duration::from_secs(1);
/// Orphans can die faster than they are reaped, and must hold off no limit.
const REAPED_AT_ONCE: usize = 16;
/// Waits for children that raise no `SIGCHLD` too.
const EVERY_KIND: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);
/// The keeper is in no group with the program, so one of these was aimed at the keeper, as by
/// someone who signals every process of ancho's. It is passed on.
const ENDING: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

/// The wait for one program.
pub(super) struct Watch {
    program: Pid,
    /// Its wait status, once it has been reaped.
    status: Option<i32>,
    started: Instant,
    /// The timeout, and once the program has ended, the end of the [`GRACE`] if that is sooner.
    deadline: Option<Instant>,
    signals: SignalQueue,
    meter: Option<Meter>,
    guarded: Vec<Guarded>,
}

/// Whether the keeper has children after a round of reaping.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Children {
    Running,
    /// More may wait to be reaped.
    Unreaped,
    Gone,
}

impl Watch {
    /// Call it once the keeper has left the launcher's process group.
    pub(super) fn new(
        program: Pid,
        timeout: Option<Duration>,
        mut meter: Option<Meter>,
        guarded: Vec<Guarded>,
    ) -> Result<Watch, Errno> {
        // These were sent to the group, and the launcher passes them on.
        SignalQueue::open(SignalSet::of(&ENDING))?.take_all();
        let started = Instant::now();
        let deadline = timeout.and_then(|timeout| started.checked_add(timeout));
        if let Some(deadline) = deadline {
            // A keeper that has been stopped must still end the run in time.
            signal::continue_after(deadline - started)?;
        }
        if let Some(meter) = &mut meter {
            meter.start(program);
        }
        let own = [Signal::CHILD, Signal::CONT, Signal::IO];
        Ok(Watch {
            program,
            status: None,
            started,
            deadline,
            signals: SignalQueue::open(SignalSet::of(&[&own[..], &ENDING].concat()))?,
            meter,
            guarded,
        })
    }

    /// Waits until the sandbox is empty, its time is up, it passes a limit, or one of `dismissals` is
    /// readable. Each signal that stops the program is written to `stops`, which never blocks.
    pub(super) fn run(
        mut self,
        proc: BorrowedFd<'_>,
        stops: BorrowedFd<'_>,
        dismissals: [BorrowedFd<'_>; 2],
    ) -> Result<Outcome, Failure> {
        let mut children = self.reap(stops)?;
        while children != Children::Gone
            && !self.is_late()
            && !self.meter.as_mut().is_some_and(|it| it.is_breached(proc))
            && !self.is_dismissed(dismissals, children)?
        {
            self.take_signals()?;
            children = self.reap(stops)?;
        }
        let mut killed = Vec::new();
        if self.status.is_some() && children != Children::Gone {
            killed = ancho_limits::names_of_descendants(proc);
        } else if self.status.is_none() && !self.is_late() {
            self.status = Some(Signal::KILL.as_raw());
        }
        Ok(Outcome {
            status: self.status,
            wall_time: self.started.elapsed(),
            measurement: self.meter.map(|meter| meter.finish(proc)),
            killed,
        })
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|end| Instant::now() >= end)
    }

    fn reap(&mut self, stops: BorrowedFd<'_>) -> Result<Children, Errno> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | EVERY_KIND;
        for _ in 0..REAPED_AT_ONCE {
            let (child, status) = match rustix::process::wait(options) {
                Ok(Some(change)) => change,
                Ok(None) => return Ok(Children::Running),
                Err(Errno::CHILD) => return Ok(Children::Gone),
                Err(errno) => return Err(errno),
            };
            if child != self.program || self.status.is_some() {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                let _ = rustix::io::write(stops, &[signal as u8]);
            } else {
                self.status = Some(status.as_raw());
                let end = Instant::now() + GRACE;
                self.deadline = Some(self.deadline.map_or(end, |timeout| timeout.min(end)));
            }
        }
        Ok(Children::Unreaped)
    }

    /// Sleeps until there is something to do, and says whether one of `dismissals` is readable.
    fn is_dismissed(&self, dismissals: [BorrowedFd<'_>; 2], left: Children) -> Result<bool, Errno> {
        let now = Instant::now();
        let mut wakes = vec![self.deadline, self.meter.as_ref().map(Meter::due)];
        if left == Children::Unreaped {
            wakes.push(Some(now));
        }
        let wake = wakes.into_iter().flatten().min();
        let timeout = wake.and_then(|wake| wake.saturating_duration_since(now).try_into().ok());
        let mut ready = [dismissals[0], dismissals[1], self.signals.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, timeout.as_ref()))?;
        Ok(ready[..2].iter().any(|fd| !fd.revents().is_empty()))
    }

    fn take_signals(&self) -> Result<(), Failure> {
        for received in self.signals.take_all() {
            if received.signal == Signal::IO {
                for name in &self.guarded {
                    name.restore().map_err(Stage::Guard.failed())?;
                }
            } else if ENDING.contains(&received.signal) && self.status.is_none() {
                rustix::process::kill_process(self.program, received.signal)?;
            }
        }
        Ok(())
    }
}

/// Kills every process that the keeper keeps.
pub(super) fn kill_all(has_view: bool) {
    if has_view && rustix::process::getpid().is_init() {
        // This is `kill(-1)`, in a PID namespace that holds only the sandbox. The kernel reaps them
        // all before it reports the keeper's end.
        let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
    } else {
        sweep(&[]);
    }
}

/// Kills and reaps the calling thread's children, but for `spared`, until none is left. In a
/// subreaper that reaches every descendant, because each death hands it the next generation.
///
/// A child's number cannot be reused before its parent reaps it, so no stranger is ever hit.
pub(crate) fn sweep(spared: &[Pid]) {
    // A victim may have to wait for a tracer anywhere in the list, so all are killed before any is
    // reaped, and none is waited for.
    loop {
        let mut victims = children();
        victims.retain(|child| {
            !spared.contains(child) && rustix::process::kill_process(*child, Signal::KILL).is_ok()
        });
        if victims.is_empty() {
            return;
        }
        let mut has_reaped = false;
        for victim in victims {
            let reaped = rustix::process::waitpid(Some(victim), EVERY_KIND | WaitOptions::NOHANG);
            has_reaped |= matches!(reaped, Ok(Some(_)));
        }
        if !has_reaped {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

/// The children of the calling thread.
pub(crate) fn children() -> Vec<Pid> {
    let list = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    let numbers = list.split_whitespace().flat_map(str::parse);
    numbers.filter_map(Pid::from_raw).collect()
}
