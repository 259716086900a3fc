//! Running parts of a script at the same time.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::eval::{Arguments, Builtin, Call, Interpreter, function};
use crate::fault::{Fault, Result};
use crate::object::{Descriptor, Object, real_pipe};
use crate::value::{Capability, Cause, Value};

/// The most threads that all `parallel-map`s have at once, whatever `jobs` says.
const MAX_WORKERS: usize = 256;
const KILLED_BY_SIGPIPE: u8 = 128 + 13;

static WORKERS: AtomicUsize = AtomicUsize::new(0);
static PROCESSORS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

pub const BUILTINS: &[Builtin] = &[
    function("parallel-map", 2, 2, parallel_map).keywords(&["jobs"]),
    function("pipeline", 1, 1, pipeline).keywords(&["stdin", "stdout", "stderr"]),
];

/// A place among the running worker threads, which is given back on drop.
struct Permit;

impl Permit {
    fn take(limit: usize) -> Option<Permit> {
        let taken = WORKERS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| {
            if count < limit { Some(count + 1) } else { None }
        });
        taken.ok().map(|_| Permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        WORKERS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The items of one `parallel-map`, which its threads take in order.
struct Queue {
    function: Value,
    items: Vec<Value>,
    next: AtomicUsize,
}

impl Queue {
    fn work(&self, interpreter: &Interpreter) -> Vec<(usize, Result<Value>)> {
        let mut results = Vec::new();
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = self.items.get(index) else {
                return results;
            };
            // A copy for each item, so that one item's `chdir` reaches no other.
            let result = interpreter
                .clone()
                .call_for_one(&self.function, vec![item.clone()]);
            let result = result.and_then(|value| interpreter.report_discarded().map(|()| value));
            if result.is_err() {
                self.next.fetch_max(self.items.len(), Ordering::Relaxed);
            }
            results.push((index, result));
        }
    }
}

fn parallel_map(call: &mut Call) -> Result<Value> {
    let queue = &Queue {
        function: call.function(0)?,
        items: call.list(1)?.to_vec(),
        next: AtomicUsize::new(0),
    };
    // Without `jobs`, nested maps share the processors between them.
    let (jobs, limit) = match call.keyword("jobs") {
        None => (*PROCESSORS, *PROCESSORS - 1),
        Some(Value::Integer(jobs @ 1..)) => (jobs as usize, MAX_WORKERS),
        Some(other) => return Err(call.needs("a positive integer for `jobs`", &other)),
    };
    let mut results = thread::scope(|scope| {
        let permits = (1..jobs.min(queue.items.len())).map_while(|_| Permit::take(limit));
        let workers = permits.map(|permit| {
            call.interpreter.fork(scope, move |interpreter| {
                let _permit = permit;
                Ok(queue.work(interpreter))
            })
        });
        // Where no further thread can start, the others do its share.
        let workers: Vec<_> = workers.map_while(Result::ok).collect();
        let mut results = queue.work(call.interpreter);
        for worker in workers {
            results.extend(worker.join()?);
        }
        Ok::<_, Fault>(results)
    })?;
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// One stage of a pipeline: a call, and the ends to close once it is over.
struct Stage {
    function: Value,
    arguments: Arguments,
    /// The pipes from the stage before and to the next one.
    pipes: [Option<Capability>; 2],
}

impl Stage {
    fn new(
        call: &Call,
        stage: &Value,
        [input, output]: [Option<Value>; 2],
        pipes: [Option<Capability>; 2],
    ) -> Result<Stage> {
        if stage.is_function() {
            let streams = [input, output].map(|stream| stream.unwrap_or(Value::FALSE));
            return Ok(Stage {
                function: stage.clone(),
                arguments: Vec::from(streams).into(),
                pipes,
            });
        }
        if let Value::List(words) = stage
            && let Some((program, words)) =
                words.split().filter(|(program, _)| program.is_function())
        {
            let streams = [
                ("stdin", input),
                ("stdout", output),
                ("stderr", call.keyword("stderr")),
            ];
            let keywords = streams
                .into_iter()
                .filter_map(|(keyword, stream)| Some((keyword, stream?)))
                .collect();
            let arguments = Arguments {
                positional: vec![Value::List(words.clone())],
                keywords,
            };
            return Ok(Stage {
                function: program.clone(),
                arguments,
                pipes,
            });
        }
        Err(call.needs(
            "each stage to be `[program, argument, ...]` or `fun (input, output) ...`",
            stage,
        ))
    }

    fn run(mut self, interpreter: &mut Interpreter) -> Result<Value> {
        let result = interpreter.call(&self.function, std::mem::take(&mut self.arguments));
        let result = result.and_then(|value| interpreter.report_discarded().map(|()| value));
        if !self.is_abandoned() {
            return result;
        }
        // The next stage has read all that it wants, as `head` does, so a broken pipe is no failure.
        match result {
            Err(Fault::Discarded(Some(Errno::PIPE), _)) => {}
            Ok(Value::Status(KILLED_BY_SIGPIPE, failure)) => _ = failure.examine(),
            Ok(Value::SysError(it)) if it.cause == Cause::Errno(Errno::PIPE) => _ = it.examine(),
            _ => return result,
        }
        Ok(Value::Integer(KILLED_BY_SIGPIPE.into()))
    }

    /// Whether the next stage has closed its end of the pipe.
    fn is_abandoned(&self) -> bool {
        let output = self.pipes[1]
            .as_ref()
            .and_then(|end| end.descriptor().ok()?.file().ok());
        output.is_some_and(|pipe| {
            let mut watched = [PollFd::new(&pipe, PollFlags::empty())];
            poll(&mut watched, Some(&Timespec::default())) == Ok(1)
        })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        for end in self.pipes.iter().flatten() {
            _ = end.object().close();
        }
    }
}

fn pipeline(call: &mut Call) -> Result<Value> {
    let listed = call.list(0)?;
    let (mut stages, mut reader) = (Vec::new(), None);
    for (index, stage) in listed.iter().enumerate() {
        let input: Option<Capability> = reader.take();
        let mut output = None;
        if index + 1 < listed.len() {
            [reader, output] =
                real_pipe()?.map(|end| Some(Capability::new(Object::Stream(Descriptor::new(end)))));
        }
        let stream = |end: &Option<Capability>, keyword| {
            end.clone()
                .map(Value::from)
                .or_else(|| call.keyword(keyword))
        };
        let streams = [stream(&input, "stdin"), stream(&output, "stdout")];
        stages.push(Stage::new(call, stage, streams, [input, output])?);
    }
    thread::scope(|scope| {
        let mut running = Vec::new();
        for stage in stages {
            running.push(call.interpreter.fork(scope, |it| stage.run(it))?);
        }
        running.into_iter().map(|task| task.join()).collect()
    })
}
