//! The syntax of git's configuration files, as git-config(1) gives it.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

/// A section's header, or one setting.
pub(super) struct Piece {
    /// Where it is in the text, with its indentation, and with the end of its line if it has that.
    pub(super) span: Range<usize>,
    /// `section` or `section.subsection`.
    pub(super) section: String,
    /// The key and the value.
    pub(super) setting: Option<(String, OsString)>,
}

/// Each `section.subsection.key` of `text` with its value, up to the first fault, where git stops
/// too. Sections and keys are in lower case, and a key with no `=` has the value `true`.
pub(crate) fn parse(text: &[u8]) -> Vec<(String, OsString)> {
    let named = |piece: Piece| {
        let (key, value) = piece.setting?;
        Some((format!("{}.{key}", piece.section), value))
    };
    pieces(text).0.into_iter().filter_map(named).collect()
}

/// The pieces of `text` up to the first fault, and whether it has none.
pub(super) fn pieces(text: &[u8]) -> (Vec<Piece>, bool) {
    const MARK: &[u8] = b"\xef\xbb\xbf";
    let at = if text.starts_with(MARK) {
        MARK.len()
    } else {
        0
    };
    let mut parser = Parser {
        bytes: Bytes { text, at },
        section: String::new(),
    };
    let mut pieces = Vec::new();
    while let Some(start) = parser.skip_to_piece() {
        match parser.piece(start) {
            Some(piece) => pieces.push(piece),
            None => return (pieces, false),
        }
    }
    (pieces, true)
}

fn is_space(byte: &u8) -> bool {
    b" \t\r".contains(byte)
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'-'
}

/// The rest of a text, in which a carriage return before a line feed does not count.
#[derive(Clone)]
struct Bytes<'a> {
    text: &'a [u8],
    at: usize,
}

impl Iterator for Bytes<'_> {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        let (byte, length) = match self.text[self.at..] {
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (byte, 1),
            [] => return None,
        };
        self.at += length;
        Some(byte)
    }
}

impl Bytes<'_> {
    fn peek(&self) -> Option<u8> {
        self.clone().next()
    }

    fn next_if(&mut self, is_wanted: impl Fn(&u8) -> bool) -> Option<u8> {
        self.peek().filter(is_wanted)?;
        self.next()
    }

    fn next_if_eq(&mut self, wanted: &u8) -> Option<u8> {
        self.next_if(|byte| byte == wanted)
    }
}

struct Parser<'a> {
    bytes: Bytes<'a>,
    section: String,
}

impl Parser<'_> {
    /// Passes empty lines and comments. Returns where the next piece's indentation starts.
    fn skip_to_piece(&mut self) -> Option<usize> {
        loop {
            let start = self.bytes.at;
            self.take_lowercase(is_space);
            match self.bytes.peek()? {
                b'#' | b';' | b'\n' => self.skip_line(),
                _ => return Some(start),
            }
        }
    }

    fn piece(&mut self, start: usize) -> Option<Piece> {
        let mut setting = None;
        if self.bytes.peek()? == b'[' {
            self.section = self.header()?;
            self.bytes.next_if_eq(&b'\n');
        } else {
            setting = Some(self.setting()?);
        }
        Some(Piece {
            span: start..self.bytes.at,
            section: self.section.clone(),
            setting,
        })
    }

    fn setting(&mut self) -> Option<(String, OsString)> {
        self.bytes.peek().filter(u8::is_ascii_alphabetic)?;
        let key = self.take_lowercase(is_in_name);
        self.take_lowercase(is_space);
        match self.bytes.next() {
            None | Some(b'\n') => Some((key, "true".into())),
            Some(b'=') => Some((key, self.value()?)),
            Some(_) => None,
        }
    }

    fn skip_line(&mut self) {
        self.bytes.find(|byte| *byte == b'\n');
    }

    fn take_lowercase(&mut self, is_wanted: impl Fn(&u8) -> bool) -> String {
        let taken = std::iter::from_fn(|| self.bytes.next_if(&is_wanted));
        taken
            .map(|byte| byte.to_ascii_lowercase() as char)
            .collect()
    }

    /// Reads `[section]` or `[section "subsection"]`.
    fn header(&mut self) -> Option<String> {
        self.bytes.next();
        let section = self.take_lowercase(|byte| is_in_name(byte) || *byte == b'.');
        if self.bytes.next_if_eq(&b']').is_some() {
            return Some(section);
        }
        self.take_lowercase(is_space);
        self.bytes.next_if_eq(&b'"')?;
        let mut subsection = Vec::new();
        loop {
            match self.bytes.next()? {
                b'"' => break,
                b'\n' => return None,
                b'\\' => subsection.push(self.bytes.next()?),
                byte => subsection.push(byte),
            }
        }
        self.bytes.next_if_eq(&b']')?;
        let subsection = String::from_utf8_lossy(&subsection);
        Some(format!("{section}.{subsection}"))
    }

    /// Reads the rest of a line, without its quotes, escapes, comment and outer spaces.
    fn value(&mut self) -> Option<OsString> {
        let mut value = Vec::new();
        let mut length_without_last_spaces = 0;
        let mut is_quoted = false;
        loop {
            match self.bytes.next().unwrap_or(b'\n') {
                b'\n' if is_quoted => return None,
                b'\n' => break,
                b'#' | b';' if !is_quoted => {
                    self.skip_line();
                    break;
                }
                byte if is_space(&byte) && !is_quoted => {
                    if !value.is_empty() {
                        value.push(byte);
                    }
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.bytes.next().unwrap_or(b'\n') {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            length_without_last_spaces = value.len();
        }
        value.truncate(length_without_last_spaces);
        // To git a value is a C string.
        value.truncate(value.iter().take_while(|byte| **byte != 0).count());
        Some(OsString::from_vec(value))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    fn listed_by_git(text: &[u8]) -> Vec<u8> {
        let mut git = Command::new("git")
            .args(["config", "--file", "-", "--list", "-z"])
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        git.stdin.take().unwrap().write_all(text).unwrap();
        git.wait_with_output().unwrap().stdout
    }

    #[test]
    fn files_are_read_as_git_reads_them() {
        let texts: [&[u8]; 12] = [
            b"[core]\n\thooksPath = .husky\n",
            b"[Core] HooksPath=a b  c ; why\n[core]editor=\"vi \" # why",
            b"\xef\xbb\xbf[core]\r\nhooksPath = one\\\r\ntwo\r\n",
            b"[core]\n# a comment does not go on \\\nhooksPath = x\n",
            b"[core]\npager = x\\\\\nhooksPath = y\n",
            b"[user]\nname = Andr\xe9\n[core]\nhooksPath = caf\xe9\n",
            b"[includeIf \"gitdir:~/A]\\\"b\\\\/\"]\npath = \"x;y\"#z\n",
            b"[Filter.LFS]\nclean = \"a\\tb\\n\" \"\"\nsmudge =\n",
            b"[a]\nb = 1\nc = \"open\nd = 2\n",
            b"[a]\nb = 1\nc = \\q\nd = 2\n",
            b"[a]\nb = 1\n[broken\nd = 2\n",
            b"[a]\nb = one\0two\nc = end \\",
        ];
        for text in texts {
            let mut ours = Vec::new();
            for (name, value) in super::parse(text) {
                ours.extend([name.as_bytes(), b"\n", value.as_encoded_bytes(), b"\0"].concat());
            }
            assert!(!ours.is_empty());
            assert_eq!(
                ours.escape_ascii().to_string(),
                listed_by_git(text).escape_ascii().to_string()
            );
        }
    }
}
