//! Reading and writing files and pipe ends.

use std::fs::File;
use std::io::{Read, Write};

use ancho_policy::Rights;
use rustix::fs::OFlags;

use crate::eval::{Builtin, Call, function};
use crate::fault::Result;
use crate::load::Audience::Both;
use crate::object::{Object, PipeEnd};
use crate::syntax::Kind;
use crate::value::{PrivilegeSet, Shared, Value};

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
        let named = call.capability(0, NAMED, Rights::PATH)?;
        call.interpreter.path_of(&named, "path")
    }),
    function("close", 1, 1, close),
    function("create-pipe", 1, 1, create_pipe).audience(Both),
];

fn read(call: &mut Call) -> Result<Value> {
    let source = call.capability(0, CONTENT, Rights::READ)?;
    let bytes = Value::bytes(match source.object() {
        Object::Pipe(end) => end.receive()?,
        Object::File(file) => read_all(&file.reopen(OFlags::RDONLY)?)?,
        _ => read_all(&*source.descriptor()?.file()?)?,
    });
    call.interpreter
        .test_result(&source, Rights::READ, 0, &bytes)?;
    Ok(bytes)
}

fn read_all(mut file: &File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn write(call: &mut Call, right: Rights, mode: OFlags) -> Result<Value> {
    let (target, bytes) = (call.capability(0, CONTENT, right)?, call.text(1)?);
    let offer = Value::Bytes(bytes.clone());
    call.interpreter.test_argument(&target, right, 0, &offer)?;
    match target.object() {
        Object::Pipe(end) => end.send(&bytes)?,
        Object::File(file) => file.reopen(OFlags::WRONLY | mode)?.write_all(&bytes)?,
        _ => target.descriptor()?.file()?.write_all(&bytes)?,
    }
    Ok(Value::Void)
}

fn close(call: &mut Call) -> Result<Value> {
    let kinds = [Kind::File, Kind::Directory, Kind::PipeEnd, Kind::Socket];
    let capability = call.capability(0, &kinds, Rights::CLOSE)?;
    capability.object().close().map(Value::from)
}

fn create_pipe(call: &mut Call) -> Result<Value> {
    let factory = call.capability(0, &[Kind::PipeFactory], Rights::empty())?;
    let ends = PipeEnd::pair().into_iter().enumerate().map(|(side, end)| {
        let none = PrivilegeSet::of(Rights::empty());
        let pass = |set: &Shared<PrivilegeSet>| set.ends[side].as_ref().unwrap_or(&none).clone();
        factory.derive(Object::Pipe(end), pass).into()
    });
    Ok(ends.collect())
}
