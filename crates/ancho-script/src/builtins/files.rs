//! Reading and writing files and pipe ends.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;
use rustix::fs::OFlags;

use super::Audience::Both;
use super::{Builtin, Call, function};
use crate::capability::{Capability, Kind, Object, PipeEnd, PrivilegeSet};
use crate::eval::Interpreter;
use crate::fault::Result;
use crate::value::Value;

const CONTENT: &[Kind] = &[Kind::File, Kind::PipeEnd];
pub const NAMED: &[Kind] = &[Kind::File, Kind::Directory];

pub const BUILTINS: &[Builtin] = &[
    function("read", 1, 1, read),
    function("write", 2, 2, |call| {
        write(call, Rights::WRITE, OFlags::TRUNC)
    }),
    function("append", 2, 2, |call| {
        write(call, Rights::APPEND, OFlags::APPEND)
    }),
    function("path", 1, 1, |call| {
        call.capability(0, NAMED, Rights::PATH)?
            .checked_path(call.interpreter, "path")
    }),
    function("close", 1, 1, close),
    function("create-pipe", 1, 1, create_pipe).audience(Both),
];

impl Capability {
    /// The path, as a string, if the holder may know it.
    pub fn checked_path(&self, interpreter: &mut Interpreter, operation: &str) -> Result<Value> {
        self.require(operation, Rights::PATH)?;
        let path = Value::string(self.descriptor()?.path()?.as_os_str().as_bytes());
        self.test_result(interpreter, Rights::PATH, 0, &path)?;
        Ok(path)
    }
}

fn read(call: &mut Call) -> Result<Value> {
    let source = call.capability(0, CONTENT, Rights::READ)?;
    let bytes = Value::bytes(match source.object() {
        Object::Pipe(end) => end.receive()?,
        Object::File(file) => read_all(&file.reopen(OFlags::RDONLY)?)?,
        _ => read_all(&*source.descriptor()?.file()?)?,
    });
    source.test_result(call.interpreter, Rights::READ, 0, &bytes)?;
    Ok(bytes)
}

fn read_all(mut file: &File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn write(call: &mut Call, right: Rights, mode: OFlags) -> Result<Value> {
    let (target, bytes) = (call.capability(0, CONTENT, right)?, call.text(1)?);
    target.test_offer(call.interpreter, right, 0, &Value::Bytes(bytes.clone()))?;
    match target.object() {
        Object::Pipe(end) => end.send(&bytes)?,
        Object::File(file) => file.reopen(OFlags::WRONLY | mode)?.write_all(&bytes)?,
        _ => target.descriptor()?.file()?.write_all(&bytes)?,
    }
    Ok(Value::Void)
}

fn close(call: &mut Call) -> Result<Value> {
    let kinds = [Kind::File, Kind::Directory, Kind::PipeEnd, Kind::Socket];
    call.capability(0, &kinds, Rights::CLOSE)?
        .close()
        .map(Value::from)
}

fn create_pipe(call: &mut Call) -> Result<Value> {
    let factory = call.capability(0, &[Kind::PipeFactory], Rights::empty())?;
    let ends = PipeEnd::pair().into_iter().enumerate().map(|(side, end)| {
        let pass = |set: &crate::value::Shared<PrivilegeSet>| {
            set.ends[side]
                .clone()
                .unwrap_or_else(|| PrivilegeSet::of(Rights::empty()))
        };
        factory.derive(Object::Pipe(end), pass).into()
    });
    Ok(ends.collect())
}
