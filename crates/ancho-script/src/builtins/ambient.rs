//! The names that make capabilities out of the user's own authority. Cap scripts have none of them.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ancho_policy::Rights;
use bstr::ByteSlice;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::directories::{is_entry_name, is_for_execution};
use crate::eval::{Builtin, Call, constant, function, query};
use crate::fault::{Fault, Result};
use crate::load::Audience::Ambient;
use crate::object::{Descriptor, Entry, Object, duplicate, new_descriptor};
use crate::syntax::Kind;
use crate::value::{Capability, Value, Wallet};

/// How many symbolic links Linux follows in one path.
const MAX_LINKS: usize = 40;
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
    query("open-dir", 1, 1, |call| {
        open_directory(&expand_home(&call.text(0)?)?).map(unrestricted)
    })
    .audience(Ambient),
    query("open-file", 1, 2, open_file).audience(Ambient),
    constant("cwd", |_| open_directory(b".").map(unrestricted)).audience(Ambient),
    constant("stdin", |_| stream(io::stdin())).audience(Ambient),
    constant("stdout", |_| stream(io::stdout())).audience(Ambient),
    constant("stderr", |_| stream(io::stderr())).audience(Ambient),
    constant("pipe-factory", |_| Ok(plain(Kind::PipeFactory))).audience(Ambient),
    constant("socket-factory", |_| Ok(plain(Kind::SocketFactory))).audience(Ambient),
    constant("clock", |_| Ok(plain(Kind::Clock))).audience(Ambient),
    constant("environment", |_| Ok(plain(Kind::Environment))).audience(Ambient),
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

fn plain(kind: Kind) -> Value {
    unrestricted(Object::Plain(kind))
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
        fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())
    })?)
}

pub fn open_directory(path: &[u8]) -> Result<Object> {
    open(path, OFlags::PATH | OFlags::DIRECTORY)
}

fn open_file(call: &mut Call) -> Result<Value> {
    let path = expand_home(&call.text(0)?)?;
    let is_program = is_for_execution(call, 1)?;
    let object = match open(&path, OFlags::PATH) {
        Err(Fault::System(Errno::NOENT)) if !is_program => {
            missing_file(Path::new(OsStr::from_bytes(&path)))
        }
        opened => opened,
    };
    match object? {
        Object::Directory(_) => Err(Errno::ISDIR.into()),
        file => Ok(unrestricted(file)),
    }
}

/// The file that `open(2)` with `O_CREAT` would make at `path`, which may be a dangling link.
fn missing_file(path: &Path) -> Result<Object> {
    let mut path = Path::new(".").join(path);
    for _ in 0..MAX_LINKS {
        let bytes = path.as_os_str().as_bytes();
        let (folder, name) = bytes.rsplit_once_str("/").ok_or(Errno::NOENT)?;
        let folder = [folder, b"/"].concat();
        match path.read_link() {
            Ok(target) => path = Path::new(OsStr::from_bytes(&folder)).join(target),
            Err(_) if is_entry_name(name) => {
                let directory = open_directory(&folder)?.descriptor()?.file()?;
                let entry = Entry {
                    directory,
                    name: name.into(),
                };
                return Ok(Object::File(Descriptor::missing(entry)));
            }
            Err(_) => return Err(Errno::NOENT.into()),
        }
    }
    Err(Errno::LOOP.into())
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
    put("system", plain(Kind::System))?;
    put("pipe-factory", plain(Kind::PipeFactory))?;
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
