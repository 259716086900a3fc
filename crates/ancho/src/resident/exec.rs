//! `ancho exec`.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use ancho_config::parse_duration;
use ancho_sandbox::watch::text::plain;
use ancho_sandbox::{Error, ErrorKind, Verdict};
use ancho_serve::named::{Client, Farewell, Name};
use ancho_serve::{Control, Job, Order, Outcome, Process, Release, Step, Task, Unstarted};
use ancho_sys::Errno;
use ancho_sys::signal::{self, Signal, SignalQueue, SignalSet};
use clap::Args;

use super::streams::{Console, Streams};
use crate::failure::Failure;
use crate::options::split;
use crate::output::{remark, say};

/// The signals that concern the command when they are sent to ancho.
const TAKEN: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
    Signal::TSTP,
];

#[derive(Args)]
pub struct Exec {
    /// The sandbox
    name: Name,
    /// Start in DIR, as the sandbox names it, and not where the sandbox started
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Pass or set an environment variable for this command
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Kill this command, and all that it has started, after this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self) -> Result<u8, Failure> {
        let streams = Streams::survey();
        let job = self.job(&streams)?;
        let borrowed = Client::connect(&self.name)?.borrow()?;
        let mut signals = Signals::take()?;
        let mut process = match Process::start(borrowed.worker(), job) {
            Ok(process) => process,
            Err(Unstarted::Failed(step, errno)) => {
                remark(&borrowed.give_back(Release::Reusable, &[]).text);
                return Err(self.explain(step, errno).into());
            }
            Err(Unstarted::Lost) => {
                return Err(self.cut_short(&borrowed.give_back(Release::Lost, &[])));
            }
        };
        let connected = streams.connect(&mut process);
        let connected =
            connected.map_err(|errno| Error::cannot("pass the command its streams", errno))?;
        signals.console = connected.console;
        let mut outcome = process.attend(connected.input, connected.outputs, &mut signals);
        signals.console = None;
        let farewell = borrowed.give_back(outcome.release, &outcome.held);
        if let Some(ending) = &farewell.ending {
            outcome.blame(ending);
        }
        if farewell.ending.is_some() || outcome.release == Release::Lost {
            let status = outcome.exit_code;
            return Err(Failure {
                status,
                ..self.cut_short(&farewell)
            });
        }
        remark(&farewell.text);
        let status = conclude(&outcome)?;
        if outcome.signal == Some(Signal::INT.as_raw()) && signals.was_interrupted {
            // A shell goes on with its script otherwise, taking it that the program dealt with the key.
            signals.original_mask.set_mask();
            let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::INT);
        }
        Ok(status)
    }

    fn job(&self, streams: &Streams) -> Result<Job, Failure> {
        let mut variables = Vec::new();
        if streams.terminal.is_some() {
            variables.extend(std::env::var_os("TERM").map(|value| ("TERM".into(), value)));
        }
        for entry in &self.env {
            let (name, value) = match split(entry, "=") {
                Some((name, value)) => (name, Some(value.to_owned())),
                None => (entry.as_os_str(), std::env::var_os(entry)),
            };
            if name.is_empty() {
                let help = "write NAME to pass one, or NAME=VALUE to set it";
                return Err(Failure::new("a variable needs a name").with_help(help));
            }
            variables.extend(value.map(|value| (name.to_owned(), value)));
        }
        Ok(Job {
            task: Task::Execute(self.command.clone()),
            directory: self.cwd.clone().map(Into::into),
            variables,
            clears_environment: false,
            timeout: self.timeout,
            streams: streams.kinds,
            terminal: streams.terminal,
        })
    }

    fn explain(&self, step: Step, errno: Errno) -> Error {
        let program = plain(&self.command[0]);
        let unseen = "it must exist in the sandbox, which has only what ancho start granted";
        match (step, errno) {
            (Step::Process, _) => Error::cannot("start a process in the sandbox", errno)
                .with_help("it may have as many as --processes allows"),
            (Step::Directory, _) => {
                let directory = plain(self.cwd.clone().unwrap_or_default());
                Error::cannot(format_args!("enter {directory}"), errno).with_help(unseen)
            }
            (Step::Execute, Errno::NOENT) if !self.command[0].as_bytes().contains(&b'/') => {
                let message = format!("cannot run {program}: command not found");
                Error::new(ErrorKind::NotFound, message).with_help(unseen)
            }
            (Step::Execute, Errno::NOENT) => Error::cannot(format_args!("run {program}"), errno)
                .of_kind(ErrorKind::NotFound)
                .with_help("it and its interpreter must exist in the sandbox, which has only what ancho start granted"),
            (Step::Execute, _) => Error::cannot(format_args!("run {program}"), errno)
                .of_kind(ErrorKind::NotExecutable)
                .with_help("it must be a binary or a script with a #! line, and have execute permission (chmod +x)"),
        }
    }

    /// Shows the sandbox's last words, and says that it has ended beneath the command.
    fn cut_short(&self, farewell: &Farewell) -> Failure {
        remark(&farewell.text);
        let reason = farewell.ending.as_ref().map_or("ended", |it| &it.reason);
        let message = format!(
            "the command did not finish: the sandbox {} {reason}",
            self.name
        );
        Failure::new(message).with_help("start it again with ancho start")
    }
}

/// The status to exit with. A command does not succeed unless its output was delivered.
fn conclude(outcome: &Outcome) -> Result<u8, Failure> {
    if !outcome.held.is_empty() {
        let message = "a background process still holds the command's output, and the rest of that is dropped";
        say(
            "warning",
            message,
            Some("give it a file of its own, as in: server >/tmp/log 2>&1 &"),
        );
    }
    match outcome.fault {
        Some(Errno::PIPE) if outcome.exit_code == 0 => {
            Ok(Verdict::of(Some(Signal::PIPE.as_raw())).1)
        }
        None | Some(Errno::PIPE) => Ok(outcome.exit_code),
        Some(errno) => Err(Error::cannot("copy the command's input or output", errno).into()),
    }
}

/// Passes ancho's signals on to the command, which is in a session of its own.
struct Signals {
    queue: SignalQueue,
    original_mask: SignalSet,
    console: Option<Console>,
    /// Whether Ctrl-C was typed.
    was_interrupted: bool,
}

impl Signals {
    fn take() -> Result<Signals, Error> {
        // One that is ignored, as `SIGHUP` is under nohup, would be queued once it is blocked.
        let ignored = signal::ignored_for_children();
        let taken = SignalSet(SignalSet::of(&TAKEN).0 & !ignored.0);
        let queue = SignalQueue::open(taken);
        Ok(Signals {
            queue: queue
                .map_err(|errno| Error::cannot("take over this process's signals", errno))?,
            original_mask: taken.block(),
            console: None,
            was_interrupted: false,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Control for Signals {
    fn give_orders(&mut self, give: &mut dyn FnMut(Order)) {
        let mut send = |signal: Signal, reaches_group| {
            let number = signal.as_raw();
            give(Order::Signal {
                number,
                reaches_group,
            });
        };
        for received in self.queue.take_all() {
            match received.signal {
                Signal::WINCH => self.console.iter().for_each(Console::resize),
                Signal::TSTP => {
                    // The kernel drops `SIGTSTP` for a group that no shell of its session could continue.
                    send(Signal::STOP, true);
                    let _ = signal::stop_self(Signal::TSTP, None);
                    send(Signal::CONT, true);
                }
                // A terminal signals a whole group.
                other => send(other, received.from_kernel),
            }
            self.was_interrupted |= received.signal == Signal::INT && received.from_kernel;
        }
    }
}
