//! A command that is under way.

use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};

use crate::{Output, User};

/// A running command. Every wait on it ends at its deadline, and dropping it kills its group.
pub struct Running {
    child: Child,
    pidfd: OwnedFd,
    command: String,
    deadline: Instant,
    stdin: Option<Sender<Vec<u8>>>,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    reaped: bool,
}

impl Running {
    #[track_caller]
    pub(crate) fn start(mut command: Command, user: User, timeout: Duration) -> Running {
        let [stdin, stdout, stderr] = [(); 3].map(|()| {
            let (reader, writer) = io::pipe().unwrap();
            user.own_descriptor(&reader);
            (reader, writer)
        });
        command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1);
        let arguments: Vec<_> = command.get_args().collect();
        let line = format!("{:?} {arguments:?}", command.get_program());
        let child = match command.process_group(0).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {line}: {error}"),
        };
        let (sender, chunks) = mpsc::channel::<Vec<u8>>();
        let mut input = stdin.1;
        thread::spawn(move || chunks.iter().try_for_each(|chunk| input.write_all(&chunk)));
        Running {
            pidfd: pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).unwrap(),
            child,
            command: line,
            deadline: Instant::now() + timeout,
            stdin: Some(sender),
            stdout: lines(stdout.0),
            stderr: lines(stderr.0),
            reaped: false,
        }
    }

    /// Its process id, which is its process group's too.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has not exited yet.
    pub fn is_alive(&self) -> bool {
        !self.exits_within(Duration::ZERO)
    }

    /// Signals that one process.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Writes to its standard input.
    pub fn send(&self, input: impl Into<Vec<u8>>) {
        if let Some(stdin) = &self.stdin {
            // It may have exited without reading, which its status will show.
            let _ = stdin.send(input.into());
        }
    }

    /// The next line of its standard output, without the line ending.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        match self.try_read_line() {
            Ok(line) => line,
            Err(error) => panic!("{error}"),
        }
    }

    /// [`Running::read_line`], with an error in place of a panic if none comes.
    pub fn try_read_line(&mut self) -> Result<String, String> {
        match self.stdout.recv_timeout(self.time_left()) {
            Ok(line) => Ok(line.trim_end_matches(['\r', '\n']).to_owned()),
            Err(RecvTimeoutError::Timeout) => Err(format!("timed out: {}", self.abandon())),
            Err(RecvTimeoutError::Disconnected) => Err(format!("ended early: {}", self.abandon())),
        }
    }

    /// Kills its process group, and gives what it wrote.
    pub fn stop(mut self) -> Output {
        self.abandon()
    }

    /// Closes its standard input, and waits until it has exited and its pipes are at their end.
    #[track_caller]
    pub fn wait(self) -> Output {
        match self.try_wait() {
            Ok(output) => output,
            Err(error) => panic!("{error}"),
        }
    }

    /// [`Running::wait`], with an error in place of a panic if the deadline passes.
    pub fn try_wait(mut self) -> Result<Output, String> {
        self.stdin = None;
        if !self.exits_within(self.time_left()) {
            return Err(format!("timed out: {}", self.abandon()));
        }
        let (stdout, stdout_ended) = self.drain(&self.stdout);
        let (stderr, stderr_ended) = self.drain(&self.stderr);
        let output = self.reap(stdout, stderr);
        if stdout_ended && stderr_ended {
            Ok(output)
        } else {
            Err(format!("a descendant still holds the pipes of {output}"))
        }
    }

    /// [`Running::wait`], with the deadline set to `limit` from now.
    #[track_caller]
    pub fn wait_at_most(mut self, limit: Duration) -> Output {
        self.deadline = Instant::now() + crate::scaled(limit);
        self.wait()
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn exits_within(&self, limit: Duration) -> bool {
        let limit = Timespec::try_from(limit).unwrap();
        let mut watched = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&limit))).unwrap() > 0
    }

    /// What a stream delivers before the deadline, and whether it ended.
    fn drain(&self, stream: &Receiver<String>) -> (String, bool) {
        let mut text = String::new();
        loop {
            match stream.recv_timeout(self.time_left()) {
                Ok(line) => text += &line,
                Err(error) => return (text, error == RecvTimeoutError::Disconnected),
            }
        }
    }

    /// Kills it and collects what it has written.
    fn abandon(&mut self) -> Output {
        self.kill_group();
        self.deadline = Instant::now() + crate::scaled(Duration::from_secs(2));
        self.reap(self.drain(&self.stdout).0, self.drain(&self.stderr).0)
    }

    fn reap(&mut self, stdout: String, stderr: String) -> Output {
        self.kill_group();
        self.reaped = true;
        Output {
            status: self.child.wait().unwrap(),
            stdout,
            stderr,
            command: self.command.clone(),
        }
    }

    /// Until the child is reaped, its number cannot name anyone else's group.
    fn kill_group(&mut self) {
        if !self.reaped {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill_group();
        let _ = self.child.wait();
    }
}

fn lines(pipe: PipeReader) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let (mut reader, mut line) = (BufReader::new(pipe), Vec::new());
        while reader.read_until(b'\n', &mut line).is_ok_and(|n| n > 0)
            && sender.send(String::from_utf8_lossy(&line).into()).is_ok()
        {
            line.clear();
        }
    });
    receiver
}
