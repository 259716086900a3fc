//! The names that make capabilities out of the user's own authority. Cap scripts have none of them.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use crate::eval::{Builtin, Call, constant, function};
use crate::fault::{Fault, Result};
use crate::load::Audience::Ambient;
use crate::object::{Descriptor, Object, duplicate, new_descriptor};
use crate::value::{Capability, Value, Wallet};

/// Where `system-wallet` looks for programs.
const SYSTEM_PATH: [&str; 6] = [
    "/usr/local/bin",
    "/usr/bin",
    "/bin",
    "/usr/local/sbin",
    "/usr/sbin",
    "/sbin",
];

pub const BUILTINS: &[Builtin] = &[
    function("open-dir", 1, 1, |call| {
        open_directory(&expand_home(&call.text(0)?)?).map(unrestricted)
    })
    .audience(Ambient),
    function("open-file", 1, 2, open_file).audience(Ambient),
    constant("cwd", |_| open_directory(b".").map(unrestricted)).audience(Ambient),
    constant("stdin", |_| stream(io::stdin())).audience(Ambient),
    constant("stdout", |_| stream(io::stdout())).audience(Ambient),
    constant("stderr", |_| stream(io::stderr())).audience(Ambient),
    constant("pipe-factory", |_| Ok(unrestricted(Object::PipeFactory))).audience(Ambient),
    constant("socket-factory", |_| {
        Ok(unrestricted(Object::SocketFactory))
    })
    .audience(Ambient),
    function("create-wallet", 0, 0, |_| Ok(Value::Wallet(Wallet::new()))).audience(Ambient),
    function("system-wallet", 0, 0, system_wallet).audience(Ambient),
    constant("arguments", |interpreter| {
        let words = interpreter.options.arguments.iter();
        Ok(words.map(|word| Value::string(word.as_bytes())).collect())
    })
    .audience(Ambient),
    function("argument", 1, 1, argument).audience(Ambient),
    function("exit", 1, 1, |call| {
        Err(Fault::Exit(call.bounded(0, "a status from 0 to 255")?))
    })
    .audience(Ambient),
];

fn unrestricted(object: Object) -> Value {
    Capability::new(object).into()
}

fn stream(standard: impl AsFd) -> Result<Value> {
    Ok(unrestricted(Object::Stream(Descriptor::new(duplicate(
        standard,
    )?))))
}

pub fn expand_home(path: &[u8]) -> Result<Vec<u8>> {
    let ([b'~', rest @ ..], None | Some(b'/')) = (path, path.get(1)) else {
        return Ok(path.to_vec());
    };
    match std::env::var_os("HOME") {
        Some(home) if !home.is_empty() => Ok([home.as_bytes(), rest].concat()),
        _ => Err(Fault::new("cannot expand `~`: HOME is not set")),
    }
}

fn open(path: &[u8], flags: OFlags) -> Result<Object> {
    Object::opened(new_descriptor(|| {
        fs::open(path, flags | OFlags::CLOEXEC, Mode::from(0o600))
    })?)
}

pub fn open_directory(path: &[u8]) -> Result<Object> {
    open(path, OFlags::PATH | OFlags::DIRECTORY)
}

fn open_file(call: &mut Call) -> Result<Value> {
    let path = expand_home(&call.text(0)?)?;
    let is_program = super::directories::is_for_execution(call, 1)?;
    let object = match open(&path, OFlags::PATH) {
        Err(Fault::System(Errno::NOENT)) if !is_program => {
            open(&path, OFlags::RDONLY | OFlags::CREATE | OFlags::NOCTTY)
        }
        opened => opened,
    };
    match object? {
        Object::Directory(_) => Err(Errno::ISDIR.into()),
        file => Ok(unrestricted(file)),
    }
}

fn system_wallet(call: &mut Call) -> Result<Value> {
    let wallet = Wallet::new();
    let mut put = |key: &str, value| {
        call.interpreter
            .wallet_put(&wallet, &key.as_bytes().into(), value)
    };
    for path in SYSTEM_PATH {
        if let Ok(directory) = open_directory(path.as_bytes()) {
            put(
                "path",
                Capability::limited(directory, Rights::READ_ONLY).into(),
            )?;
        }
    }
    put("system", unrestricted(Object::System))?;
    put("pipe-factory", unrestricted(Object::PipeFactory))?;
    Ok(Value::Wallet(wallet))
}

fn argument(call: &mut Call) -> Result<Value> {
    let number = call.natural(0)?;
    let index = number
        .checked_sub(1)
        .ok_or_else(|| call.wrong(0, "a number from 1"))?;
    let given = &call.interpreter.options.arguments;
    let Some(word) = given.get(index) else {
        let message = format!(
            "the script needs argument {number}, and was given {}",
            given.len()
        );
        return Err(Fault::new(message)
            .help("arguments follow the script's name: ancho script FILE ARG..."));
    };
    Ok(Value::string(word.as_bytes()))
}
