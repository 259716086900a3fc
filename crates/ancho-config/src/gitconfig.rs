//! git's configuration files, read so that a sandbox can have some settings without the rest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use crate::find::text_of;

/// How many files may be read, which also ends a cycle of includes.
const MOST_FILES: usize = 32;

/// The last value of each setting, by its name in lower case.
#[derive(Default)]
pub(crate) struct Settings {
    values: BTreeMap<String, String>,
    files: usize,
}

impl Settings {
    /// The system's and the user's settings, as they hold for the repository `own`.
    pub(crate) fn of_user(own: Option<&Path>) -> Settings {
        let named = |variable| std::env::var_os(variable).map(PathBuf::from);
        let home = std::env::home_dir().unwrap_or("/".into());
        let folder = named("XDG_CONFIG_HOME").filter(|folder| folder.is_absolute());
        let folder = folder.unwrap_or(home.join(".config"));
        let mut files = vec![named("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into())];
        match named("GIT_CONFIG_GLOBAL") {
            Some(file) => files.push(file),
            None => files.extend([folder.join("git/config"), home.join(".gitconfig")]),
        }
        let mut settings = Settings::default();
        files.iter().for_each(|file| settings.add(file, own));
        settings
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        Some(from_home(self.get(name)?)).filter(|path| path.is_absolute())
    }

    /// Adds `file` without what it includes.
    pub(crate) fn add_alone(&mut self, file: &Path) {
        self.values
            .extend(entries(&text_of(file).unwrap_or_default()));
    }

    fn add(&mut self, file: &Path, own: Option<&Path>) {
        self.files += 1;
        for (name, value) in entries(&text_of(file).unwrap_or_default()) {
            let condition = name.strip_prefix("includeif.");
            let condition = condition.and_then(|rest| rest.strip_suffix(".path"));
            let holds = |(condition, own)| matches(condition, file, own) == Some(true);
            if name != "include.path" && !condition.zip(own).is_some_and(holds) {
                self.values.insert(name, value);
            } else if self.files < MOST_FILES {
                self.add(&file.with_file_name("").join(from_home(&value)), own);
            }
        }
    }
}

fn from_home(text: &str) -> PathBuf {
    match text.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => text.into(),
    }
}

/// Whether an `includeIf "gitdir:..."` in `file` holds for the repository `own`.
fn matches(condition: &str, file: &Path, own: &Path) -> Option<bool> {
    let (kind, pattern) = condition.split_once(':')?;
    let path = match pattern.strip_prefix("./") {
        Some(rest) => file.with_file_name(rest),
        None => Path::new("**").join(from_home(pattern)),
    };
    let beneath = if pattern.ends_with('/') { "**" } else { "" };
    let text = format!("{}{beneath}", path.to_str()?);
    let mut glob = GlobBuilder::new(&text);
    let glob = glob
        .literal_separator(true)
        .case_insensitive(kind == "gitdir/i");
    Some(kind.starts_with("gitdir") && glob.build().ok()?.compile_matcher().is_match(own))
}

/// Each `section.subsection.key` with its value.
pub(crate) fn entries(text: &str) -> Vec<(String, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut section = String::new();
    let mut entries = Vec::new();
    for mut line in text.replace("\\\n", "").lines().map(str::trim) {
        if let Some(rest) = line.strip_prefix('[') {
            let end = rest.find("\"]").map(|quote| quote + 1).or(rest.find(']'));
            let (header, after) = rest.split_at(end.unwrap_or(rest.len()));
            section = match header.split_once(char::is_whitespace) {
                Some((name, inner)) => format!("{}.{}", name.to_lowercase(), value(inner)),
                None => header.to_lowercase(),
            };
            line = after.trim_start_matches(']').trim();
        }
        if line.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let (key, text) = line.split_once('=').unwrap_or((line, "true"));
            let name = format!("{section}.{}", key.trim().to_lowercase());
            entries.push((name, value(text)));
        }
    }
    entries
}

/// `text` without its quotes, escapes, comment and outer spaces.
fn value(text: &str) -> String {
    let (mut value, mut kept, mut is_quoted) = (String::new(), 0, false);
    let mut characters = text.trim().chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => break,
            '\\' => value.extend(characters.next().map(|escaped| match escaped {
                'n' => '\n',
                't' => '\t',
                other => other,
            })),
            other => value.push(other),
        }
        if is_quoted || !character.is_whitespace() {
            kept = value.len();
        }
    }
    value.truncate(kept);
    value
}
