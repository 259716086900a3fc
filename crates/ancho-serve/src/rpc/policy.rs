//! The policy of a `start` request, as the text of a policy file, so that one reader serves both.

use std::io::{self, PipeReader, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use ancho_errors::Error;
use serde_json::{Map, Value};

/// The keys in whose values a policy file does not expand `$NAME`. In the others, `$$` is a `$`.
const VERBATIM: [&str; 5] = ["path", "unless-path", "argv", "command", "unmask"];

/// A policy with one key on each line, in a pipe. Its relative paths start at the working directory.
pub struct PolicyText {
    pipe: PipeReader,
    keys: Vec<String>,
}

impl PolicyText {
    /// A key whose value is null is left out.
    pub fn new(policy: &Map<String, Value>) -> Result<PolicyText, Error> {
        let (mut text, mut keys) = (String::new(), Vec::new());
        for (key, value) in policy.iter().filter(|(_, value)| !value.is_null()) {
            text += &(pair(key, value) + "\n");
            keys.push(key.clone());
        }
        let fill = || {
            let (pipe, mut writer) = io::pipe()?;
            if text.len() > rustix::pipe::fcntl_getpipe_size(&writer)? {
                let enlarged = rustix::pipe::fcntl_setpipe_size(&writer, text.len());
                enlarged.map_err(|_| io::ErrorKind::FileTooLarge)?;
            }
            writer.write_all(text.as_bytes())?;
            io::Result::Ok(pipe)
        };
        let pipe = fill().map_err(|cause| {
            Error::cannot("read the policy", cause)
                .with_help("grant directories rather than each file in them")
        })?;
        Ok(PolicyText { pipe, keys })
    }

    /// The name by which it can be read, once.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.pipe.as_raw_fd()).into()
    }

    /// If an error's `message` starts with a line of this policy, that line's key, and the rest.
    pub fn blame<'a>(&'a self, message: &'a str) -> Option<(&'a str, &'a str)> {
        let located = message
            .strip_prefix(self.path().to_str()?)?
            .strip_prefix(':')?;
        let (line, rest) = located.split_once(": ")?;
        Some((
            self.keys.get(line.parse::<usize>().ok()?.checked_sub(1)?)?,
            rest,
        ))
    }
}

fn pair(key: &str, value: &Value) -> String {
    format!("{} = {}", string(key), toml(value, VERBATIM.contains(&key)))
}

/// `value` on one line.
fn toml(value: &Value, is_verbatim: bool) -> String {
    match value {
        Value::String(text) if is_verbatim => string(text),
        Value::String(text) => string(&text.replace('$', "$$")),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| toml(item, is_verbatim)).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(pairs) => {
            let pairs = pairs.iter().filter(|(_, value)| !value.is_null());
            let pairs: Vec<_> = pairs.map(|(key, value)| pair(key, value)).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        other => other.to_string(),
    }
}

/// JSON's strings are TOML's, but that they may hold `DEL`.
fn string(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}
