//! Writing a policy file that a person will read.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use ancho_config::holds_home;
use ancho_sandbox::watch::{Flag, secret_at, text};

const WIDTH: usize = 100;

/// A policy's keys, in the order in which they were first given a value.
pub struct PolicyText {
    /// Where relative paths will start, if that is known.
    folder: Option<PathBuf>,
    keys: Vec<Key>,
    notes: Vec<String>,
}

struct Key {
    name: String,
    /// Each as TOML.
    values: Vec<String>,
    is_list: bool,
}

impl PolicyText {
    pub fn new(folder: Option<PathBuf>) -> PolicyText {
        PolicyText {
            folder,
            keys: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Adds a comment, which must be printable.
    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Gives the key `name` one value, which is TOML already.
    pub fn set(&mut self, name: &str, value: String) {
        self.keys.retain(|key| key.name != name);
        self.keys.push(Key {
            name: name.to_owned(),
            values: vec![value],
            is_list: false,
        });
    }

    /// Adds `item`, in which `~` and `$` have their meanings, to the list `name`.
    pub fn add(&mut self, name: &str, item: &str) {
        let item = quoted(item);
        match self.keys.iter_mut().find(|key| key.name == name) {
            Some(key) if key.values.contains(&item) => {}
            Some(key) => key.values.push(item),
            None => self.keys.push(Key {
                name: name.to_owned(),
                values: vec![item],
                is_list: true,
            }),
        }
    }

    /// How the file says exactly `value`. TOML cannot hold what is not Unicode.
    pub fn literal(&mut self, value: &OsStr) -> Option<String> {
        if value.to_str().is_none() {
            let word = text::shell_word(value);
            self.note(format!("left out, as only a flag can name it: {word}"));
        }
        Some(value.to_str()?.replace('$', "$$"))
    }

    /// How the file names the absolute `path`: from its own folder or from `~`, where it can.
    pub fn path(&mut self, path: &Path) -> Option<String> {
        let from = |start: Option<PathBuf>| {
            let start = start.filter(|start| start.parent().is_some())?;
            path.strip_prefix(start).ok()
        };
        // A policy may not name the home folder, or one above it, by a relative path.
        let folder = self.folder.clone().filter(|_| !holds_home(path));
        let (start, rest) = match (from(folder), from(ancho_nss::home())) {
            (Some(rest), _) => (".", rest),
            (None, Some(rest)) => ("~", rest),
            (None, None) => return self.literal(path.as_os_str()),
        };
        if rest.to_str().is_none() {
            return self.literal(path.as_os_str());
        }
        Some(match self.literal(rest.as_os_str())? {
            rest if rest.is_empty() => start.to_owned(),
            rest if start == "." && !rest.starts_with('~') => rest,
            rest => format!("{start}/{rest}"),
        })
    }

    /// Adds a grant of `path`, with `ending` after it, and points out if it is sensitive.
    pub fn grant(&mut self, name: &str, path: &Path, ending: &str) {
        if let Some(named) = self.path(path) {
            self.add(name, &format!("{named}{ending}"));
            if let Some(secret) = secret_at(path).filter(|_| ending.is_empty()) {
                self.note(format!("sensitive: {} exposes {secret}", quoted(&named)));
            }
        }
    }

    pub fn flag(&mut self, flag: &Flag) {
        match flag {
            Flag::Read(path) | Flag::Write(path) | Flag::Append(path) => {
                self.grant(flag.key(), path, "");
            }
            Flag::Loopback => self.set(flag.key(), "true".to_owned()),
            _ => {
                let value = self.literal(&flag.value());
                value.iter().for_each(|value| self.add(flag.key(), value));
                if let Some(secret) = flag.path().and_then(secret_at) {
                    self.note(format!("sensitive: {flag} exposes {secret}"));
                }
            }
        }
    }
}

/// A TOML string that holds only printable characters.
pub fn quoted(value: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if text::is_printable(c) => c.to_string(),
        '\0'..='\u{ffff}' => format!("\\u{:04X}", u32::from(c)),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", value.chars().map(escape).collect::<String>())
}

impl fmt::Display for PolicyText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version = 1")?;
        self.keys.iter().try_for_each(|key| key.fmt(f))?;
        let mut notes = self.notes.iter();
        notes.try_for_each(|note| writeln!(f, "# {note}"))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, all) = (&self.name, self.values.join(", "));
        if !self.is_list {
            return writeln!(f, "{name} = {all}");
        } else if self.values.len() == 1 || name.len() + all.len() + 5 <= WIDTH {
            return writeln!(f, "{name} = [{all}]");
        }
        write!(f, "{name} = [")?;
        let mut column = WIDTH;
        for value in &self.values {
            if column + value.len() + 2 > WIDTH {
                write!(f, "\n   ")?;
                column = 3;
            }
            write!(f, " {value},")?;
            column += value.len() + 2;
        }
        writeln!(f, "\n]")
    }
}
