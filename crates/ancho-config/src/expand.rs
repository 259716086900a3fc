//! `~`, `$NAME`, `${NAME:-DEFAULT}` and `${FINDER:ARGUMENT}` in a policy's values.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use ancho_policy::Target;

use crate::kept::{CACHE_MARK, keys::inner_path};
use crate::source::Source;
use crate::{LoadError, git, host, mirrors};

/// How deep `${...}` may nest.
const DEEPEST: usize = 8;

#[rustfmt::skip]
const FINDERS: &[&str] = &[
    "program", "root", "searched", "setting", "real", "public", "harmless", "present", "absent",
    "host", "cache", "npmrc", "pipconf", "git", "gitconfig",
];

/// A text with everything filled in.
pub(crate) enum Expanded {
    Text(OsString),
    /// This variable is unset or empty, or this finder found nothing.
    Lacks(String),
}

/// Fills in the values of `source`.
#[derive(Clone, Copy)]
pub(crate) struct Expander<'a> {
    source: &'a Source,
    depth: usize,
    /// Whether the text names a file whose content decides what is granted. Every file that a
    /// finder then looks for is an input of the policy, even if it is missing.
    names_input: bool,
    /// Whether the text is the value of a variable, which alone may name the cache.
    is_variable: bool,
}

impl<'a> Expander<'a> {
    pub(crate) fn new(source: &'a Source) -> Expander<'a> {
        Expander {
            source,
            depth: 0,
            names_input: false,
            is_variable: false,
        }
    }

    /// The same, for the name of a file that the policy is read from.
    pub(crate) fn for_input(mut self) -> Expander<'a> {
        self.names_input = true;
        self
    }

    /// The same, for the value of a variable.
    pub(crate) fn for_variable(mut self) -> Expander<'a> {
        self.is_variable = true;
        self
    }

    pub(crate) fn expand(mut self, text: &str) -> Result<Expanded, LoadError> {
        let budget = &self.source.budget.text;
        if self.depth == 0 {
            budget.spend(text.len())?;
        } else if self.depth > DEEPEST {
            let message = format!("variables nest more than {DEEPEST} deep");
            return Err(LoadError::new(message).with_help("write fewer defaults"));
        }
        self.depth += 1;
        let mut parts = Vec::new();
        let mut rest = text;
        if text == "~" || text.starts_with("~/") {
            parts.push(variable("HOME"));
            rest = &text[1..];
        }
        while let Some((before, after)) = rest.split_once('$') {
            parts.push(Expanded::Text(before.into()));
            let (part, length) = self.reference(after)?;
            if let Expanded::Text(text) = &part {
                budget.spend(text.len())?;
            }
            parts.push(part);
            rest = &after[length..];
        }
        let mut whole = OsString::new();
        for part in parts {
            match part {
                Expanded::Text(text) => whole.push(text),
                lacking => return Ok(lacking),
            }
        }
        whole.push(rest);
        Ok(Expanded::Text(whole))
    }

    /// The value of what follows a `$`, and how many bytes that takes up.
    fn reference(self, text: &str) -> Result<(Expanded, usize), LoadError> {
        if text.starts_with('$') {
            return Ok((Expanded::Text("$".into()), 1));
        }
        if !text.starts_with('{') {
            return match split_name(text).0 {
                "" => Err(malformed()),
                name => Ok((variable(name), name.len())),
            };
        }
        let end = closing_brace(text).ok_or_else(malformed)?;
        Ok((self.braced(&text[1..end])?, end + 1))
    }

    /// The value of `${text}`.
    fn braced(mut self, text: &str) -> Result<Expanded, LoadError> {
        let (name, rest) = split_name(text);
        if name.is_empty() {
            return Err(malformed());
        }
        if rest.is_empty() {
            return Ok(variable(name));
        }
        if let Some(default) = rest.strip_prefix(":-") {
            return match variable(name) {
                Expanded::Lacks(_) => self.expand(default),
                value => Ok(value),
            };
        }
        let argument = rest.strip_prefix(':').ok_or_else(malformed)?;
        if !FINDERS.contains(&name) {
            let error = LoadError::new(format_args!("there is no finder called `{name}`"));
            return Err(error.suggesting(name, FINDERS));
        }
        if name == "cache" {
            return self.in_cache(argument);
        }
        self.names_input |= name == "setting";
        let argument = match self.expand(argument)? {
            Expanded::Text(argument) => argument,
            lacking => return Ok(lacking),
        };
        self.source.budget.questions.spend(1)?;
        let found = self.find(name, &argument);
        // A search that was cut short has found nothing out.
        self.source.budget.entries.spend(0)?;
        Ok(found.map_or(Expanded::Lacks(format!("${{{text}}}")), Expanded::Text))
    }

    /// The value of `${cache:name}`. Which cache that is depends on the whole policy.
    fn in_cache(self, name: &str) -> Result<Expanded, LoadError> {
        if !self.is_variable {
            return Err(LoadError::new("only a variable can name the cache")
                .with_help("write env = [\"NAME=${cache:DIR}\"], which grants it too"));
        }
        let marked = format!("{}/{}", CACHE_MARK as char, inner_path(name)?.display());
        Ok(Expanded::Text(marked.into()))
    }

    /// The value of `${finder:argument}`.
    fn find(self, finder: &str, argument: &OsStr) -> Option<OsString> {
        if cfg!(fuzzing) {
            return Some(argument.into());
        }
        let path = Path::new(argument);
        let entries = &self.source.budget.entries;
        let passes = match finder {
            "program" => return Some(host::program(argument)?.into()),
            "root" => {
                let (program, mark) = argument.to_str()?.split_once(':')?;
                return Some(host::installation(program, mark)?.into());
            }
            "setting" => {
                let (name, file) = argument.to_str()?.split_once(':')?;
                self.source.add_input(file.into());
                return host::setting(name, file.as_ref());
            }
            "git" => return git::find(argument.to_str()?),
            "gitconfig" => return Some(git::parameters(argument.to_str()?)),
            "host" => {
                return Some(
                    argument
                        .to_str()?
                        .parse::<Target>()
                        .ok()?
                        .to_string()
                        .into(),
                );
            }
            "npmrc" => return Some(mirrors::npmrc_excerpt(argument.to_str()?)?.into()),
            "pipconf" => return mirrors::pip_setting(argument.to_str()?),
            "harmless" => !host::may_hold_credential(argument.to_str()?),
            "searched" => host::is_searched(path),
            "real" => host::is_real(path),
            "public" => host::is_public(path),
            "present" => host::is_present(path, entries),
            "absent" => !host::is_present(path, entries),
            _ => return None,
        };
        if self.names_input {
            self.source.add_input(path.to_owned());
        }
        passes.then(|| path.into())
    }
}

/// Whether what `text` expands to may depend on where ancho is started.
pub(crate) fn uses_working_directory(text: &str) -> bool {
    let references = ["$PWD", "${PWD", "$OLDPWD", "${OLDPWD", "${git:checkout"];
    references.iter().any(|reference| text.contains(reference))
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    text.split_at(end.unwrap_or(text.len()))
}

/// Where the brace that `text` starts with is closed.
pub(crate) fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0;
    text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })
}

/// An empty variable counts as unset, or `$BUILD/` would grant the root.
fn variable(name: &str) -> Expanded {
    let value = match name {
        // The variable goes stale in any program that is not a shell.
        "PWD" => std::env::current_dir().ok().map(OsString::from),
        _ => std::env::var_os(name).filter(|value| !value.is_empty()),
    };
    value.map_or_else(|| Expanded::Lacks(format!("${name}")), Expanded::Text)
}

fn malformed() -> LoadError {
    LoadError::new("this `$` does not start a variable")
        .with_help("write $NAME, ${NAME} or ${NAME:-DEFAULT}, or $$ for a dollar sign")
}
