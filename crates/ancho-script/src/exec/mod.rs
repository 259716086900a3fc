//! `exec`: runs a program in a sandbox that holds the capabilities passed to it.

mod keywords;
mod launch;
mod policy;
mod streams;

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;
use ancho_sandbox::Command;
use rustix::fs::{Mode, OFlags};

use crate::eval::{Builtin, Call, function};
use crate::fault::{Fault, Result, describe};
use crate::object::new_descriptor;
use crate::syntax::Kind;
use crate::value::{Capability, Value};
use launch::{explain, launch};
use policy::Sandbox;
use streams::Streams;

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
    match run(call) {
        Ok(status) => Ok(Value::Integer(status.into())),
        Err(Fault::System(errno)) => Err(Fault::new(format!(
            "`exec` cannot use a capability that it was given: {}",
            describe(errno)
        ))),
        Err(fault) => Err(fault),
    }
}

fn run(call: &mut Call) -> Result<u8> {
    let mut sandbox = Sandbox::new(call.interpreter.options.engine);
    let program = call.capability(0, &[Kind::File], Rights::empty())?;
    program.require_plain("exec", Rights::EXEC)?;
    let path = sandbox.grant_program(&program)?;
    let words = words(call, &mut sandbox)?;
    for extra in keywords::extras(call)? {
        sandbox.grant(&extra)?;
    }
    keywords::configure(call, &mut sandbox.policy)?;
    let description = if call.interpreter.options.explain {
        Some(sandbox.describe(&path))
    } else {
        None
    };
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

fn connect(call: &Call, streams: &mut Streams) -> Result<[OwnedFd; 3]> {
    let null = |mode: OFlags| {
        new_descriptor(|| rustix::fs::open("/dev/null", mode | OFlags::CLOEXEC, Mode::empty()))
    };
    let output = |keyword| -> Result<Option<Capability>> {
        let target = keywords::stream(call, keyword)?;
        if let Some(target) = &target {
            streams::require_output(target, keyword)?;
        }
        Ok(target)
    };
    let (out, errors) = (output("stdout")?, output("stderr")?);
    let input = match keywords::stream(call, "stdin")? {
        Some(source) => streams.input(&source)?,
        None => null(OFlags::RDONLY)?,
    };
    let first = match &out {
        Some(target) => streams.output(target)?,
        None => null(OFlags::WRONLY)?,
    };
    let second = match (&out, &errors) {
        (Some(out), Some(errors)) if streams::is_one_place(out, errors) => first.try_clone()?,
        (_, Some(errors)) => streams.output(errors)?,
        (_, None) => null(OFlags::WRONLY)?,
    };
    Ok([input, first, second])
}
