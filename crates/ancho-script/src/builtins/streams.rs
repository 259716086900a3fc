//! Copying, and reading by line. Neither holds a whole file in memory.
//!
//! The `if` of `+read` or `+write` tests the whole of the data, so these need the plain privilege.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use ancho_policy::Rights;
use bstr::ByteSlice;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::files::{CONTENT, open_to_read, open_to_write, read_all, write_all};
use super::text::without_bom;
use crate::eval::{Builtin, Call, function};
use crate::fault::Result;
use crate::object::Object;
use crate::syntax::Kind;
use crate::value::{Capability, Value};

pub const BUILTINS: &[Builtin] = &[
    function("copy", 2, 2, copy).keywords(&["append"]),
    function("read-line", 1, 1, read_line),
    function("for-each-line", 2, 2, |call| {
        let function = call.function(0)?;
        each_line(call, 1, |call, line| {
            call.interpreter.call(&function, vec![line])?.discard();
            Ok(())
        })
        .map(Value::from)
    }),
    function("fold-lines", 3, 3, |call| {
        let (function, mut folded) = (call.function(0)?, call.value(1));
        each_line(call, 2, |call, line| {
            let arguments = vec![line, std::mem::replace(&mut folded, Value::Void)];
            folded = call.interpreter.call_for_one(&function, arguments)?;
            Ok(())
        })?;
        Ok(folded)
    }),
];

fn plain(call: &Call, index: usize, kinds: &[Kind], right: Rights) -> Result<Capability> {
    let capability = call.capability(index, kinds, Rights::empty())?;
    call.interpreter
        .require_plain(&capability, call.name, right)?;
    Ok(capability)
}

fn copy(call: &mut Call) -> Result<Value> {
    let (right, mode) = match call.keyword("append") {
        Some(_) => (Rights::APPEND, OFlags::APPEND),
        None => (Rights::WRITE, OFlags::TRUNC),
    };
    let source = plain(call, 0, CONTENT, Rights::READ)?;
    let target = plain(call, 1, CONTENT, right)?;
    match (source.object(), target.object()) {
        // A script's pipe is in memory anyway.
        (Object::Pipe(_), _) | (_, Object::Pipe(_)) => {
            write_all(&target, mode, &read_all(&source)?)?
        }
        _ => {
            // The source comes first, so that one that cannot be read leaves the target as it is.
            let from = open_to_read(&source)?;
            refuse_same_file(&from, &target)?;
            io::copy(&mut &*from, &mut &*open_to_write(&target, mode)?)?;
        }
    }
    Ok(Value::Void)
}

/// Copying a file onto itself would empty it, and appending it to itself would never end.
fn refuse_same_file(source: &File, target: &Capability) -> Result<()> {
    let from = source.metadata()?;
    let to = target.descriptor()?.created()?.file()?.metadata()?;
    if from.is_file() && (from.dev(), from.ino()) == (to.dev(), to.ino()) {
        return Err(Errno::INVAL.into());
    }
    Ok(())
}

/// A line as a string, without its `\n` or `\r\n`. There is none at the end of the input.
fn line_of(bytes: &[u8]) -> Option<Value> {
    ByteSlice::lines(bytes).next().map(Value::string)
}

fn read_line(call: &mut Call) -> Result<Value> {
    let is_socket = matches!(call.get(0), Value::Capability(it) if it.kind() == Kind::Socket);
    let right = if is_socket {
        Rights::RECV
    } else {
        Rights::READ
    };
    let source = plain(call, 0, &[Kind::PipeEnd, Kind::Socket], right)?;
    let mut line = Vec::new();
    if let Object::Pipe(end) = source.object() {
        line = end.receive_line()?;
    } else {
        // One byte at a time, so that the rest stays for the next reader, which may be a program.
        BufReader::with_capacity(1, open_to_read(&source)?).read_until(b'\n', &mut line)?;
    }
    Ok(line_of(&line).unwrap_or(Value::FALSE))
}

/// Calls `visit` on each line of argument `index`.
fn each_line(
    call: &mut Call,
    index: usize,
    mut visit: impl FnMut(&mut Call, Value) -> Result<()>,
) -> Result<()> {
    let source = plain(call, index, CONTENT, Rights::READ)?;
    let mut reader: Box<dyn BufRead> = match source.object() {
        Object::Pipe(end) => Box::new(Cursor::new(end.receive()?)),
        _ => Box::new(BufReader::<Arc<File>>::new(open_to_read(&source)?)),
    };
    let mut bytes = Vec::new();
    reader.read_until(b'\n', &mut bytes)?;
    let mut next = line_of(without_bom(&bytes));
    while let Some(line) = next {
        visit(call, line)?;
        // The input may be a pipe that never ends, and the function need not call a builtin again.
        call.interpreter.report_discarded()?;
        bytes.clear();
        reader.read_until(b'\n', &mut bytes)?;
        next = line_of(&bytes);
    }
    Ok(())
}
