//! Listing directories, and finding, making and removing their entries.

use ancho_policy::Rights;
use rustix::fs::{Dir, OFlags};

use super::files::NAMED;
use super::{Builtin, Call, function};
use crate::capability::{Capability, Entry, Kind};
use crate::fault::Result;
use crate::value::Value;

const DIRECTORY: &[Kind] = &[Kind::Directory];

pub const BUILTINS: &[Builtin] = &[
    function("lookup", 2, 3, |call| {
        is_for_execution(call, 2)?;
        entry(call, 0, 1, Rights::LOOKUP)?.open().map(Value::from)
    }),
    function("contents", 1, 1, contents),
    function("create-file", 2, 2, |call| {
        entry(call, 0, 1, Rights::CREATE_FILE)?
            .create_file()
            .map(Value::from)
    }),
    function("create-dir", 2, 2, |call| {
        entry(call, 0, 1, Rights::CREATE_DIR)?
            .create_directory()
            .map(Value::from)
    }),
    function("add-link", 3, 3, |call| {
        let file = call.capability(2, &[Kind::File], Rights::LINK)?;
        entry(call, 0, 1, Rights::ADD_LINK)?
            .link(file.descriptor()?)
            .map(Value::from)
    }),
    function("add-symlink", 3, 3, add_symlink),
    function("read-symlink", 2, 2, read_symlink),
    function("unlink-file", 3, 3, |call| {
        let file = call.capability(1, &[Kind::File], Rights::UNLINK)?;
        entry(call, 0, 2, Rights::UNLINK_FILE)?
            .unlink_file(file.descriptor()?)
            .map(Value::from)
    }),
    function("unlink-dir", 3, 3, |call| {
        let inner = call.capability(1, DIRECTORY, Rights::UNLINK)?;
        entry(call, 0, 2, Rights::UNLINK_DIR)?
            .unlink_directory(inner.descriptor()?)
            .map(Value::from)
    }),
    function("unlink-symlink", 2, 2, |call| {
        entry(call, 0, 1, Rights::UNLINK_SYMLINK)?
            .unlink_symlink()
            .map(Value::from)
    }),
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
fn entry(call: &mut Call, directory: usize, name: usize, right: Rights) -> Result<Entry> {
    let (directory, text) = (
        call.capability(directory, DIRECTORY, right)?,
        call.text(name)?,
    );
    if !is_entry_name(&text) {
        return Err(call
            .wrong(name, "the name of one entry")
            .help("a name holds no slash, and is not `.` or `..`"));
    }
    directory.test_offer(call.interpreter, right, 0, &Value::String(text.clone()))?;
    Entry::new(directory, text, right)
}

fn contents(call: &mut Call) -> Result<Value> {
    let directory = call.capability(0, DIRECTORY, Rights::CONTENTS)?;
    let mut names = Vec::new();
    for entry in Dir::new(
        directory
            .descriptor()?
            .reopen(OFlags::RDONLY | OFlags::DIRECTORY)?,
    )? {
        names.push(entry?.file_name().to_bytes().to_vec());
    }
    names.sort_unstable();
    let mut shown = Vec::with_capacity(names.len());
    for name in names
        .into_iter()
        .filter(|name| is_entry_name(name))
        .map(Value::string)
    {
        if directory.shows(call.interpreter, &name)? {
            shown.push(name);
        }
    }
    Ok(shown.into_iter().collect())
}

fn first_directory(call: &Call) -> Result<Capability> {
    call.capability(0, DIRECTORY, Rights::empty())
}

fn add_symlink(call: &mut Call) -> Result<Value> {
    let (link, text) = (entry(call, 0, 1, Rights::ADD_SYMLINK)?, call.text(2)?);
    first_directory(call)?.test_offer(
        call.interpreter,
        Rights::ADD_SYMLINK,
        1,
        &Value::String(text.clone()),
    )?;
    link.make_symlink(&text).map(Value::from)
}

fn read_symlink(call: &mut Call) -> Result<Value> {
    let text = Value::string(entry(call, 0, 1, Rights::READ_SYMLINK)?.read_symlink()?);
    first_directory(call)?.test_result(call.interpreter, Rights::READ_SYMLINK, 1, &text)?;
    Ok(text)
}

fn rename(call: &mut Call) -> Result<Value> {
    let from = entry(call, 0, 2, Rights::RENAME_FROM)?;
    let object = call.capability(1, NAMED, Rights::RENAME)?;
    let to = entry(call, 3, 4, Rights::RENAME_TO)?;
    from.rename(object.descriptor()?, &to).map(Value::from)
}
