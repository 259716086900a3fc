//! What to run, and under which policy.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;

use ancho_explain::watch::{Approver, Audience, Observer};
use ancho_foreground::{Job, Resident};
use ancho_policy::{Policy, Rights};

use crate::{Child, Error, Report};

/// A program to run under a policy. It inherits this process's standard streams unless told
/// otherwise.
#[derive(Debug)]
#[must_use]
pub struct Command {
    pub(crate) policy: Policy,
    pub(crate) program: OsString,
    /// From the zeroth.
    pub(crate) arguments: Vec<OsString>,
    pub(crate) directory: Option<PathBuf>,
    pub(crate) audience: Audience,
    pub(crate) descriptors: BTreeMap<RawFd, (OwnedFd, Option<Rights>)>,
    pub(crate) is_exact: bool,
    pub(crate) is_measured: bool,
    /// The files of a run that a sandbox has asked for, in place of the policy's.
    pub(crate) nested: Option<ancho_nest::Nested>,
    /// Set at the launch. A nested run has that of the outer one.
    pub(crate) proxy: Arc<ancho_proxy_link::Link>,
    pub(crate) resident: Option<Arc<dyn Resident>>,
}

impl Command {
    /// Runs `program`, which is looked for in `PATH` unless it holds a slash.
    pub fn new(policy: Policy, program: impl Into<OsString>) -> Command {
        let program = program.into();
        Command {
            policy,
            arguments: vec![program.clone()],
            program,
            directory: None,
            audience: Default::default(),
            descriptors: BTreeMap::new(),
            is_exact: false,
            is_measured: false,
            nested: None,
            proxy: Arc::default(),
            resident: None,
        }
    }

    /// Sets the zeroth argument, which is otherwise the program as it was named.
    pub fn arg0(mut self, argument: impl Into<OsString>) -> Command {
        self.arguments[0] = argument.into();
        self
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Command {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Trusts nothing that someone who holds only the grants could have arranged. A grant whose path
    /// holds a symbolic link is dropped. Of the program and what it needs, only the system's files
    /// come without a grant. `/dev/tty` is there only if a descriptor already is that terminal.
    #[doc(hidden)]
    pub fn exact(mut self) -> Command {
        self.is_exact = true;
        self
    }

    /// Marks the program as the server of a sandbox that stays up. It gets no right to nest for
    /// being ancho, and [`Command::run_in_foreground`] shows it to `resident` before `execve`.
    #[doc(hidden)]
    pub fn resident(mut self, resident: Arc<dyn Resident>) -> Command {
        self.resident = Some(resident);
        self
    }

    /// Has the report say what the run used, as it does anyway under any limit but a timeout.
    pub fn measure(mut self) -> Command {
        self.is_measured = true;
        self
    }

    /// Starts the program in `directory`. That grants nothing there.
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Command {
        self.directory = Some(directory.into());
        self
    }

    /// Gives the program `fd` as its standard input.
    pub fn stdin(self, fd: impl Into<OwnedFd>) -> Command {
        self.descriptor(0, fd, None)
    }

    /// Gives the program `fd` as its standard output.
    pub fn stdout(self, fd: impl Into<OwnedFd>) -> Command {
        self.descriptor(1, fd, None)
    }

    /// Gives the program `fd` as its standard error.
    pub fn stderr(self, fd: impl Into<OwnedFd>) -> Command {
        self.descriptor(2, fd, None)
    }

    /// Gives the program `fd` as its descriptor `number`. Without `rights` it may only read or
    /// write as `fd` was opened to. A file that is open for more than `rights` is refused, but one
    /// opened with `O_WRONLY | O_APPEND` can be held to [`Rights::APPEND`].
    pub fn descriptor(
        mut self,
        number: RawFd,
        fd: impl Into<OwnedFd>,
        rights: Option<Rights>,
    ) -> Command {
        self.descriptors.insert(number, (fd.into(), rights));
        self
    }

    /// Tells `observer`, besides any earlier ones, what the sandbox is allowed and denied.
    ///
    /// ```no_run
    /// use std::sync::Arc;
    ///
    /// use ancho_sandbox::{Command, watch::Explanation};
    ///
    /// let explanation = Arc::new(Explanation::default());
    /// let command = Command::new(Default::default(), "make").observe(explanation.clone());
    /// command.spawn()?.wait()?;
    /// eprint!("{explanation}");
    /// # Ok::<(), ancho_sandbox::Error>(())
    /// ```
    pub fn observe(mut self, observer: Arc<dyn Observer>) -> Command {
        self.audience.observers.push(observer);
        self
    }

    /// Lets `approver` widen the policy while the program runs. The agent can then reach every
    /// file that this process can, and only its own decisions keep the program from them.
    pub fn ask(mut self, approver: Arc<dyn Approver>) -> Command {
        self.audience.approver = Some(approver);
        self
    }

    /// Has the agent make every change to a file, and show it to `hooks` first.
    #[doc(hidden)]
    pub fn on_overlays(mut self, hooks: Arc<dyn ancho_agent::Hooks>) -> Command {
        self.audience.overlays = Some(hooks);
        self
    }

    /// Starts the program.
    pub fn spawn(self) -> Result<Child, Error> {
        self.spawn_with(|_| ())
    }

    /// Starts the program, and shows it to `prepare` just before `execve`. The program still
    /// blocks every signal then, so one that it gets twice is delivered once.
    pub fn spawn_with(self, prepare: impl FnOnce(Job<'_>)) -> Result<Child, Error> {
        if !matches!(ancho_nest::connect(), Ok(None)) {
            return Err(
                Error::refused("cannot start a sandbox in the background of another")
                    .with_help("only `ancho run` nests; run this outside the sandbox"),
            );
        }
        let mut child = Child::hold(self, Default::default())?;
        prepare(child.job());
        child.release();
        Ok(child)
    }

    /// Runs the program in this process's place, as `ancho run` does: signals for this process go
    /// to the program, and this process stops when it does. Call it from the only thread.
    pub fn run_in_foreground(self) -> Result<Report, Error> {
        if let Some(outer) = ancho_nest::connect()? {
            return crate::nested::run(&self, &outer);
        }
        Child::run_in_foreground(self)
    }
}
