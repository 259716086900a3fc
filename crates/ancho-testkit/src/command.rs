//! A command that has a user and a time limit.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use crate::{Running, User, scaled};

/// How much of each stream a failure shows.
const SHOWN_LINES: usize = 80;

/// A command that has not started. It gets 60 seconds unless told otherwise.
#[must_use = "a command does nothing until it is run"]
pub struct Cmd {
    command: Command,
    user: User,
    input: Vec<u8>,
    timeout: Duration,
}

impl Cmd {
    pub(crate) fn new(command: Command, user: User) -> Cmd {
        Cmd {
            command,
            user,
            input: Vec::new(),
            timeout: Duration::from_secs(60),
        }
    }

    /// Adds an argument, as it is.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Cmd {
        self.args([argument])
    }

    /// Adds arguments, as they are.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd {
        self.command.args(arguments);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Cmd {
        self.command.env(name, value);
        self
    }

    /// Starts somewhere other than `$W`.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Cmd {
        self.command.current_dir(folder);
        self
    }

    /// Sets what standard input, a pipe, starts with.
    pub fn input(mut self, input: impl AsRef<[u8]>) -> Cmd {
        self.input = input.as_ref().to_owned();
        self
    }

    /// Sets how long it may take before it is killed and the test fails.
    pub fn timeout(self, timeout: Duration) -> Cmd {
        Cmd { timeout, ..self }
    }

    /// Runs it as someone other than the scene's user.
    pub fn user(self, user: User) -> Cmd {
        Cmd { user, ..self }
    }

    /// The plain command, with its user, for a test that sees to streams and time itself.
    pub fn into_std(mut self) -> Command {
        self.user.impersonate(&mut self.command);
        self.command
    }

    /// Starts it in a process group of its own, which is killed when the result is dropped.
    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let (user, timeout) = (self.user, scaled(self.timeout));
        let input = std::mem::take(&mut self.input);
        let running = Running::start(self.into_std(), user, timeout);
        running.send(input);
        running
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    /// Runs it, asserts that it exits with 0, and gives its standard output.
    #[track_caller]
    pub fn succeeds(self) -> String {
        self.exits(0).stdout
    }

    /// Runs it and asserts its exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        let output = self.output();
        assert!(output.code() == Some(code), "expected {code} from {output}");
        output
    }

    /// Runs it and asserts that it started and then failed. The statuses from 124 to 127 do not
    /// count, so a sandbox that never ran the program cannot pass for one that stopped it.
    #[track_caller]
    pub fn fails(self) -> Output {
        let output = self.output();
        let failed = !matches!(output.code(), Some(0 | 124..=127));
        assert!(failed, "expected the program's own failure from {output}");
        output
    }
}

/// What a finished command left. It prints as a report for an assertion's message.
#[derive(Clone, Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output, less the lines already taken by [`Running::read_line`].
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    pub(crate) command: String,
}

impl Output {
    /// The exit status, unless a signal ended it.
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// Asserts that standard error contains `text`.
    #[track_caller]
    pub fn complains(&self, text: &str) -> &Output {
        assert!(self.stderr.contains(text), "expected {text:?} from {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let left_out = text.lines().count().saturating_sub(SHOWN_LINES);
            writeln!(f, "--- {name}")?;
            if left_out > 0 {
                writeln!(f, "({left_out} earlier lines)")?;
            }
            for line in text.lines().skip(left_out) {
                writeln!(f, "{line}")?;
            }
        }
        Ok(())
    }
}
