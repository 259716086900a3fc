//! `exec`: runs a program in a sandbox that holds the capabilities passed to it.

mod debug;
mod keywords;
mod launch;
mod policy;
mod signals;
mod streams;

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use ancho_policy::Rights;
use ancho_sandbox::Command;
use ancho_sandbox::watch::text::plain;
use rustix::fs::{Mode, OFlags};

use crate::eval::{ANY, Arguments, Builtin, Call, function};
use crate::fault::{Fault, Result, describe};
use crate::object::{Object, PipeEnd, new_descriptor};
use crate::syntax::{Kind, Name};
use crate::value::{Capability, Cause, Severity, Value};
use debug::Uses;
use launch::{explain, launch};
use policy::Sandbox;
use signals::Running;
pub use signals::take_over as take_over_signals;
use streams::Streams;

const KEYWORDS: [Name; 10] = [
    "stdin",
    "stdout",
    "stderr",
    "extra",
    "extras",
    "env",
    "timeout",
    "memory",
    "processes",
    "file-size",
];
/// The same, with `ok` in place of `stdout`.
const CAPTURE_KEYWORDS: [Name; 10] = {
    let mut keywords = KEYWORDS;
    keywords[1] = "ok";
    keywords
};

pub const BUILTINS: &[Builtin] = &[
    function("exec", 2, 2, exec).keywords(&KEYWORDS),
    function("capture", 2, ANY, capture).keywords(&CAPTURE_KEYWORDS),
];

fn exec(call: &mut Call) -> Result<Value> {
    // The result is a status, and a sys-error in its place would pass for a contract violation.
    run(call).map_err(|fault| match fault {
        Fault::System(errno) => Fault::new(format!(
            "`exec` cannot use a capability that it was given: {}",
            describe(errno)
        )),
        _ => fault,
    })
}

/// Calls a program with a new pipe as its `stdout`, and gives what it wrote. A status that is not
/// listed in `ok` gives a sys-error.
fn capture(call: &mut Call) -> Result<Value> {
    let accepted = match call.keyword("ok") {
        None => vec![Value::Integer(0)],
        Some(Value::List(statuses)) => statuses.to_vec(),
        Some(other) => return Err(call.needs("a list of exit statuses for `ok`", &other)),
    };
    let [writer, reader] = PipeEnd::pair();
    let mut keywords = call.arguments.keywords.clone();
    keywords.retain(|(keyword, _)| *keyword != "ok");
    keywords.push(("stdout", Capability::new(Object::Pipe(writer)).into()));
    let arguments = Arguments {
        positional: call.rest(1),
        keywords,
    };
    let status = call.interpreter.call(&call.function(0)?, arguments)?;
    if accepted.contains(&status) {
        return Ok(Value::string(reader.receive()?));
    }
    let Value::Status(_, failure) = status else {
        return Err(call.needs("a function that gives a program's exit status", &status));
    };
    failure.renew(Severity::Stops);
    Ok(Value::SysError(failure))
}

fn run(call: &mut Call) -> Result<Value> {
    let options = call.interpreter.options.clone();
    let mut sandbox = Sandbox::new(&options);
    let program = call.capability(0, &[Kind::File], Rights::empty())?;
    call.interpreter
        .require_plain(&program, "exec", Rights::EXEC)?;
    let path = sandbox.grant_program(&program)?;
    let words = words(call, &mut sandbox)?;
    for extra in keywords::extras(call)? {
        sandbox.grant(&extra)?;
    }
    keywords::configure(call, &mut sandbox.policy)?;
    crate::object::hide_reviews(&mut sandbox.policy);
    let description = if options.explain {
        sandbox.describe(&path)
    } else {
        String::new()
    };
    let name = plain(words.first().map_or(path.as_os_str(), |zeroth| zeroth));
    let mut command = Command::new(sandbox.policy, &path).exact();
    if let Some((zeroth, others)) = words.split_first() {
        command = command.arg0(zeroth).args(others);
    }
    if let Some(directory) = &call.interpreter.directory {
        command = command.current_dir(directory.descriptor()?.path()?);
    }
    let mut streams = Streams::default();
    let [input, output, errors] = connect(call, &mut streams)?;
    command = command.stdin(input).stdout(output).stderr(errors);
    let running = Running::start()?;
    let status = if options.debug {
        let uses = Arc::new(Uses::default());
        let status = streams.during(|| explain(command.observe(uses.clone()), description));
        uses.note_missing(call.interpreter, &sandbox.capabilities);
        status
    } else if options.explain {
        streams.during(|| explain(command, description))
    } else {
        streams.during(|| launch(command))
    };
    running.end()?;
    let status = status?;
    let failure =
        call.interpreter
            .failure(Cause::Status(status), name.to_string(), Severity::Fails);
    Ok(Value::Status(status, failure))
}

/// The argument vector. Each capability in it is granted, and stands there as its path.
fn words(call: &mut Call, sandbox: &mut Sandbox) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    for argument in call.list(1)?.iter() {
        let word = match argument {
            Value::Capability(named) if matches!(named.kind(), Kind::File | Kind::Directory) => {
                sandbox.grant(named)?;
                call.interpreter.path_of(named, "exec")?
            }
            _ => argument.clone(),
        };
        let wrong = || call.needs("strings, files and directories as arguments", argument);
        words.push(os_string(&word).ok_or_else(wrong)?);
    }
    Ok(words)
}

fn os_string(value: &Value) -> Option<OsString> {
    match value {
        Value::String(text) | Value::Bytes(text) => Some(OsStr::from_bytes(text).to_owned()),
        _ => None,
    }
}

/// Names the file that could not be opened as a standard stream.
fn unusable(stream: &Capability) -> impl FnOnce(Fault) -> Fault {
    |fault| match (fault, stream.object().path()) {
        (Fault::System(errno), Some(path)) => Fault::new(format!(
            "cannot open {} for the program: {}",
            plain(&path),
            describe(errno)
        )),
        (fault, _) => fault,
    }
}

fn connect(call: &Call, streams: &mut Streams) -> Result<[OwnedFd; 3]> {
    let null = |mode: OFlags| {
        new_descriptor(|| rustix::fs::open("/dev/null", mode | OFlags::CLOEXEC, Mode::empty()))
    };
    let output = |keyword| -> Result<Option<Capability>> {
        let target = keywords::stream(call, keyword)?;
        if let Some(target) = &target {
            call.interpreter
                .require_plain(target, keyword, streams::output_right(target))?;
        }
        Ok(target)
    };
    let (out, errors) = (output("stdout")?, output("stderr")?);
    let input = match keywords::stream(call, "stdin")? {
        Some(source) => {
            let right = match source.kind() {
                Kind::Socket => Rights::RECV,
                _ => Rights::READ,
            };
            call.interpreter.require_plain(&source, "stdin", right)?;
            streams.input(&source).map_err(unusable(&source))?
        }
        None => null(OFlags::RDONLY)?,
    };
    let first = match &out {
        Some(target) => streams.output(target).map_err(unusable(target))?,
        None => null(OFlags::WRONLY)?,
    };
    let second = match (&out, &errors) {
        (Some(out), Some(errors)) if streams::is_one_place(out, errors) => first.try_clone()?,
        (_, Some(errors)) => streams.output(errors).map_err(unusable(errors))?,
        (_, None) => streams.own_errors()?,
    };
    Ok([input, first, second])
}
