//! Reads a TOML policy: walks its tables, and hands each value to its key.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::LoadError;
use crate::expand::{Expanded, Expander, uses_working_directory};
use crate::home::is_spelled_out;
use crate::keys::{KEYS, Key, Shape, Table};
use crate::layers::Draft;
use crate::source::Source;

/// One value, or one item of a list.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) source: &'a Source,
    pub(crate) table: Table,
    pub(crate) value: &'a Spanned<DeValue<'a>>,
}

/// A path in a policy file.
pub(crate) struct NamedPath {
    pub(crate) path: PathBuf,
    /// Whether it means the same wherever the file is, and wherever ancho is started.
    pub(crate) is_spelled_out: bool,
}

pub(crate) fn read(source: &Source, draft: &mut Draft) -> Result<(), LoadError> {
    let document = DeTable::parse(&source.text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        LoadError::new(error.message())
            .with_help(syntax_help(&source.text, offset))
            .at(source.locate(offset))
    })?;
    let value = Spanned::new(document.span(), DeValue::Table(document.into_inner()));
    let top = Entry {
        source,
        table: Table::Top,
        value: &value,
    };
    top.read_table(Table::Top, draft)
}

/// What to do about bad TOML at `offset`. Pasted text often has spaces and quotes that only look right.
fn syntax_help(text: &str, offset: usize) -> String {
    let before = text.get(..offset).unwrap_or_default();
    let start = before.rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    if text.contains('\r') {
        return "a line ends in a lone carriage return: save the file with Unix line endings"
            .into();
    }
    if line.trim_start().starts_with("```") {
        return "this line is a Markdown fence: delete it, and the one that closes it".into();
    }
    let culprit = line.chars().find_map(|character| match character {
        '“' | '”' | '„' | '‘' | '’' => {
            Some((character, "a curly quote", "type \" instead"))
        }
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
            Some((character, "an invisible character", "delete it"))
        }
        _ if character.is_whitespace() && !character.is_ascii() => {
            Some((character, "a special space", "type a plain one instead"))
        }
        _ => None,
    });
    match culprit {
        Some((character, kind, remedy)) => {
            format!(
                "the line holds {kind}, U+{:04X}: {remedy}",
                character as u32
            )
        }
        None => r#"a policy is TOML, with lines such as read = ["src", "~/data"]"#.to_owned(),
    }
}

impl Entry<'_> {
    /// Applies every key of this value, which is the table `table`.
    pub(crate) fn read_table(&self, table: Table, draft: &mut Draft) -> Result<(), LoadError> {
        let DeValue::Table(pairs) = self.value.get_ref() else {
            return Err(self.expected("a table"));
        };
        let mut pairs: Vec<_> = pairs.iter().collect();
        // A later version may have other keys, so the version is judged first.
        pairs.sort_by_key(|(name, _)| (name.get_ref() != "version", name.span().start));
        for (name, value) in pairs {
            let location = || self.source.locate(name.span().start);
            let key = key(name.get_ref(), table).map_err(|error| error.at(location()))?;
            let source = self.source;
            let entry = Entry {
                source,
                table,
                value,
            };
            entry.apply(key, draft)?;
        }
        Ok(())
    }

    fn apply(&self, key: &Key, draft: &mut Draft) -> Result<(), LoadError> {
        let apply = |entry: Entry<'_>, draft: &mut Draft| {
            let counted = self.source.budget.values.spend(1);
            let applied = counted.and_then(|()| (key.apply)(draft, &entry));
            applied.map_err(|error| error.at(entry.location()))
        };
        match (key.shape, self.value.get_ref()) {
            // Read from the end, like the whole stack of policies.
            (Shape::List(_), DeValue::Array(items)) => {
                let mut items = items.iter().rev();
                items.try_for_each(|value| apply(Entry { value, ..*self }, draft))
            }
            (Shape::List(_) | Shape::Table(_), _) => apply(*self, draft),
            _ if draft.settled.insert(key.name) => apply(*self, draft),
            // A value that is overridden must still be right.
            _ => apply(*self, &mut Draft::default()),
        }
    }

    /// `FILE:LINE`.
    pub(crate) fn location(&self) -> String {
        self.source.locate(self.value.span().start)
    }

    pub(crate) fn expected(&self, wanted: &str) -> LoadError {
        let found = self.value.get_ref().type_str();
        let article = if found.starts_with(['a', 'i']) {
            "an"
        } else {
            "a"
        };
        LoadError::new(format_args!("expected {wanted}, found {article} {found}"))
            .with_help(format_args!("write {wanted}"))
    }

    /// The value as it is written.
    pub(crate) fn text(&self) -> Result<&str, LoadError> {
        let text = self.value.get_ref().as_str();
        text.ok_or_else(|| self.expected("a string in quotes"))
    }

    /// A string or a number, as its flag would take it.
    pub(crate) fn word(&self) -> Result<String, LoadError> {
        match self.value.get_ref() {
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            _ => {
                let text = self.expand(self.text()?)?.unwrap_or_default();
                Ok(text.to_string_lossy().into_owned())
            }
        }
    }

    /// The one of `values` that stands where this text does in `names`. `what` is for the error.
    pub(crate) fn choice<T: Copy>(
        &self,
        what: &str,
        names: &[&str],
        values: &[T],
    ) -> Result<T, LoadError> {
        let text = self.text()?;
        let position = names.iter().position(|name| *name == text);
        position.map(|index| values[index]).ok_or_else(|| {
            LoadError::new(format_args!("unknown {what} `{text}`")).suggesting(text, names)
        })
    }

    pub(crate) fn switch(&self) -> Result<bool, LoadError> {
        let switch = self.value.get_ref().as_bool();
        switch.ok_or_else(|| self.expected("true or false"))
    }

    /// Whether what is missing is skipped.
    pub(crate) fn is_optional(&self) -> bool {
        matches!(
            self.table,
            Table::Optional | Table::Tools | Table::Downloads
        )
    }

    /// `text` with its variables filled in, or `None` if an optional entry lacks one.
    pub(crate) fn expand(&self, text: &str) -> Result<Option<OsString>, LoadError> {
        self.expand_with(Expander::new(self.source), text)
    }

    /// Does what [`Entry::expand`] does, with an `expander` of the caller's.
    pub(crate) fn expand_with(
        &self,
        expander: Expander<'_>,
        text: &str,
    ) -> Result<Option<OsString>, LoadError> {
        match expander.expand(text)? {
            Expanded::Text(text) => Ok(Some(text)),
            Expanded::Lacks(_) if self.is_optional() || self.table == Table::When => Ok(None),
            Expanded::Lacks(name) => Err(LoadError::new(format_args!("{name} has no value"))
                .with_help(
                    "set it, write ${NAME:-DEFAULT}, list the entry under [optional], or write $$ for a dollar sign",
                )),
        }
    }

    /// The folder that relative paths start at.
    pub(crate) fn folder(&self) -> &Path {
        &self.source.folder
    }

    /// `text` as a path, or `None` if an optional entry lacks a variable.
    pub(crate) fn path(&self, text: &str) -> Result<Option<PathBuf>, LoadError> {
        Ok(self.named_path(text)?.map(|named| named.path))
    }

    /// The path of [`Entry::path`], with how it was written.
    pub(crate) fn named_path(&self, text: &str) -> Result<Option<NamedPath>, LoadError> {
        let Some(path) = self.expand(text)?.map(PathBuf::from) else {
            return Ok(None);
        };
        if path.as_os_str().is_empty() {
            let error = LoadError::new("the path is empty");
            return Err(error.with_help("write . for the file's directory"));
        }
        Ok(Some(NamedPath {
            path: self.source.admit_path(self.folder(), &path)?,
            is_spelled_out: is_spelled_out(&path) && !uses_working_directory(text),
        }))
    }
}

fn key(name: &str, table: Table) -> Result<&'static Key, LoadError> {
    let here = || KEYS.iter().filter(|key| key.tables.contains(&table));
    if let Some(key) = here().find(|key| key.name == name) {
        return Ok(key);
    }
    if let Some(key) = KEYS.iter().find(|key| key.name == name) {
        let message = format!("`{name}` does not belong {}", table.place());
        let help = format!("move it: it belongs {}", key.tables[0].place());
        return Err(LoadError::new(message).with_help(help));
    }
    let names: Vec<_> = here().map(|key| key.name).collect();
    Err(LoadError::new(format_args!("unknown key `{name}`")).suggesting(name, &names))
}
