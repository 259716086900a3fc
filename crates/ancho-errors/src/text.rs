//! Text for messages and for the kernel.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;

use crate::Error;

/// The system's words for an error, fit for the middle of a sentence.
pub fn describe(cause: impl Into<io::Error>) -> String {
    let mut text = cause.into().to_string();
    if let Some(end) = text.find(" (os error") {
        text.truncate(end);
    }
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    text
}

/// A name as text that cannot move a terminal's cursor.
pub fn shown(name: impl AsRef<OsStr>) -> String {
    let mut text = String::new();
    for character in name.as_ref().to_string_lossy().chars() {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

/// The one of `known` that `word` may be a misspelling of.
pub fn nearest<T: AsRef<str>>(word: &str, known: impl Iterator<Item = T>) -> Option<T> {
    let word = word.to_lowercase();
    let bound = word.len().div_ceil(3);
    known
        .filter(|name| name.as_ref().len().abs_diff(word.len()) <= bound)
        .map(|name| (strsim::osa_distance(&word, name.as_ref()), name))
        .filter(|(distance, _)| *distance <= bound)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// `text` as the kernel takes it.
pub fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Error> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| Error::refused(format!("`{}` holds a NUL byte", shown(text))))
}
