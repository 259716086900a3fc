//! `exec`: runs a program in a sandbox that holds the capabilities passed to it.

mod keywords;
mod policy;
mod streams;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use ancho_policy::Rights;
use ancho_sandbox::watch::text::plain;
use ancho_sandbox::watch::{Denial, Explanation};
use ancho_sandbox::{Child, Command, ErrorKind, Verdict};
use rustix::fs::{Mode, OFlags};

use crate::builtins::{Builtin, Call, function};
use crate::capability::{Capability, Kind, with_room};
use crate::fault::{Fault, Result, describe};
use crate::value::Value;
use policy::Sandbox;
use streams::Streams;

const TIMED_OUT: u8 = 124;

pub const BUILTINS: &[Builtin] = &[function("exec", 2, 2, exec).keywords(&[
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
])];

fn exec(call: &mut Call) -> Result<Value> {
    // The result is a status, and a sys-error in its place would pass for a contract violation.
    run(call)
        .map(|status| Value::Integer(status.into()))
        .map_err(|fault| match fault {
            Fault::System(errno) => Fault::new(format!(
                "`exec` cannot use a capability that it was given: {}",
                describe(errno)
            )),
            _ => fault,
        })
}

fn run(call: &mut Call) -> Result<u8> {
    let mut sandbox = Sandbox::new(call.interpreter.options.engine);
    let program = call.capability(0, &[Kind::File], Rights::empty())?;
    program.require_plain("exec", Rights::EXEC)?;
    let path = sandbox.grant_program(&program)?;
    let words = words(call, &mut sandbox)?;
    keywords::extras(call)?
        .iter()
        .try_for_each(|extra| sandbox.grant(extra))?;
    keywords::configure(call, &mut sandbox.policy)?;
    let description = call
        .interpreter
        .options
        .explain
        .then(|| sandbox.describe(&path));
    let mut command = Command::new(sandbox.policy, path).exact();
    if let Some((zeroth, others)) = words.split_first() {
        command = command.arg0(zeroth).args(others);
    }
    if let Some(directory) = &call.interpreter.directory {
        command = command.current_dir(directory.descriptor()?.path()?);
    }
    let mut streams = Streams::default();
    let [input, output, errors] = connect(call, &mut streams)?;
    command = command.stdin(input).stdout(output).stderr(errors);
    streams.during(|| match description {
        Some(description) => explain(command, description),
        None => launch(command),
    })
}

/// Runs the command, and then says in one piece what it had and what it was denied.
fn explain(command: Command, mut text: String) -> Result<u8> {
    let explanation = Arc::new(Explanation::default());
    let status = launch(command.observe(explanation.clone()));
    for (Denial { access, .. }, _) in explanation.denials() {
        text += &format!(
            "  denied: {} could not {}\n",
            plain(&access.name),
            access.act
        );
    }
    say(&text);
    status
}

fn launch(command: Command) -> Result<u8> {
    match command.spawn().and_then(Child::wait) {
        // `timeout` sets both limits, and a busy program reaches them together.
        Ok(report) if report.verdict == Verdict::Cpu => Ok(TIMED_OUT),
        Ok(report) => Ok(report.exit_code),
        Err(error) if error.kind() == ErrorKind::Refused => Err(error
            .help()
            .into_iter()
            .fold(Fault::new(error.to_string()), Fault::help)),
        Err(error) => {
            say(&format!("warning: {error}\n"));
            Ok(error.exit_code())
        }
    }
}

/// Writes to standard error, which may be closed.
fn say(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}

/// The argument vector. Each capability in it is granted, and stands there as its path.
fn words(call: &mut Call, sandbox: &mut Sandbox) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    for argument in call.list(1)?.iter() {
        let word = match argument {
            Value::Capability(named) if matches!(named.kind(), Kind::File | Kind::Directory) => {
                sandbox.grant(named)?;
                named.checked_path(call.interpreter, "exec")?
            }
            _ => argument.clone(),
        };
        words.push(
            os_string(&word).ok_or_else(|| {
                call.needs("strings, files and directories as arguments", argument)
            })?,
        );
    }
    Ok(words)
}

fn os_string(value: &Value) -> Option<OsString> {
    match value {
        Value::String(text) | Value::Bytes(text) => Some(OsStr::from_bytes(text).to_owned()),
        _ => None,
    }
}

fn connect(call: &Call, streams: &mut Streams) -> Result<[OwnedFd; 3]> {
    let null = |mode: OFlags| {
        with_room(|| rustix::fs::open("/dev/null", mode | OFlags::CLOEXEC, Mode::empty()))
    };
    let output = |keyword| -> Result<Option<Capability>> {
        let target = keywords::stream(call, keyword)?;
        target
            .iter()
            .try_for_each(|target| streams::require_output(target, keyword))?;
        Ok(target)
    };
    let (out, errors) = (output("stdout")?, output("stderr")?);
    let input = keywords::stream(call, "stdin")?
        .map_or_else(|| null(OFlags::RDONLY), |source| streams.input(&source))?;
    let first = out
        .as_ref()
        .map_or_else(|| null(OFlags::WRONLY), |target| streams.output(target))?;
    let second = match (&out, &errors) {
        (Some(out), Some(errors)) if streams::is_one_place(out, errors) => first.try_clone()?,
        (_, Some(errors)) => streams.output(errors)?,
        (_, None) => null(OFlags::WRONLY)?,
    };
    Ok([input, first, second])
}
