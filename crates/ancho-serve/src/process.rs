//! One command, seen from outside. Its worker may lie, stall or vanish at any point.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use ancho_sandbox::Verdict;
use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags};
use rustix::pipe::{PipeFlags, pipe_with};
use serde::{Deserialize, Serialize};

use crate::Ending;
use crate::pumps::Pump;
use crate::wire::{self, Ended, Job, Order, Started, Step, Stream, Wire};

/// How long a worker has to kill a command, or to finish a message that it has begun.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a worker has to start a command that has no timeout.
pub(crate) const START_PATIENCE: Duration = Duration::from_secs(30);
/// How long what a command leaves running may add to its output, as a `tee` of it must.
const GRACE: Duration = Duration::from_secs(1);
/// The kernel's default limit on the size of a pipe. No more can be waiting when the grace ends.
const LARGEST_PIPE: usize = 1 << 20;

/// A command that has started.
pub struct Process<'a> {
    worker: BorrowedFd<'a>,
    started: Instant,
    timeout: Option<Duration>,
    /// When the worker must have said that the command has ended.
    deadline: Option<Instant>,
    was_killed: bool,
    /// Its number in the sandbox.
    pub pid: i32,
    /// The outer end of each [`Stream::Pipe`]. That of standard input does not block.
    pub pipes: [Option<OwnedFd>; 3],
    /// The master of its pty, which does not block.
    pub terminal: Option<OwnedFd>,
}

/// Why a command did not start.
#[derive(Clone, Copy, Debug)]
pub enum Unstarted {
    /// A call failed. The worker can be used again.
    Failed(Step, Errno),
    /// The worker is [lost](Release::Lost).
    Lost,
}

/// The state in which a command leaves its worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Release {
    /// It can run another.
    Reusable,
    /// It has exited, and left processes running.
    Spent,
    /// Something sent the command `SIGKILL`, which may be the start of the sandbox's end.
    Killed,
    /// It has died or stalled, so nothing can tell the command's processes from the others.
    Lost,
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    /// What ended it.
    pub verdict: Verdict,
    /// The status with which `ancho run` would exit.
    pub exit_code: u8,
    /// The signal that killed it.
    pub signal: Option<i32>,
    /// The time from its start to its end.
    pub wall_time: Duration,
    /// The processor time of its processes that have ended, and the peak memory of the largest.
    pub usage: Option<(Duration, u64)>,
    /// What became of the worker.
    pub release: Release,
    /// The outputs that a background process still holds. Someone must go on reading them.
    pub held: Vec<OwnedFd>,
    /// Why some of its input or output was not delivered.
    pub fault: Option<Errno>,
}

impl Outcome {
    /// Notes that the sandbox has ended, and takes its verdict if that is one of its limits.
    pub fn blame(&mut self, ending: &Ending) {
        self.held.clear();
        if !matches!(ending.verdict, Verdict::Exited | Verdict::Signaled) {
            (self.verdict, self.exit_code) = (ending.verdict, ending.exit_code);
        }
    }
}

/// What gives orders while a command runs.
pub trait Control: AsFd {
    /// Called when the descriptor is readable.
    fn give_orders(&mut self, give: &mut dyn FnMut(Order));
}

/// A pump, and how far its next move has come.
struct Line<'a> {
    pump: Box<dyn Pump + 'a>,
    is_output: bool,
    has_bytes: bool,
    /// How much more it may move after the grace.
    allowance: usize,
}

impl Line<'_> {
    fn waits_for_bytes(&self) -> bool {
        !self.has_bytes && self.pump.source().is_some()
    }

    fn interest(&self) -> Option<PollFd<'_>> {
        if self.waits_for_bytes() {
            Some(PollFd::from_borrowed_fd(self.pump.source()?, PollFlags::IN))
        } else {
            Some(PollFd::from_borrowed_fd(self.pump.sink()?, PollFlags::OUT))
        }
    }

    /// Goes on after its interest has become ready, and says whether the stream is still open.
    fn advance(&mut self, is_overdue: bool) -> Result<bool, Errno> {
        if self.waits_for_bytes() && self.pump.sink().is_some() {
            self.has_bytes = true;
            return Ok(true);
        }
        self.has_bytes = false;
        match self.pump.pump() {
            Ok(length) if is_overdue => {
                self.allowance = self.allowance.saturating_sub(length);
                Ok(length > 0)
            }
            Ok(length) => Ok(length > 0),
            Err(Errno::AGAIN | Errno::INTR) => Ok(true),
            // The command need not read all of its input.
            Err(Errno::PIPE) if !self.is_output => Ok(false),
            Err(errno) => Err(errno),
        }
    }
}

impl<'a> Process<'a> {
    /// Has `worker` start `job`.
    pub fn start(worker: BorrowedFd<'a>, job: Job) -> Result<Process<'a>, Unstarted> {
        let failed = |errno| Unstarted::Failed(Step::Process, errno);
        let (mut pipes, mut theirs) = ([None, None, None], Vec::new());
        for number in (0..3).filter(|number| job.streams[*number] == Stream::Pipe) {
            let (mut outer, mut inner) = pipe_with(PipeFlags::CLOEXEC).map_err(failed)?;
            if number == 0 {
                (outer, inner) = (inner, outer);
                rustix::io::ioctl_fionbio(&outer, true).map_err(failed)?;
            }
            pipes[number] = Some(outer);
            theirs.push(inner);
        }
        let (started, has_terminal) = (Instant::now(), job.terminal.is_some());
        let timeout = job.timeout;
        let limit = timeout.map(|timeout| timeout.saturating_add(PATIENCE));
        let wire = Wire::new(
            &worker,
            Some(START_PATIENCE.min(limit.unwrap_or(Duration::MAX))),
        );
        let borrowed: Vec<_> = theirs.iter().map(AsFd::as_fd).collect();
        match wire.send(&Order::Start(job), &borrowed) {
            Ok(()) => drop(theirs),
            Err(Errno::TOOBIG) => return Err(Unstarted::Failed(Step::Execute, Errno::TOOBIG)),
            Err(_) => return Err(Unstarted::Lost),
        }
        let (pid, terminal) = match wire.receive::<Started>() {
            Ok((Ok(pid), mut fds)) => (pid, fds.pop().filter(is_master)),
            Ok((Err((step, errno @ 1..4096)), _)) => {
                return Err(Unstarted::Failed(step, Errno::from_raw_os_error(errno)));
            }
            _ => return Err(Unstarted::Lost),
        };
        if terminal.is_some() != has_terminal {
            return Err(Unstarted::Lost);
        }
        Ok(Process {
            worker,
            started,
            timeout,
            deadline: limit.and_then(|limit| started.checked_add(limit)),
            was_killed: false,
            pid,
            pipes,
            terminal,
        })
    }

    /// Runs the pumps and obeys `control`, until the command has ended and its output is delivered.
    pub fn attend<'p>(
        mut self,
        input: Option<Box<dyn Pump + 'p>>,
        outputs: Vec<Box<dyn Pump + 'p>>,
        control: &mut dyn Control,
    ) -> Outcome {
        let line = |pump, is_output| Line {
            pump,
            is_output,
            has_bytes: false,
            allowance: LARGEST_PIPE,
        };
        let mut lines: Vec<_> = outputs.into_iter().map(|it| line(it, true)).collect();
        lines.extend(input.map(|it| line(it, false)));
        let (mut fault, mut held) = (None, Vec::new());
        let mut outcome = loop {
            let others = [self.worker, control.as_fd()];
            let [has_word, has_orders] =
                advance(&mut lines, others, self.deadline, false, &mut fault);
            if has_word {
                let ended = Wire::new(&self.worker, Some(PATIENCE)).receive();
                break self.outcome(ended.ok().map(|(ended, _)| ended));
            } else if self.deadline.is_some_and(|end| Instant::now() >= end) {
                break self.outcome(None);
            } else if has_orders {
                control.give_orders(&mut |order| self.order(&order));
            }
        };
        lines.retain(|line| line.is_output);
        let grace = Instant::now() + GRACE;
        while !lines.is_empty() {
            let is_overdue = Instant::now() >= grace;
            if is_overdue {
                lines.retain(|line| match line.pump.source() {
                    Some(source) if line.allowance == 0 || !is_ready(source) => {
                        held.extend(source.try_clone_to_owned());
                        false
                    }
                    _ => true,
                });
            }
            let until = (!is_overdue).then_some(grace);
            if !lines.is_empty() && drain(&mut lines, control, until, &mut fault) {
                // Whoever would have ended the command has no use for the rest of its output.
                fault.get_or_insert(Errno::PIPE);
                break;
            }
        }
        (outcome.fault, outcome.held) = (fault, held);
        outcome
    }

    fn order(&mut self, order: &Order) {
        let sent = Wire::new(&self.worker, Some(PATIENCE)).send(order, &[]);
        if sent.is_err() || matches!(order, Order::Kill) {
            let end = Instant::now() + PATIENCE;
            self.deadline = Some(self.deadline.map_or(end, |deadline| deadline.min(end)));
            self.was_killed = true;
        }
    }

    /// The outcome if the worker has said `ended`, or is lost.
    fn outcome(&self, ended: Option<Ended>) -> Outcome {
        // Only an exit or a fatal signal is a command's end.
        let ended = ended.filter(|it| libc::WIFEXITED(it.status) || libc::WIFSIGNALED(it.status));
        let status = ended.map_or(libc::SIGKILL, |it| it.status);
        let signal = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status));
        let wall_time = self.started.elapsed();
        let is_late = match ended {
            Some(ended) => ended.is_late,
            None => self.timeout.is_some_and(|timeout| wall_time >= timeout),
        };
        let (mut verdict, exit_code) = Verdict::of((!is_late).then_some(status));
        if signal == Some(libc::SIGXFSZ) {
            verdict = Verdict::FileSize;
        }
        let release = match ended {
            None => Release::Lost,
            _ if signal == Some(libc::SIGKILL) && !is_late && !self.was_killed => Release::Killed,
            Some(ended) if ended.is_reusable => Release::Reusable,
            Some(_) => Release::Spent,
        };
        Outcome {
            verdict,
            exit_code,
            signal,
            wall_time,
            usage: ended.map(|it| (it.cpu_time, it.peak_memory)),
            release,
            held: Vec::new(),
            fault: None,
        }
    }
}

/// Moves output that outlasts the command, and says whether `control` wants an end to that.
fn drain(
    lines: &mut Vec<Line<'_>>,
    control: &mut dyn Control,
    grace: Option<Instant>,
    fault: &mut Option<Errno>,
) -> bool {
    let mut is_ended = false;
    if let [true] = advance(lines, [control.as_fd()], grace, grace.is_none(), fault) {
        control.give_orders(&mut |order| {
            is_ended |= !matches!(
                order,
                Order::Signal {
                    number: libc::SIGSTOP | libc::SIGCONT,
                    ..
                }
            );
        });
    }
    is_ended
}

/// Waits for `lines` and `others`, advances the lines, and says which of the others are readable.
fn advance<const N: usize>(
    lines: &mut Vec<Line<'_>>,
    others: [BorrowedFd<'_>; N],
    until: Option<Instant>,
    is_overdue: bool,
    fault: &mut Option<Errno>,
) -> [bool; N] {
    let others = others.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let interests = lines.iter().filter_map(Line::interest);
    let mut fds: Vec<_> = others.into_iter().chain(interests).collect();
    let _ = wire::poll_until(&mut fds, until);
    let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
    let mut of_lines = ready[N..].iter();
    lines.retain_mut(|line| {
        if of_lines.next() != Some(&true) {
            return true;
        }
        let advanced = line.advance(is_overdue);
        *fault = fault.or(advanced.err());
        advanced == Ok(true)
    });
    std::array::from_fn(|index| ready[index])
}

fn is_ready(fd: BorrowedFd<'_>) -> bool {
    wire::is_readable(fd, Some(Duration::ZERO))
}

/// Whether the worker has sent the master of a pty, which then no longer blocks.
fn is_master(fd: &OwnedFd) -> bool {
    let is_ptmx = |stat: rustix::fs::Stat| stat.st_rdev == rustix::fs::makedev(5, 2);
    rustix::fs::fstat(fd).is_ok_and(is_ptmx) && rustix::io::ioctl_fionbio(fd, true).is_ok()
}
