//! Values as text. A capability shows its kind and nothing else.

use super::{Cause, Value};
use crate::fault::describe;

/// How many characters of a value an error message shows.
const SUMMARY_LENGTH: usize = 72;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// `~a`: Racket's notation, with strings bare.
    Display,
    /// `~s`: Racket's notation, with strings quoted.
    Write,
    /// `~v`: as a script would write it.
    Source,
}

enum Piece<'a> {
    Value(&'a Value),
    Key(&'a [u8]),
    Punctuation(&'static str),
}

impl Value {
    pub fn print(&self, style: Style, out: &mut Vec<u8>) {
        let (list_open, separator, list_close) = match style {
            Style::Source => ("[", ", ", "]"),
            Style::Display | Style::Write => ("(", " ", ")"),
        };
        let mut pending = vec![Piece::Value(self)];
        while let Some(piece) = pending.pop() {
            let (open, close, parts): (_, _, Vec<Piece>) = match piece {
                Piece::Value(Value::List(items)) => (
                    list_open,
                    list_close,
                    items.iter().map(Piece::Value).collect(),
                ),
                Piece::Value(Value::Several(items)) => {
                    ("values(", ")", items.iter().map(Piece::Value).collect())
                }
                Piece::Value(Value::Table(table)) => {
                    let parts = table
                        .iter()
                        .flat_map(|(key, value)| [Piece::Key(key), Piece::Value(value)]);
                    ("table(", ")", parts.collect())
                }
                _ => {
                    piece.print_atom(style, out);
                    continue;
                }
            };
            out.extend(open.bytes());
            pending.push(Piece::Punctuation(close));
            for (index, part) in parts.into_iter().enumerate().rev() {
                pending.push(part);
                if index > 0 {
                    pending.push(Piece::Punctuation(separator));
                }
            }
        }
    }

    /// The value as an error message shows it.
    pub fn summary(&self) -> String {
        match self {
            Value::Capability(capability) => return capability.kind().with_article(),
            Value::SysError(error) => {
                return format!("a sys-error ({})", error.message());
            }
            _ => {}
        }
        let mut bytes = Vec::new();
        self.print(Style::Source, &mut bytes);
        let text = String::from_utf8_lossy(&bytes);
        match text.char_indices().nth(SUMMARY_LENGTH) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text.into_owned(),
        }
    }
}

impl Piece<'_> {
    fn print_atom(&self, style: Style, out: &mut Vec<u8>) {
        match self {
            Piece::Punctuation(text) => out.extend(text.bytes()),
            Piece::Key(text) => print_text(text, "", style, out),
            Piece::Value(Value::String(text)) => print_text(text, "", style, out),
            Piece::Value(Value::Bytes(text)) => print_text(text, "#", style, out),
            Piece::Value(value) => out.extend(atom(value, style).bytes()),
        }
    }
}

fn atom(value: &Value, style: Style) -> String {
    match value {
        Value::Boolean(boolean) if style == Style::Source => boolean.to_string(),
        Value::Boolean(boolean) => if *boolean { "#t" } else { "#f" }.to_owned(),
        Value::Integer(integer) => integer.to_string(),
        Value::Float(float) => format!("{float:?}"),
        Value::Status(status, failure) => {
            failure.examine();
            status.to_string()
        }
        Value::SysError(error) => match error.examine() {
            Cause::Errno(errno) => format!("system call error: {}", describe(errno)),
            Cause::Status(status) => format!("the program exited with status {status}"),
        },
        Value::Capability(capability) => format!("#<{}>", capability.kind().name()),
        Value::Wallet(_) => "#<wallet>".to_owned(),
        Value::Contract(_) => "#<contract>".to_owned(),
        _ if value.is_function() => "#<function>".to_owned(),
        _ => "#<void>".to_owned(),
    }
}

fn print_text(text: &[u8], prefix: &str, style: Style, out: &mut Vec<u8>) {
    if style == Style::Display {
        return out.extend(text);
    }
    out.extend(prefix.bytes().chain([b'"']));
    for byte in text {
        match byte {
            b'\'' | 0x80.. => out.push(*byte),
            _ => out.extend(byte.escape_ascii()),
        }
    }
    out.push(b'"');
}
