//! The names that make capabilities out of the user's own authority. Cap scripts have none of them.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::Audience::Ambient;
use super::{Builtin, Call, constant, function};
use crate::capability::{Capability, Descriptor, Object, duplicate, with_room};
use crate::contract::Wallet;
use crate::fault::{Fault, Result};
use crate::value::Value;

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
        open_directory(&expand_home(&call.text(0)?)?).map(whole)
    })
    .audience(Ambient),
    function("open-file", 1, 2, open_file).audience(Ambient),
    constant("cwd", |_| open_directory(b".").map(whole)).audience(Ambient),
    constant("stdin", |_| stream(io::stdin())).audience(Ambient),
    constant("stdout", |_| stream(io::stdout())).audience(Ambient),
    constant("stderr", |_| stream(io::stderr())).audience(Ambient),
    constant("pipe-factory", |_| Ok(whole(Object::PipeFactory))).audience(Ambient),
    constant("socket-factory", |_| Ok(whole(Object::SocketFactory))).audience(Ambient),
    function("create-wallet", 0, 0, |_| Ok(Value::Wallet(Wallet::new()))).audience(Ambient),
    function("system-wallet", 0, 0, system_wallet).audience(Ambient),
    constant("arguments", |interpreter| {
        Ok(interpreter
            .options
            .arguments
            .iter()
            .map(|word| Value::string(word.as_bytes()))
            .collect())
    })
    .audience(Ambient),
    function("argument", 1, 1, argument).audience(Ambient),
    function("exit", 1, 1, |call| {
        Err(Fault::Exit(call.bounded(0, "a status from 0 to 255")?))
    })
    .audience(Ambient),
];

fn whole(object: Object) -> Value {
    Capability::new(object).into()
}

fn stream(standard: impl AsFd) -> Result<Value> {
    Ok(whole(Object::Stream(Descriptor::new(duplicate(standard)?))))
}

pub fn expand_home(path: &[u8]) -> Result<Vec<u8>> {
    let ([b'~', rest @ ..], None | Some(b'/')) = (path, path.get(1)) else {
        return Ok(path.to_vec());
    };
    let home = std::env::var_os("HOME").filter(|home| !home.is_empty());
    Ok([
        home.ok_or_else(|| Fault::new("cannot expand `~`: HOME is not set"))?
            .as_bytes(),
        rest,
    ]
    .concat())
}

fn open(path: &[u8], flags: OFlags) -> Result<Object> {
    Object::opened(with_room(|| {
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
        file => Ok(whole(file)),
    }
}

fn system_wallet(call: &mut Call) -> Result<Value> {
    let wallet = Wallet::new();
    let mut put =
        |key: &str, value: Value| wallet.put(call.interpreter, &key.as_bytes().into(), value);
    for directory in SYSTEM_PATH
        .iter()
        .filter_map(|path| open_directory(path.as_bytes()).ok())
    {
        put(
            "path",
            Capability::limited(directory, Rights::READ_ONLY).into(),
        )?;
    }
    put("system", whole(Object::System))?;
    put("pipe-factory", whole(Object::PipeFactory))?;
    Ok(Value::Wallet(wallet))
}

fn argument(call: &mut Call) -> Result<Value> {
    let number = call.natural(0)?;
    let index = number
        .checked_sub(1)
        .ok_or_else(|| call.wrong(0, "a number from 1"))?;
    let given = &call.interpreter.options.arguments;
    let missing = || {
        Fault::new(format!(
            "the script needs argument {number}, and was given {}",
            given.len()
        ))
        .help("arguments follow the script's name: ancho script FILE ARG...")
    };
    given
        .get(index)
        .map(|word| Value::string(word.as_bytes()))
        .ok_or_else(missing)
}
