//! Reading and writing files and pipe ends.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::Arc;

use ancho_policy::Rights;
use rustix::fs::{Mode, OFlags};

use crate::eval::{Builtin, Call, constant, function, query};
use crate::fault::Result;
use crate::load::Audience::Both;
use crate::object::{Descriptor, Object, PipeEnd, new_descriptor};
use crate::syntax::Kind;
use crate::value::{Capability, PrivilegeSet, Shared, Value};

pub const CONTENT: &[Kind] = &[Kind::File, Kind::PipeEnd];
pub const NAMED: &[Kind] = &[Kind::File, Kind::Directory];

pub const BUILTINS: &[Builtin] = &[
    query("read", 1, 1, read),
    function("write", 2, 2, |call| {
        write(call, Rights::WRITE, OFlags::TRUNC)
    }),
    function("append", 2, 2, |call| {
        write(call, Rights::APPEND, OFlags::APPEND)
    }),
    query("path", 1, 1, |call| {
        let named = call.capability(0, NAMED, Rights::PATH)?;
        call.interpreter.path_of(&named, "path")
    }),
    function("close", 1, 1, close),
    function("create-pipe", 1, 1, create_pipe).audience(Both),
    constant("dev-null", |_| {
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        let null = new_descriptor(|| rustix::fs::open("/dev/null", flags, Mode::empty()))?;
        Ok(Capability::new(Object::Stream(Descriptor::new(null))).into())
    })
    .audience(Both),
];

/// A file from its start, or a stream from where it stands.
pub fn open_to_read(source: &Capability) -> Result<Arc<File>> {
    match source.object() {
        Object::File(file) => Ok(Arc::new(file.reopen(OFlags::RDONLY)?)),
        _ => source.descriptor()?.file(),
    }
}

/// A file with the `mode` `O_TRUNC` or `O_APPEND`, or a stream as it is.
pub fn open_to_write(target: &Capability, mode: OFlags) -> Result<Arc<File>> {
    match target.object() {
        Object::File(file) => Ok(Arc::new(file.created()?.reopen(OFlags::WRONLY | mode)?)),
        _ => target.descriptor()?.file(),
    }
}

/// All that a file, a stream or a script's pipe holds.
pub fn read_all(source: &Capability) -> Result<Vec<u8>> {
    if let Object::Pipe(end) = source.object() {
        return end.receive();
    }
    let mut bytes = Vec::new();
    open_to_read(source)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn write_all(target: &Capability, mode: OFlags, bytes: &[u8]) -> Result<()> {
    match target.object() {
        Object::Pipe(end) => end.send(bytes),
        _ => Ok(open_to_write(target, mode)?.write_all(bytes)?),
    }
}

fn read(call: &mut Call) -> Result<Value> {
    let source = call.capability(0, CONTENT, Rights::READ)?;
    let bytes = Value::Bytes(read_all(&source)?.into());
    call.interpreter
        .test_result(&source, Rights::READ, 0, &bytes)?;
    Ok(bytes)
}

fn write(call: &mut Call, right: Rights, mode: OFlags) -> Result<Value> {
    let (target, bytes) = (call.capability(0, CONTENT, right)?, call.text(1)?);
    let offer = Value::Bytes(bytes.clone());
    call.interpreter.test_argument(&target, right, 0, &offer)?;
    write_all(&target, mode, &bytes).map(Value::from)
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
