//! Takes the credentials out of git's settings.

use std::ffi::{OsStr, OsString};

use super::document::{Pair, split};
use super::settings::is_among;
use super::syntax;
use crate::host::may_hold_credential;

/// A key with one of these in its name holds a credential.
const SECRET_KEYS: [&str; 6] = [
    "apikey",
    "extraheader",
    "password",
    "secret",
    "smtppass",
    "token",
];

/// The settings of the file `text` without their credentials, or `None` if it has none.
pub(super) fn without_credentials(text: &[u8]) -> Option<Vec<Pair>> {
    let settings = syntax::parse(text);
    let shown: Vec<Pair> = settings.iter().filter_map(shown).collect();
    // A comment may hold an earlier URL.
    let text = String::from_utf8_lossy(text);
    if shown == settings && strip_urls(&text) == text {
        return None;
    }
    Some(shown)
}

/// What a sandbox may see of a setting.
pub(super) fn shown((name, value): &Pair) -> Option<Pair> {
    let (section, key) = split(name);
    let is_command = is_among(name, &["alias.*", "credential.*"]);
    if SECRET_KEYS.iter().any(|word| key.contains(word))
        || is_command && may_hold_credential(&value.to_string_lossy())
    {
        return None;
    }
    Some((format!("{}.{key}", strip_urls(section)), shown_value(value)))
}

/// `value`, without the credentials of the URLs in it.
pub(super) fn shown_value(value: &OsStr) -> OsString {
    let text = value.to_string_lossy();
    let stripped = strip_urls(&text);
    if stripped == text {
        value.to_owned()
    } else {
        stripped.into()
    }
}

/// `text` without each URL's user, password and query. A token often stands in the user's place,
/// so only the user of an SSH URL stays.
fn strip_urls(text: &str) -> String {
    let mut parts = text.split("://");
    let mut stripped = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let length = part.find(|c: char| c.is_whitespace() || c == '"');
        let (url, rest) = part.split_at(length.unwrap_or(part.len()));
        let host_end = url.find('/').unwrap_or(url.len());
        let url = match url[..host_end].rsplit_once('@') {
            Some((user, _)) if user.contains(':') || !stripped.ends_with("ssh") => {
                &url[user.len() + 1..]
            }
            _ => url,
        };
        let url = url.split('?').next().unwrap_or_default();
        stripped.extend(["://", url, rest]);
    }
    stripped
}
