//! Listing directories, and finding, making and removing their entries.

use ancho_policy::Rights;
use rustix::fs::{Dir, Mode, OFlags};

use super::files::NAMED;
use super::metadata::mode_bits;
use crate::eval::{Builtin, Call, function, query};
use crate::fault::Result;
use crate::object::{Entry, Object};
use crate::syntax::Kind;
use crate::value::{Severity, Value};

const DIRECTORY: &[Kind] = &[Kind::Directory];

pub const BUILTINS: &[Builtin] = &[
    query("lookup", 2, 3, |call| {
        is_for_execution(call, 2)?;
        open_entry(call, Rights::LOOKUP, Entry::open)
    }),
    query("contents", 1, 1, contents),
    function("create-file", 2, 2, |call| {
        let mode = creation_mode(call, 0o666)?;
        open_entry(call, Rights::CREATE_FILE, |entry| entry.create_file(mode))
    })
    .keywords(&["mode"]),
    function("create-dir", 2, 2, |call| {
        let mode = creation_mode(call, 0o777)?;
        open_entry(call, Rights::CREATE_DIR, |entry| {
            entry.create_directory(mode)
        })
    })
    .keywords(&["mode"]),
    function("add-link", 3, 3, |call| {
        let file = call.capability(2, &[Kind::File], Rights::LINK)?;
        let entry = entry(call, 0, 1, Rights::ADD_LINK)?;
        Ok(entry.link(file.descriptor()?)?.into())
    }),
    function("add-symlink", 3, 3, add_symlink),
    query("read-symlink", 2, 2, read_symlink),
    function("unlink-file", 3, 3, |call| {
        let file = call.capability(1, &[Kind::File], Rights::UNLINK)?;
        let entry = entry(call, 0, 2, Rights::UNLINK_FILE)?;
        Ok(entry.unlink_file(file.descriptor()?)?.into())
    })
    .severity(Severity::Warns),
    function("unlink-dir", 3, 3, |call| {
        let inner = call.capability(1, DIRECTORY, Rights::UNLINK)?;
        let entry = entry(call, 0, 2, Rights::UNLINK_DIR)?;
        Ok(entry.unlink_directory(inner.descriptor()?)?.into())
    })
    .severity(Severity::Warns),
    function("unlink-symlink", 2, 2, |call| {
        let entry = entry(call, 0, 1, Rights::UNLINK_SYMLINK)?;
        Ok(entry.unlink_symlink()?.into())
    })
    .severity(Severity::Warns),
    function("rename", 5, 5, rename),
    function("chdir", 1, 1, |call| {
        call.interpreter.directory = Some(call.capability(0, DIRECTORY, Rights::CHDIR)?);
        Ok(Value::Void)
    }),
];

/// Whether `name` can only mean an entry of the directory that it is looked up in.
pub fn is_entry_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0)
}

/// Reads the optional `"exec"`.
pub fn is_for_execution(call: &Call, index: usize) -> Result<bool> {
    match call.optional(index, Call::text)? {
        Some(mode) if &*mode != b"exec" => Err(call.wrong(index, "\"exec\"")),
        mode => Ok(mode.is_some()),
    }
}

/// The entry that two of the arguments name, once `right` and its refinements allow it.
pub fn entry(call: &mut Call, directory: usize, name: usize, right: Rights) -> Result<Entry> {
    let directory = call.capability(directory, DIRECTORY, right)?;
    let text = call.text(name)?;
    if !is_entry_name(&text) {
        return Err(call
            .wrong(name, "the name of one entry")
            .help("a name holds no slash, and is not `.` or `..`"));
    }
    let offer = Value::String(text.clone());
    call.interpreter
        .test_argument(&directory, right, 0, &offer)?;
    Ok(Entry {
        directory: directory.descriptor()?.file()?,
        name: text,
    })
}

/// A capability to what `open` makes of the entry that the first two arguments name.
fn open_entry(
    call: &mut Call,
    right: Rights,
    open: impl FnOnce(&Entry) -> Result<Object>,
) -> Result<Value> {
    let object = open(&entry(call, 0, 1, right)?)?;
    let directory = call.capability(0, DIRECTORY, right)?;
    Ok(directory.child(right, object).into())
}

fn creation_mode(call: &Call, usual: u32) -> Result<Mode> {
    let permissions = |mode: &Value| mode_bits(mode).filter(|bits| *bits <= 0o777);
    let given = call.keyword_as("mode", "permissions such as \"600\"", permissions)?;
    Ok(Mode::from(given.unwrap_or(usual)))
}

fn contents(call: &mut Call) -> Result<Value> {
    let directory = call.capability(0, DIRECTORY, Rights::CONTENTS)?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY;
    let mut names = Vec::new();
    for entry in Dir::new(directory.descriptor()?.reopen(flags)?)? {
        names.push(entry?.file_name().to_bytes().to_vec());
    }
    names.retain(|name| is_entry_name(name));
    names.sort_unstable();
    let mut listed = Vec::new();
    for name in names.into_iter().map(Value::string) {
        if call.interpreter.is_listed(&directory, &name)? {
            listed.push(name);
        }
    }
    Ok(listed.into_iter().collect())
}

fn add_symlink(call: &mut Call) -> Result<Value> {
    let right = Rights::ADD_SYMLINK;
    let (link, text) = (entry(call, 0, 1, right)?, call.text(2)?);
    let (directory, offer) = (call.capability(0, DIRECTORY, right)?, Value::string(&text));
    call.interpreter
        .test_argument(&directory, right, 1, &offer)?;
    link.make_symlink(&text).map(Value::from)
}

fn read_symlink(call: &mut Call) -> Result<Value> {
    let right = Rights::READ_SYMLINK;
    let text = Value::string(entry(call, 0, 1, right)?.read_symlink()?);
    let directory = call.capability(0, DIRECTORY, right)?;
    call.interpreter.test_result(&directory, right, 1, &text)?;
    Ok(text)
}

fn rename(call: &mut Call) -> Result<Value> {
    let from = entry(call, 0, 2, Rights::RENAME_FROM)?;
    let object = call.capability(1, NAMED, Rights::RENAME)?;
    let to = entry(call, 3, 4, Rights::RENAME_TO)?;
    from.rename(object.descriptor()?, &to).map(Value::from)
}
