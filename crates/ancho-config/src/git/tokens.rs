//! Takes the credentials out of git's settings.

use std::ffi::{OsStr, OsString};

use super::document::{Pair, split};
use super::settings::is_among;
use super::syntax;
use crate::host::may_hold_credential;

/// A key with one of these in its name holds a credential.
#[rustfmt::skip]
const SECRET_KEYS: &[&str] = &[
    "api-key", "apikey", "extraheader", "passphrase", "passwd", "password", "secret", "smtppass",
    "token",
];
/// These hold a URL that may lack its scheme.
const PROXIES: &[&str] = &["http.proxy", "http.*.proxy", "remote.*.proxy"];

/// The settings of the file `text` without their credentials, or `None` if it has none.
pub(super) fn without_credentials(text: &[u8]) -> Option<Vec<Pair>> {
    let settings = syntax::parse(text);
    let shown: Vec<Pair> = settings.iter().filter_map(shown).collect();
    // A comment may hold an earlier URL or setting.
    let text = String::from_utf8_lossy(text);
    if shown == settings && strip_urls(&text) == text && !text.lines().any(is_secret_comment) {
        return None;
    }
    Some(shown)
}

/// Whether `line` is a setting with a credential that has been made a comment.
fn is_secret_comment(line: &str) -> bool {
    let comment = line.trim_start().strip_prefix(['#', ';']);
    let setting = comment.and_then(|it| it.split_once('='));
    setting.is_some_and(|(key, _)| is_secret_key(&key.trim().to_lowercase()))
}

fn is_secret_key(key: &str) -> bool {
    key == "pass" || SECRET_KEYS.iter().any(|word| key.contains(word))
}

/// What a sandbox may see of a setting.
pub(super) fn shown((name, value): &Pair) -> Option<Pair> {
    let (section, key) = split(name);
    let is_command = is_among(name, &["alias.*", "credential.*"]);
    if is_secret_key(key) || is_command && may_hold_credential(&value.to_string_lossy()) {
        return None;
    }
    let mut value = shown_value(value);
    if is_among(name, PROXIES)
        && let Some((_, server)) = value.to_string_lossy().rsplit_once('@')
    {
        value = server.into();
    }
    Some((format!("{}.{key}", strip_urls(section)), value))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_way_of_saving_a_password_shows_it() {
        for text in [
            "[http]\nproxy = me:hunter2@proxy.test:3128\n",
            "[remote \"a\"]\nproxy = me:hunter2@proxy.test\n",
            "[imap]\npass = hunter2\n",
            "[http]\n\t# extraHeader = Authorization: Bearer hunter2\n",
        ] {
            let shown = without_credentials(text.as_bytes()).expect(text);
            assert!(!format!("{shown:?}").contains("hunter2"), "{text}");
        }
        let plain = b"# no token here\n[core]\naskPass = x\n[http]\nproxy = proxy.test:3128\n";
        assert_eq!(without_credentials(plain), None);
    }
}
