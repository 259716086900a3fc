//! A worker: runs one command at a time, and adopts its orphans, so that it can kill exactly those.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use ancho_agent::Family;
use ancho_sys::Errno;
use ancho_sys::signal::{self, Signal, SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, kill_process, kill_process_group};

use super::spawn;
use crate::wire::{self, Ended, Hello, Order, Started, Wire};

/// How long to wait for a death before looking for children again.
const SWEEP_INTERVAL: Duration = Duration::from_millis(10);

/// Serves `socket` until it is closed, or a command leaves something running. That falls to the
/// server then, where no later command's timeout reaches it.
pub(super) fn work(socket: &OwnedFd) -> Result<(), Errno> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"sandbox-worker")?;
    let own = rustix::process::getpid();
    rustix::process::set_child_subreaper(Some(own))?;
    let deaths = SignalQueue::open(SignalSet::of(&[Signal::CHILD]))?;
    let wire = Wire::new(socket, None);
    wire.send(&Hello::Ok(own.as_raw_pid()), &[])?;
    loop {
        // Any other order was for a command that has ended.
        let (Order::Start(job), pipes) = wire.receive()? else {
            continue;
        };
        let deadline = job.timeout.and_then(|it| Instant::now().checked_add(it));
        let (pid, master) = match spawn::start(&job, pipes) {
            Ok(started) => started,
            Err((step, errno)) => {
                wire.send(&Started::Err((step, errno.raw_os_error())), &[])?;
                continue;
            }
        };
        // If this fails, the wait below finds the socket closed.
        let fds = master.as_ref().map(AsFd::as_fd);
        let _ = wire.send(&Started::Ok(pid.as_raw_pid()), fds.as_slice());
        drop(master);
        let mut command = Command {
            pid,
            deaths: &deaths,
            status: None,
            has_children: true,
            cpu_time: Duration::ZERO,
            peak_memory: 0,
        };
        let is_late = command.wait(socket, deadline)?;
        let ended = Ended {
            status: command.status.ok_or(Errno::CHILD)?,
            is_late,
            cpu_time: command.cpu_time,
            peak_memory: command.peak_memory,
            is_reusable: !command.has_children,
        };
        wire.send(&ended, &[])?;
        if command.has_children {
            return Ok(());
        }
    }
}

/// A command that has started, and what its processes have used so far.
struct Command<'a> {
    pid: Pid,
    deaths: &'a SignalQueue,
    status: Option<i32>,
    has_children: bool,
    cpu_time: Duration,
    peak_memory: u64,
}

impl Command<'_> {
    /// Obeys orders until the command has ended, and says whether `deadline` ended it.
    fn wait(&mut self, socket: &OwnedFd, deadline: Option<Instant>) -> Result<bool, Errno> {
        while self.status.is_none() {
            let mut ready = [self.deaths.as_fd(), socket.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            wire::poll_until(&mut ready, deadline)?;
            let [has_death, has_order] = ready.map(|fd| !fd.revents().is_empty());
            if has_death {
                self.reap();
            }
            if has_order {
                match Wire::new(socket, None).receive() {
                    Ok((
                        Order::Signal {
                            number,
                            reaches_group,
                        },
                        _,
                    )) => self.signal(number, reaches_group),
                    _ => self.kill(),
                }
            }
            if self.status.is_none() && deadline.is_some_and(|end| Instant::now() >= end) {
                self.kill();
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn signal(&self, number: i32, reaches_group: bool) {
        if let (None, Some(signal)) = (self.status, signal::numbered(number)) {
            let _ = if reaches_group {
                kill_process_group(self.pid, signal)
            } else {
                kill_process(self.pid, signal)
            };
        }
    }

    /// Kills every descendant. Each death hands this process the next generation.
    fn kill(&mut self) {
        self.signal(Signal::KILL.as_raw(), true);
        while self.has_children {
            let children = Family::children(rustix::process::getpid().as_raw_pid());
            for child in children.into_iter().filter_map(Pid::from_raw) {
                let _ = kill_process(child, Signal::KILL);
            }
            wire::is_readable(self.deaths, Some(SWEEP_INTERVAL));
            self.reap();
        }
    }

    fn reap(&mut self) {
        self.deaths.take();
        loop {
            // SAFETY: the structure holds only integers.
            let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
            let options = libc::WNOHANG | libc::__WALL;
            // SAFETY: the call writes one `int` and one `rusage`.
            let child = unsafe { libc::wait4(-1, &raw mut status, options, &raw mut usage) };
            if child <= 0 {
                self.has_children = child == 0;
                return;
            }
            for time in [usage.ru_utime, usage.ru_stime] {
                self.cpu_time += Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
            }
            self.peak_memory = self.peak_memory.max(usage.ru_maxrss as u64 * 1024);
            if child == self.pid.as_raw_pid() {
                self.status.get_or_insert(status);
            }
        }
    }
}
