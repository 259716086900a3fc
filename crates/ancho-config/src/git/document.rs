//! Writes git's configuration files, and changes single settings in one while keeping the rest.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::syntax::{self, Piece};

/// A setting's `section.subsection.key`, and its value.
pub(super) type Pair = (String, OsString);

/// The text of a file with these settings, in this order.
pub(super) fn render(settings: &[Pair]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut current = None;
    for (name, value) in settings {
        let (section, key) = split(name);
        if current.replace(section) != Some(section) {
            text.extend(header(section));
        }
        text.extend(line(key, value));
    }
    text
}

/// Gives `name` exactly these `values` in `text`. A section that is left empty goes too.
pub(super) fn set(text: &mut Vec<u8>, name: &str, values: &[OsString]) {
    let (section, key) = split(name);
    let (mut pieces, _) = syntax::pieces(text);
    pieces.retain(|piece| piece.section == section);
    let is_own = |piece: &&Piece| piece.setting.as_ref().is_some_and(|(own, _)| own == key);
    let mut lines: Vec<u8> = values.iter().flat_map(|value| line(key, value)).collect();
    let at = match (pieces.iter().find(is_own), pieces.last()) {
        (Some(first), _) => first.span.start,
        (None, Some(last)) => last.span.end,
        (None, None) => {
            lines.splice(..0, header(section));
            text.len()
        }
    };
    for piece in pieces.iter().rev().filter(is_own) {
        text.drain(piece.span.clone());
    }
    if at > 0 && text[at - 1] != b'\n' {
        lines.insert(0, b'\n');
    }
    text.splice(at..at, lines);

    let (mut pieces, _) = syntax::pieces(text);
    pieces.retain(|piece| piece.section == section);
    if pieces.iter().all(|piece| piece.setting.is_none()) {
        for piece in pieces.iter().rev() {
            text.drain(piece.span.clone());
        }
    }
}

/// The section, with any subsection, and the key.
pub(super) fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or_default()
}

fn header(section: &str) -> Vec<u8> {
    match section.split_once('.') {
        Some((section, subsection)) => {
            let subsection = subsection.replace('\\', r"\\").replace('"', "\\\"");
            format!("[{section} \"{subsection}\"]\n").into()
        }
        None => format!("[{section}]\n").into(),
    }
}

fn line(key: &str, value: &OsStr) -> Vec<u8> {
    let value = value.as_bytes();
    let needs_quotes = value.trim_ascii() != value || value.iter().any(|it| b"#;\r".contains(it));
    let quote = if needs_quotes { "\"" } else { "" };
    let mut line = Vec::from(format!("\t{key} = {quote}"));
    for byte in value {
        match byte {
            b'\n' => line.extend(br"\n"),
            b'\t' => line.extend(br"\t"),
            b'\\' | b'"' => line.extend([b'\\', *byte]),
            _ => line.push(*byte),
        }
    }
    line.extend(quote.bytes().chain([b'\n']));
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(text: &str, name: &str, values: &[&str]) -> String {
        let mut text = Vec::from(text);
        set(
            &mut text,
            name,
            &Vec::from_iter(values.iter().map(Into::into)),
        );
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_change_keeps_comments_and_the_other_settings() {
        let text = "# mine\n[a]\n  b = 1 ; old\n  c=2\n[d \"E\"] f = 3";
        assert_eq!(
            after(text, "a.b", &["x", "y"]),
            "# mine\n[a]\n\tb = x\n\tb = y\n  c=2\n[d \"E\"] f = 3"
        );
        assert_eq!(after(text, "d.E.g", &["x"]), format!("{text}\n\tg = x\n"));
        assert_eq!(
            after(text, "d.e.g", &["x"]),
            format!("{text}\n[d \"e\"]\n\tg = x\n")
        );
        assert_eq!(
            after(text, "d.E.f", &[]),
            "# mine\n[a]\n  b = 1 ; old\n  c=2\n"
        );
    }

    #[test]
    fn what_is_written_is_read_back() {
        let values = [
            "",
            " a",
            "a ",
            "a#b",
            "a;b",
            "a\r",
            "\"\\\n[x]\ny = z\t",
            "é",
        ];
        let settings = Vec::from_iter(values.map(|it| ("a.\"b\\].c".to_owned(), it.into())));
        assert_eq!(syntax::parse(&render(&settings)), settings);
    }
}
