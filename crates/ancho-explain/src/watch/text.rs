//! Names from inside a sandbox, written so that they stay text.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

/// Whether a terminal shows `c` as itself, and moves or reorders nothing else for it.
pub fn is_printable(c: char) -> bool {
    matches!(c, '\'' | '"' | '\\') || c.escape_debug().len() == 1
}

/// `name` for a person to read, with escapes such as `\n` and `\xff` for what is not printable.
pub fn plain(name: impl AsRef<OsStr>) -> String {
    let mut text = String::new();
    for chunk in name.as_ref().as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\'' | '"' => text.push(c),
                _ => text.extend(c.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// `word` in printable characters that a POSIX shell reads as exactly that one word.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let bytes = word.as_ref().as_bytes();
    let is_safe = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+:,@".contains(byte);
    match str::from_utf8(bytes) {
        Ok(text) if !text.is_empty() && bytes.iter().all(is_safe) => return text.to_owned(),
        Ok(text) if text.chars().all(is_printable) => {
            return format!("'{}'", text.replace('\'', r"'\''"));
        }
        _ => {}
    }
    let mut escaped = String::new();
    for byte in bytes {
        if is_safe(byte) {
            escaped.push(char::from(*byte));
        } else {
            let _ = write!(escaped, "\\{byte:03o}");
        }
    }
    // Every shell has `printf`, but a substitution loses a last line break.
    if bytes.ends_with(b"\n") {
        return format!("$'{escaped}'");
    }
    format!("\"$(printf '{escaped}')\"")
}
