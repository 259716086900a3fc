//! The methods that start a command, and those that name one.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use ancho_sandbox::Verdict;
use ancho_sys::Errno;
use rustix::event::{EventfdFlags, PollFd, PollFlags};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::message::{Code, Data, Fault, Text, data, parse};
use crate::pumps::{Capture, Feed, Kept, Pump};
use crate::sandbox::{Lease, discard};
use crate::{
    Control, Job, Order, Outcome, Process, Release, Sandbox, Step, Stream, Task, Unstarted, lock,
    wire,
};

type Parameters = Map<String, Value>;

/// How many bytes of each output are kept by default.
const MOST_OUTPUT: usize = 8 << 20;
/// The largest file that is read by default.
const LARGEST_FILE: u64 = 64 << 20;
/// How long reading or writing a file may take.
const FILE_TIMEOUT: Duration = Duration::from_secs(120);
/// The most bytes in the answer to one `read`.
const CHUNK: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Command {
    args: Vec<Text>,
    cwd: Option<Text>,
    env: Option<Vec<(Text, Text)>>,
    #[serde(default)]
    clear_env: bool,
    timeout: Option<f64>,
    #[serde(default)]
    merge_stderr: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StreamName {
    Stdin,
    Stdout,
    Stderr,
}

fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(Code::Parameters, message)
}

/// Takes one parameter out, for a method that shares the rest with another.
fn take<T: serde::de::DeserializeOwned>(
    parameters: &mut Parameters,
    name: &str,
) -> Result<T, Fault> {
    let value = parameters.remove(name).unwrap_or_default();
    serde_json::from_value(value).map_err(|error| invalid(format!("`{name}`: {error}")))
}

fn job_of(task: Task, streams: [Stream; 3]) -> Job {
    Job {
        task,
        directory: None,
        variables: Vec::new(),
        clears_environment: false,
        timeout: Some(FILE_TIMEOUT),
        streams,
        terminal: None,
    }
}

impl Command {
    fn into_job(self, input: Stream) -> Result<Job, Fault> {
        if self.args.is_empty() {
            return Err(invalid("`args` is empty"));
        }
        let pairs = self.env.into_iter().flatten();
        let variables: Vec<(OsString, OsString)> = pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        if let Some((name, _)) = variables
            .iter()
            .find(|(name, _)| name.is_empty() || name.as_bytes().contains(&b'='))
        {
            return Err(invalid(format!("{name:?} cannot name a variable")));
        }
        let errors = if self.merge_stderr {
            Stream::Output
        } else {
            Stream::Pipe
        };
        let task = Task::Execute(self.args.into_iter().map(Into::into).collect());
        // One that is too long to count is none.
        let timeout = self
            .timeout
            .and_then(|it| Duration::try_from_secs_f64(it.max(0.0)).ok());
        Ok(Job {
            directory: self.cwd.map(Into::into),
            variables,
            clears_environment: self.clear_env,
            timeout,
            ..job_of(task, [input, Stream::Pipe, errors])
        })
    }
}

/// A command, as other requests can reach it.
pub(super) struct Handle {
    pub(super) name: String,
    /// An eventfd that is readable while there are orders.
    bell: OwnedFd,
    orders: Mutex<Vec<Order>>,
    /// The streams of a spawned command, once it has started. Each is `None` after `close`.
    pipes: OnceLock<Mutex<[Option<Arc<OwnedFd>>; 3]>>,
    result: OnceLock<Result<Value, Fault>>,
}

struct Orders<'a>(&'a Handle);

impl AsFd for Orders<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.bell.as_fd()
    }
}

impl Control for Orders<'_> {
    fn give_orders(&mut self, give: &mut dyn FnMut(Order)) {
        let _ = rustix::io::read(&self.0.bell, &mut [0; 8]);
        let orders = std::mem::take(&mut *lock(&self.0.orders));
        orders.into_iter().for_each(give);
    }
}

/// A command that has ended.
struct Finished {
    outcome: Outcome,
    /// All that the protocol says of it but its output.
    result: Value,
    /// The error for a request that needed the sandbox to outlast the command.
    cut_short: Option<Fault>,
}

/// Starts `job`, and has `attend` see it to its end.
fn execute(
    sandbox: &Sandbox,
    job: Job,
    attend: impl FnOnce(Process<'_>) -> Outcome,
) -> Result<Finished, Fault> {
    let lease = sandbox
        .lease()
        .map_err(|cause| cause.map_or_else(Fault::from, Fault::from))?;
    let started = Process::start(lease.socket(), job).map(attend);
    let denials = denials_of(&lease);
    let mut outcome = match started {
        Ok(outcome) => outcome,
        Err(Unstarted::Failed(step, errno)) => {
            lease.give_back(Release::Reusable);
            let step = match step {
                Step::Process => "process",
                Step::Directory => "cwd",
                Step::Execute => "program",
            };
            return Err(Fault::from(errno)
                .with("step", step)
                .with("denials", denials));
        }
        Err(Unstarted::Lost) => {
            return Err(lease
                .give_back(Release::Lost)
                .map_or(Errno::SRCH.into(), Fault::from));
        }
    };
    let ending = lease.give_back(outcome.release);
    if let Some(ending) = ending {
        outcome.blame(ending);
    }
    let result = json!({
        "verdict": outcome.verdict.to_string(),
        "exit_code": outcome.exit_code,
        "signal": outcome.signal,
        "wall_time": outcome.wall_time.as_secs_f64(),
        "cpu_time": outcome.usage.map(|(time, _)| time.as_secs_f64()),
        "peak_memory": outcome.usage.map(|(_, memory)| memory),
        "denials": denials,
        "sandbox_ended": ending.map(|it| format!("the sandbox {}", it.reason)),
    });
    Ok(Finished {
        outcome,
        result,
        cut_short: ending.map(Fault::from),
    })
}

fn denials_of(lease: &Lease<'_>) -> Value {
    let fields = lease.denials.as_ref().map(|it| it.to_json());
    fields
        .and_then(|mut it| it.remove("denials"))
        .unwrap_or_default()
}

impl Handle {
    pub(super) fn new(name: String) -> Result<Handle, Fault> {
        Ok(Handle {
            name,
            bell: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            orders: Mutex::default(),
            pipes: OnceLock::new(),
            result: OnceLock::new(),
        })
    }

    /// Lets go of whoever waits for this command.
    pub(super) fn conclude(&self, result: Result<Value, Fault>) {
        self.pipes.get_or_init(Mutex::default);
        self.result.get_or_init(|| result);
    }

    /// Runs `job` with `input`, and keeps up to `most` bytes of each output.
    fn capture(
        &self,
        sandbox: &Sandbox,
        job: Job,
        input: &[u8],
        most: usize,
    ) -> Result<(Finished, [Kept; 2]), Fault> {
        let mut kept = [Kept::new(most), Kept::new(most)];
        let finished = execute(sandbox, job, |mut process| {
            let [stdin, outputs @ ..] = std::mem::take(&mut process.pipes);
            let feed = stdin.map(|pipe| Box::new(Feed(input, pipe)) as Box<dyn Pump>);
            let pairs = outputs.into_iter().zip(&mut kept);
            let captures = pairs.filter_map(|(pipe, kept)| {
                Some(Box::new(Capture::new(pipe?, kept)) as Box<dyn Pump>)
            });
            process.attend(feed, captures.collect(), &mut Orders(self))
        })?;
        Ok((finished, kept))
    }

    pub(super) fn run(
        &self,
        sandbox: &Sandbox,
        mut parameters: Parameters,
    ) -> Result<Value, Fault> {
        let input: Option<Data> = take(&mut parameters, "input")?;
        let most: Option<usize> = take(&mut parameters, "max_output")?;
        let stdin = input.as_ref().map_or(Stream::Null, |_| Stream::Pipe);
        let job = parse::<Command>(parameters)?.into_job(stdin)?;
        let (input, most) = (input.unwrap_or_default().0, most.unwrap_or(MOST_OUTPUT));
        let (
            Finished {
                outcome,
                mut result,
                ..
            },
            kept,
        ) = self.capture(sandbox, job, &input, most)?;
        result["output_held"] = (!outcome.held.is_empty() || outcome.fault.is_some()).into();
        outcome.held.into_iter().for_each(discard);
        for (name, kept) in ["stdout", "stderr"].into_iter().zip(kept) {
            result[format!("{name}_dropped")] = kept.dropped.into();
            result[name] = data(&kept.into_bytes());
        }
        Ok(result)
    }

    /// Runs a task that exits with an error number, and returns its output.
    fn transfer(
        &self,
        sandbox: &Sandbox,
        job: Job,
        input: &[u8],
        most: usize,
    ) -> Result<Vec<u8>, Fault> {
        let (mut finished, [output, _]) = self.capture(sandbox, job, input, most)?;
        let Outcome {
            verdict,
            exit_code,
            fault,
            ref held,
            ..
        } = finished.outcome;
        let errno = match (finished.cut_short, verdict, exit_code) {
            (Some(fault), ..) => return Err(fault),
            (_, Verdict::Exited, 0) if output.dropped > 0 => Errno::FBIG,
            (_, Verdict::Exited, 0) if fault.is_none() && held.is_empty() => {
                return Ok(output.into_bytes());
            }
            (_, Verdict::Exited, 1..) => Errno::from_raw_os_error(exit_code.into()),
            (_, Verdict::Timeout, _) => Errno::TIMEDOUT,
            _ => Errno::INTR,
        };
        Err(Fault::from(errno).with("denials", finished.result["denials"].take()))
    }

    pub(super) fn read_file(
        &self,
        sandbox: &Sandbox,
        parameters: Parameters,
    ) -> Result<Value, Fault> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Read {
            path: Text,
            max_size: Option<u64>,
        }
        let read: Read = parse(parameters)?;
        let (path, most) = (read.path.into(), read.max_size.unwrap_or(LARGEST_FILE));
        let job = job_of(
            Task::ReadFile { path, most },
            [Stream::Null, Stream::Pipe, Stream::Null],
        );
        Ok(json!({ "data": data(&self.transfer(sandbox, job, &[], most as usize)?) }))
    }

    pub(super) fn write_file(
        &self,
        sandbox: &Sandbox,
        parameters: Parameters,
    ) -> Result<Value, Fault> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Write {
            path: Text,
            data: Data,
            #[serde(default)]
            append: bool,
            #[serde(default)]
            parents: bool,
        }
        let write: Write = parse(parameters)?;
        let task = Task::WriteFile {
            path: write.path.into(),
            appends: write.append,
            makes_parents: write.parents,
        };
        let job = job_of(task, [Stream::Pipe, Stream::Null, Stream::Null]);
        self.transfer(sandbox, job, &write.data.0, 0)
            .map(|_| Value::Null)
    }

    /// Calls `started` once the command has, and returns when it has ended.
    pub(super) fn spawn(
        &self,
        sandbox: &Sandbox,
        parameters: Parameters,
        started: impl FnOnce(Value),
    ) -> Result<(), Fault> {
        let job = parse::<Command>(parameters)?.into_job(Stream::Pipe)?;
        let finished = execute(sandbox, job, |mut process| {
            let pipes = std::mem::take(&mut process.pipes).map(|pipe| pipe.map(Arc::new));
            self.pipes.get_or_init(|| Mutex::new(pipes));
            started(json!({ "pid": process.pid }));
            process.attend(None, Vec::new(), &mut Orders(self))
        })?;
        self.conclude(Ok(finished.result));
        Ok(())
    }

    fn pipe(&self, stream: StreamName) -> Result<Arc<OwnedFd>, Fault> {
        let pipe = lock(self.pipes.wait())[stream as usize].clone();
        pipe.ok_or_else(|| Errno::BADF.into())
    }

    pub(super) fn read(&self, mut parameters: Parameters) -> Result<Value, Fault> {
        let pipe = self.pipe(take(&mut parameters, "stream")?)?;
        let mut bytes = Vec::with_capacity(CHUNK);
        rustix::io::retry_on_intr(|| {
            rustix::io::read(&pipe, rustix::buffer::spare_capacity(&mut bytes))
        })?;
        Ok(json!({ "data": data(&bytes) }))
    }

    pub(super) fn write(&self, mut parameters: Parameters) -> Result<Value, Fault> {
        let Data(bytes) = take(&mut parameters, "data")?;
        let (pipe, mut rest) = (self.pipe(StreamName::Stdin)?, &bytes[..]);
        while !rest.is_empty() {
            match rustix::io::write(&pipe, rest) {
                Err(Errno::AGAIN) => {
                    _ = wire::poll_until(&mut [PollFd::new(&pipe, PollFlags::OUT)], None)?
                }
                written => rest = &rest[written?..],
            }
        }
        Ok(Value::Null)
    }

    pub(super) fn close(&self, mut parameters: Parameters) -> Result<Value, Fault> {
        let stream: StreamName = take(&mut parameters, "stream")?;
        lock(self.pipes.wait())[stream as usize] = None;
        Ok(Value::Null)
    }

    fn order(&self, order: Order) -> Value {
        if self.result.get().is_none() {
            lock(&self.orders).push(order);
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
        Value::Null
    }

    pub(super) fn signal(&self, mut parameters: Parameters) -> Result<Value, Fault> {
        let number = take(&mut parameters, "signal")?;
        ancho_sys::signal::numbered(number).ok_or_else(|| invalid("`signal` is from 1 to 64"))?;
        let reaches_group: Option<bool> = take(&mut parameters, "group")?;
        Ok(self.order(Order::Signal {
            number,
            reaches_group: reaches_group.unwrap_or(false),
        }))
    }

    pub(super) fn kill(&self) -> Value {
        self.order(Order::Kill)
    }

    pub(super) fn wait(&self) -> Result<Value, Fault> {
        self.result.wait().clone()
    }

    /// Closes the input, and leaves the command to run on unheard.
    pub(super) fn release(&self) -> Value {
        let [_, outputs @ ..] = std::mem::take(&mut *lock(self.pipes.wait()));
        let outputs = outputs
            .iter()
            .flatten()
            .filter_map(|pipe| pipe.try_clone().ok());
        outputs.for_each(discard);
        Value::Null
    }
}
