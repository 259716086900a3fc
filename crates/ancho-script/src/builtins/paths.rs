//! Paths as text. A path is a string, and confers nothing.

use super::directories::is_entry_name;
use super::predicate;
use crate::eval::{Builtin, Call, function};
use crate::fault::Result;
use crate::value::{Text, Value};

pub const BUILTINS: &[Builtin] = &[
    predicate!("path-string?", Value::String(text) if is_path(text)),
    predicate!("path-element-string?", Value::String(text) if is_path(text) && !text.contains(&b'/')),
    predicate!("path-element?", Value::String(text) if is_entry_name(text)),
    function("string->path", 1, 1, |call| path(call).map(Value::String)),
    function("path->string", 1, 1, |call| path(call).map(Value::String)),
    function("explode-path", 1, 1, |call| {
        let path = path(call)?;
        let mut names: Vec<&[u8]> = path.split(|byte| *byte == b'/').collect();
        names.retain(|name| !name.is_empty());
        if path.starts_with(b"/") {
            names.insert(0, b"/");
        }
        Ok(names.into_iter().map(Value::string).collect())
    }),
    function("file-name-from-path", 1, 1, |call| {
        Ok(path(call)?
            .rsplit(|byte| *byte == b'/')
            .next()
            .filter(|name| is_entry_name(name))
            .map_or(Value::FALSE, Value::string))
    }),
];

fn is_path(text: &[u8]) -> bool {
    !text.is_empty() && !text.contains(&0)
}

fn path(call: &Call) -> Result<Text> {
    match call.text(0)? {
        text if is_path(&text) => Ok(text),
        _ => Err(call.wrong(0, "a path")),
    }
}
