//! Regular expressions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use regex::bytes::{Regex, RegexBuilder};

use crate::eval::{Builtin, Call, function};
use crate::fault::{Fault, Result};
use crate::value::{Text, Value};

/// How many compiled patterns a thread keeps.
const CACHE_SIZE: usize = 64;

thread_local! {
    /// By pattern, and by whether the subject is UTF-8.
    static COMPILED: RefCell<BTreeMap<(Text, bool), Rc<Regex>>> = const { RefCell::new(BTreeMap::new()) };
}

pub const BUILTINS: &[Builtin] = &[
    function("regexp-match?", 2, 2, |call| {
        Ok(compile(call)?.is_match(&call.text(1)?).into())
    }),
    function("regexp-match", 2, 2, |call| {
        let subject = call.text(1)?;
        let Some(groups) = compile(call)?.captures(&subject) else {
            return Ok(Value::FALSE);
        };
        Ok(groups
            .iter()
            .map(|group| group.map_or(Value::FALSE, |group| part(call, group.as_bytes())))
            .collect())
    }),
    function("regexp-match*", 2, 2, |call| {
        Ok(compile(call)?
            .find_iter(&call.text(1)?)
            .map(|found| part(call, found.as_bytes()))
            .collect())
    }),
    function("regexp-split", 2, 2, |call| {
        Ok(compile(call)?
            .split(&call.text(1)?)
            .map(|field| part(call, field))
            .collect())
    }),
    function("regexp-replace", 3, 3, |call| replace(call, 1)),
    function("regexp-replace*", 3, 3, |call| replace(call, 0)),
    function("regexp-quote", 1, 1, |call| {
        let text = call.text(0)?;
        let quote_byte = |byte: &u8| format!("(?-u:\\x{byte:02x})");
        let chunks = text.utf8_chunks().flat_map(|chunk| {
            std::iter::once(regex::escape(chunk.valid()))
                .chain(chunk.invalid().iter().map(quote_byte))
        });
        Ok(Value::string(chunks.collect::<String>()))
    }),
];

/// A part of the subject, of the subject's own type.
fn part(call: &Call, bytes: &[u8]) -> Value {
    if matches!(call.get(1), Value::Bytes(_)) {
        Value::bytes(bytes)
    } else {
        Value::string(bytes)
    }
}

/// Compiles the pattern. On a subject that is not UTF-8, `.` matches any byte.
fn compile(call: &Call) -> Result<Rc<Regex>> {
    let key = (call.text(0)?, str::from_utf8(&call.text(1)?).is_ok());
    if let Some(known) = COMPILED.with_borrow(|compiled| compiled.get(&key).cloned()) {
        return Ok(known);
    }
    let pattern = String::from_utf8_lossy(&key.0);
    let built = RegexBuilder::new(&pattern)
        .unicode(key.1 || !pattern.is_ascii())
        .dot_matches_new_line(true)
        .build();
    let regex = Rc::new(built.map_err(|error| {
        let error = error.to_string();
        let reason = error.rsplit("error: ").next().unwrap_or_default();
        Fault::new(format!(
            "{} is not a regular expression: {reason}",
            call.get(0).summary()
        ))
    })?);
    COMPILED.with_borrow_mut(|compiled| {
        if compiled.len() == CACHE_SIZE {
            compiled.clear();
        }
        compiled.insert(key, regex.clone());
    });
    Ok(regex)
}

/// Replaces the first `limit` matches, or all for 0. In the new text, `\1` stands for group 1.
fn replace(call: &Call, limit: usize) -> Result<Value> {
    let (subject, template) = (call.text(1)?, call.text(2)?);
    let replaced = compile(call)?.replacen(&subject, limit, |groups: &regex::bytes::Captures| {
        let (mut out, mut bytes) = (Vec::new(), template.iter().copied().peekable());
        while let Some(byte) = bytes.next() {
            match bytes.next_if(|next| byte == b'\\' && matches!(next, b'0'..=b'9' | b'\\')) {
                Some(digit @ b'0'..=b'9') => out.extend(
                    groups
                        .get(usize::from(digit - b'0'))
                        .map_or(&[][..], |group| group.as_bytes()),
                ),
                _ => out.push(byte),
            }
        }
        out
    });
    Ok(part(call, &replaced))
}
