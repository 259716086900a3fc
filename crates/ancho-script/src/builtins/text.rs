//! Strings and byte strings. Bytes that are not UTF-8 pass through unchanged.

use bstr::ByteSlice;

use super::lists::MAX_GENERATED;
use super::predicate;
use crate::eval::{ANY, Builtin, Call, function};
use crate::fault::{Fault, Result};
use crate::value::{Style, Value};

pub const BUILTINS: &[Builtin] = &[
    predicate!("string?", Value::String(_)),
    predicate!("bytes?", Value::Bytes(_)),
    function("string->bytes/utf-8", 1, 1, |call| {
        call.text(0).map(Value::Bytes)
    }),
    function("bytes->string/utf-8", 1, 1, |call| {
        call.text(0).map(Value::String)
    }),
    function("make-bytes", 1, 2, make_bytes),
    function("bytes-length", 1, 1, |call| {
        Ok(Value::count(call.text(0)?.len()))
    }),
    function("bytes->list", 1, 1, |call| {
        let bytes = call.text(0)?;
        Ok(bytes
            .iter()
            .map(|it| Value::Integer((*it).into()))
            .collect())
    }),
    function("subbytes", 2, 3, |call| {
        slice(call, (0..call.text(0)?.len()).collect()).map(Value::bytes)
    }),
    function("string-length", 1, 1, |call| {
        Ok(Value::count(call.text(0)?.chars().count()))
    }),
    function("substring", 2, 3, |call| {
        let starts = call.text(0)?.char_indices().map(|it| it.0).collect();
        slice(call, starts).map(Value::string)
    }),
    function("string-append", 0, ANY, |call| {
        let parts = (0..call.count())
            .map(|index| call.text(index))
            .collect::<Result<Vec<_>>>()?;
        Ok(Value::string(parts.concat()))
    }),
    function("string-join", 1, 2, join),
    function("string-split", 1, 2, split),
    function("string-lines", 1, 1, |call| {
        Ok(without_bom(&call.text(0)?)
            .lines()
            .map(Value::string)
            .collect())
    }),
    function("string-trim", 1, 1, |call| {
        Ok(Value::string(call.text(0)?.trim_with(char::is_whitespace)))
    }),
    function("string-upcase", 1, 1, |call| {
        Ok(recase(&call.text(0)?, str::to_uppercase))
    }),
    function("string-downcase", 1, 1, |call| {
        Ok(recase(&call.text(0)?, str::to_lowercase))
    }),
    function("string-replace", 3, 3, |call| {
        Ok(Value::string(
            call.text(0)?.replace(call.text(1)?, call.text(2)?),
        ))
    }),
    function("string-contains?", 2, 2, |call| {
        Ok(call.text(0)?.contains_str(call.text(1)?).into())
    }),
    function("string-prefix?", 2, 2, |call| {
        Ok(call.text(0)?.starts_with(&call.text(1)?).into())
    }),
    function("string-suffix?", 2, 2, |call| {
        Ok(call.text(0)?.ends_with(&call.text(1)?).into())
    }),
    function("string<?", 2, 2, |call| {
        Ok((call.text(0)? < call.text(1)?).into())
    }),
    function("string=?", 2, 2, |call| {
        Ok((call.text(0)? == call.text(1)?).into())
    }),
    function("format", 1, ANY, format),
];

/// A file's content without its byte-order mark.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn make_bytes(call: &mut Call) -> Result<Value> {
    let byte = call.optional(1, |call, index| call.bounded::<u8>(index, "a byte"))?;
    match call.natural(0)? {
        length @ ..=MAX_GENERATED => Ok(Value::bytes(vec![byte.unwrap_or(0); length])),
        _ => Err(call.wrong(0, &format!("a length of at most {MAX_GENERATED}"))),
    }
}

/// The part between two positions, given where each unit of the text starts.
fn slice(call: &Call, mut starts: Vec<usize>) -> Result<Vec<u8>> {
    let (text, length) = (call.text(0)?, starts.len());
    let first = call.natural(1)?;
    let end = call.optional(2, Call::natural)?.unwrap_or(length);
    if first > end || end > length {
        return Err(Fault::new(format!(
            "`{}` cannot take {first} to {end} from a length of {length}",
            call.name
        )));
    }
    starts.push(text.len());
    Ok(text[starts[first]..starts[end]].to_vec())
}

fn join(call: &mut Call) -> Result<Value> {
    let list = call.list(0)?;
    let parts = list.iter().map(|part| match part {
        Value::String(text) | Value::Bytes(text) => Ok(&**text),
        _ => Err(call.needs("a list of strings", part)),
    });
    let separator = call.optional(1, Call::text)?;
    Ok(Value::string(
        parts
            .collect::<Result<Vec<_>>>()?
            .join(separator.as_deref().unwrap_or(b" ")),
    ))
}

fn split(call: &mut Call) -> Result<Value> {
    let text = call.text(0)?;
    let Some(separator) = call.optional(1, Call::text)? else {
        return Ok(text
            .fields_with(char::is_whitespace)
            .map(Value::string)
            .collect());
    };
    // As in Racket, one separator at either end makes no empty field.
    let inner = text.strip_prefix(&*separator).unwrap_or(&text);
    let inner = inner.strip_suffix(&*separator).unwrap_or(inner);
    let fields = inner
        .split_str(&separator)
        .filter(|field| !field.is_empty() || !(inner.is_empty() || separator.is_empty()));
    Ok(fields.map(Value::string).collect())
}

fn recase(text: &[u8], change: fn(&str) -> String) -> Value {
    let chunks = <[u8]>::utf8_chunks(text)
        .map(|chunk| [change(chunk.valid()).as_bytes(), chunk.invalid()].concat());
    Value::string(chunks.collect::<Vec<_>>().concat())
}

fn format(call: &mut Call) -> Result<Value> {
    let (template, mut out) = (call.text(0)?, Vec::new());
    let (mut bytes, mut values) = (template.iter(), call.arguments.positional[1..].iter());
    let complain = |what: &str| Fault::new(format!("the format {} {what}", call.get(0).summary()));
    while let Some(&byte) = bytes.next() {
        if byte != b'~' {
            out.push(byte);
            continue;
        }
        let mut value = || values.next().ok_or_else(|| complain("needs more values"));
        match bytes.next().map(u8::to_ascii_lowercase) {
            Some(b'~') => out.push(b'~'),
            Some(b'n' | b'%') => out.push(b'\n'),
            Some(b'a') => value()?.print(Style::Display, &mut out),
            Some(b's') => value()?.print(Style::Write, &mut out),
            Some(b'v') => value()?.print(Style::Source, &mut out),
            Some(radix @ (b'o' | b'x' | b'b')) => out.extend(
                in_radix(radix, value()?)
                    .ok_or_else(|| complain("needs an integer"))?
                    .bytes(),
            ),
            _ => {
                return Err(complain("has an unknown directive")
                    .help("the directives are ~a ~s ~v ~n ~o ~x ~b and ~~"));
            }
        }
    }
    if values.next().is_some() {
        return Err(complain("is given too many values"));
    }
    Ok(Value::string(out))
}

fn in_radix(radix: u8, value: &Value) -> Option<String> {
    let integer = value.as_integer()?;
    let (sign, size) = (if integer < 0 { "-" } else { "" }, integer.unsigned_abs());
    Some(match radix {
        b'o' => format!("{sign}{size:o}"),
        b'x' => format!("{sign}{size:x}"),
        _ => format!("{sign}{size:b}"),
    })
}
