//! Splits a source into tokens.

use super::{Literal, Name};
use crate::fault::{Fault, Result};
use crate::source::Span;

#[derive(Clone)]
pub enum Token {
    Name(Name),
    Literal(Literal),
    /// A reserved word or a symbol, in its usual spelling.
    Fixed(&'static str),
    End,
}

#[rustfmt::skip]
fn is_reserved(name: &str) -> bool {
    matches!(
        name,
        "and" | "as" | "do" | "else" | "for" | "forall" | "fun" | "if" | "in" | "init" | "not"
            | "only" | "or" | "provide" | "require" | "then" | "update" | "val" | "vals" | "when"
            | "while" | "with"
            | "dir/c" | "file/c" | "pipe-end/c" | "pipe-factory/c" | "socket-factory/c"
    )
}

/// The longest symbol that `text` starts with.
fn symbol(text: &'static str) -> Option<&'static str> {
    let length = match text.as_bytes() {
        [b'.', b'.', b'.', ..] => 3,
        [b'-' | b'=', b'>', ..]
        | [b'<', b'-', ..]
        | [b':' | b'=' | b'!' | b'<' | b'>', b'=', ..]
        | [b'+', b'+', ..]
        | [b'&', b'&', ..]
        | [b'|', b'|', ..]
        | [b'/', b'\\', ..]
        | [b'\\', b'/', ..] => 2,
        [byte, ..] if b"()[]{},;:.=<>+-*/|&!".contains(byte) => 1,
        _ => text
            .chars()
            .next()
            .filter(|c| "∀→←∧∨¬≤≥".contains(*c))?
            .len_utf8(),
    };
    Some(&text[..length])
}

fn usual_spelling(symbol: &'static str) -> &'static str {
    match symbol {
        "&&" | "/\\" | "∧" => "and",
        "||" | "\\/" | "∨" => "or",
        "!" | "¬" => "not",
        "∀" => "forall",
        "→" => "->",
        "←" => "<-",
        "≤" => "<=",
        "≥" => ">=",
        _ => symbol,
    }
}

/// The tokens of `span`, ending with [`Token::End`].
pub fn tokenize(Span { source, start, end }: Span) -> Result<Vec<(Token, Span)>> {
    let mut tokens = Vec::new();
    let mut position = start;
    loop {
        let rest = skip_blanks(&source.text[position..end]);
        let Some(first) = rest.chars().next() else {
            tokens.push((Token::End, source.span(position, position)));
            return Ok(tokens);
        };
        let start = end - rest.len();
        let here = source.span(start, start + first.len_utf8());
        let (token, length) = token(rest, first, here)?;
        position = start + length;
        tokens.push((token, source.span(start, position)));
    }
}

impl Span {
    /// The code on one line, without comments, and without control characters.
    pub fn condensed(self) -> String {
        let (mut text, mut position) = (String::new(), self.start);
        for (_, span) in tokenize(self).unwrap_or_default() {
            if span.start > position {
                text.push(' ');
            }
            for c in span.text().chars() {
                if matches!(c, '"' | '\'' | '\\') {
                    text.push(c)
                } else {
                    text.extend(c.escape_debug())
                }
            }
            position = span.end;
        }
        text
    }

    /// The names in the code.
    pub fn names(self) -> impl DoubleEndedIterator<Item = Name> {
        tokenize(self)
            .into_iter()
            .flatten()
            .filter_map(|(token, _)| match token {
                Token::Name(name) => Some(name),
                _ => None,
            })
    }
}

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        if !text.starts_with('#') {
            return text;
        }
        text = text.split_once('\n').map_or("", |(_, rest)| rest);
    }
}

fn token(rest: &'static str, first: char, here: Span) -> Result<(Token, usize)> {
    if is_letter(first) {
        Ok(word(rest))
    } else if first.is_ascii_digit() || is_fraction(rest) {
        number(rest).map_err(|fault| fault.at(here))
    } else if first == '"' {
        string(rest, here)
    } else if let Some(symbol) = symbol(rest) {
        Ok((Token::Fixed(usual_spelling(symbol)), symbol.len()))
    } else {
        let fault = Fault::new(format!("unexpected character {first:?}")).at(here);
        Err(match first {
            '\'' | '`' | '“' | '”' | '‘' | '’' => {
                fault.help("a string takes plain double quotes: \"...\"")
            }
            _ => fault,
        })
    }
}

/// Whether `c` is a Latin or Greek letter.
fn is_letter(c: char) -> bool {
    c.is_alphabetic()
        && matches!(c, '\0'..='\u{24f}' | '\u{370}'..='\u{3ff}' | '\u{1e00}'..='\u{1fff}')
}

fn word(rest: &'static str) -> (Token, usize) {
    let continues = |&(index, c): &(usize, char)| match c {
        '.' => rest[index + 1..].starts_with(is_letter),
        '0'..='9' | '_' | '?' | '-' | '+' | '/' | '*' | '=' | '>' | '<' => true,
        _ => is_letter(c),
    };
    let end = rest.char_indices().find(|next| !continues(next));
    let text = &rest[..end.map_or(rest.len(), |(index, _)| index)];
    let name: Name = if text.contains('_') {
        text.replace('_', "-").leak()
    } else {
        text
    };
    let token = match name {
        "true" | "false" => Token::Literal(Literal::Boolean(name == "true")),
        "λ" => Token::Fixed("fun"),
        _ if is_reserved(name) => Token::Fixed(name),
        _ => Token::Name(name),
    };
    (token, text.len())
}

fn is_fraction(text: &str) -> bool {
    matches!(text.as_bytes(), [b'.', b'0'..=b'9', ..])
}

fn number(rest: &str) -> Result<(Token, usize)> {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let mut length = digits(rest);
    let value = if is_fraction(&rest[length..]) {
        length += 1 + digits(&rest[length + 1..]);
        rest[..length].parse().map(Literal::Float).ok()
    } else {
        rest[..length].parse().map(Literal::Integer).ok()
    };
    let value = value.ok_or_else(|| Fault::new("this integer does not fit in 64 bits"))?;
    Ok((Token::Literal(value), length))
}

fn string(rest: &str, quote: Span) -> Result<(Token, usize)> {
    let mut text = String::new();
    let mut characters = rest.char_indices().skip(1);
    while let Some((index, c)) = characters.next() {
        text.push(match c {
            '"' => return Ok((Token::Literal(Literal::String(text.as_bytes().into())), index + 1)),
            '\\' => match characters.next() {
                Some((_, c @ ('\\' | '"'))) => c,
                Some((_, 'n')) => '\n',
                Some((_, 'r')) => '\r',
                Some((_, 't')) => '\t',
                Some((_, other)) => {
                    let start = quote.start + index;
                    return Err(Fault::new(format!("unknown escape \\{other}"))
                        .at(quote.source.span(start, start + 1 + other.len_utf8()))
                        .help("write \\\\ for a backslash; the other escapes are \\\", \\n, \\r and \\t"));
                }
                None => break,
            },
            _ => c,
        });
    }
    Err(Fault::new("this string is never closed").at(quote))
}
