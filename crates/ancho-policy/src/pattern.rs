//! Paths and globs that a policy denies, matched one component at a time.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use globset::{GlobBuilder, GlobMatcher};
use regex::Regex;

/// The most bytes in a path, as in the kernel.
pub const LONGEST_PATH: usize = 4095;

/// A path or glob. It covers what it matches and everything beneath that.
///
/// `*`, `?`, `[a-z]` and `{a,b}` match within one component, leading dots included, and `**`
/// matches any number of components. A component also matches its own text.
#[derive(Clone, Debug)]
pub struct Pattern {
    prefix: PathBuf,
    globs: Vec<Segment>,
    is_mask: bool,
    /// Whether it starts with `**`, and so leaves the system alone.
    pub(crate) spares_system: bool,
    /// The names that nothing after the prefix matches.
    spared: Vec<Segment>,
}

/// Why a text is not a pattern.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    /// There is no text.
    #[error("the pattern is empty")]
    Empty,
    /// It is longer than any path.
    #[error("the pattern is longer than {LONGEST_PATH} bytes")]
    TooLong,
    /// `..` follows a wildcard.
    #[error("`..` cannot follow a wildcard")]
    ParentOfGlob,
    /// A component is not a glob.
    #[error("{0}")]
    Malformed(String),
}

#[derive(Clone, Debug)]
pub(crate) enum Segment {
    AnyDepth,
    Name(OsString, Option<Arc<Glob>>),
}

/// A glob for one name. `?` and `[...]` stand for a byte, or for a character as in a shell.
#[derive(Debug)]
pub(crate) struct Glob {
    by_bytes: GlobMatcher,
    /// Compiled for the first name that needs it.
    by_characters: OnceLock<Option<Regex>>,
}

impl Glob {
    fn matches(&self, name: &OsStr) -> bool {
        let glob = self.by_bytes.glob();
        let by_characters = |name| {
            let compiled = self
                .by_characters
                .get_or_init(|| Regex::new(&with_characters(glob.regex())).ok());
            compiled.as_ref().is_some_and(|regex| regex.is_match(name))
        };
        self.by_bytes.is_match(name)
            || !name.is_ascii()
                && glob.glob().contains(['?', '['])
                && name.to_str().is_some_and(by_characters)
    }
}

/// The regular expression of a glob, which spells out bytes as `\xNN`, as one of characters.
fn with_characters(expression: &str) -> String {
    let mut bytes = b"(?s)".to_vec();
    let mut rest = expression.trim_start_matches("(?-u)");
    while let Some((before, after)) = rest.split_once('\\') {
        bytes.extend(before.bytes());
        let digits = after.strip_prefix('x').and_then(|digits| digits.get(..2));
        let length = match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => {
                bytes.push(byte);
                3
            }
            None => {
                bytes.extend(b"\\".iter().chain(after.as_bytes().first()));
                1
            }
        };
        rest = after.get(length..).unwrap_or_default();
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Pattern {
    /// Parses `text`. A relative pattern starts at `base`, unless it begins with `**`, which
    /// matches everywhere but in the read-only system.
    pub fn parse(text: impl AsRef<Path>, base: &Path) -> Result<Pattern, PatternError> {
        let text = text.as_ref();
        if text.as_os_str().is_empty() {
            return Err(PatternError::Empty);
        }
        if text.as_os_str().len() > LONGEST_PATH {
            return Err(PatternError::TooLong);
        }
        let spares_system = text.starts_with("**");
        let mut pattern = Pattern::literal(if spares_system { Path::new("/") } else { base });
        pattern.spares_system = spares_system;
        for component in text.components() {
            let name = component.as_os_str();
            match component {
                _ if pattern.globs.is_empty() && !is_glob(name) => pattern.prefix.push(name),
                Component::ParentDir => return Err(PatternError::ParentOfGlob),
                _ => pattern.globs.push(Segment::parse(name)?),
            }
        }
        Ok(pattern)
    }

    /// Exactly `path`, whatever characters it holds.
    pub fn literal(path: impl Into<PathBuf>) -> Pattern {
        Pattern {
            prefix: path.into(),
            globs: Vec::new(),
            is_mask: false,
            spares_system: false,
            spared: Vec::new(),
        }
    }

    /// The same pattern as a mask: it denies all that it did, but a file reads as empty.
    #[must_use]
    pub fn masking(mut self) -> Pattern {
        self.is_mask = true;
        self
    }

    /// Whether this is a [mask](Pattern::masking).
    pub fn is_mask(&self) -> bool {
        self.is_mask
    }

    /// Makes it miss every path that has `name`, which may be a glob, after the prefix.
    pub fn spare(&mut self, name: &OsStr) -> Result<(), PatternError> {
        self.spared.push(Segment::parse(name)?);
        Ok(())
    }

    /// The names that it [spares](Pattern::spare).
    pub fn spared(&self) -> impl Iterator<Item = &OsStr> {
        self.spared.iter().map(Segment::text)
    }

    /// Whether it spares `name` where `left` of its segments have yet to match.
    pub(crate) fn spares(&self, name: &OsStr, left: usize) -> bool {
        left <= self.globs.len() && self.spared.iter().any(|it| it.matches(name))
    }

    /// The part before the first wildcard.
    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    /// The part from the first wildcard on.
    pub fn wildcards(&self) -> PathBuf {
        self.globs.iter().map(Segment::text).collect()
    }

    /// The same wildcards after another prefix.
    #[must_use]
    pub fn with_prefix(&self, prefix: PathBuf) -> Pattern {
        let mut pattern = self.clone();
        pattern.prefix = prefix;
        pattern
    }

    pub(crate) fn segments(&self) -> Vec<Segment> {
        let literal = |name: &OsStr| Segment::Name(name.to_owned(), None);
        let prefix = crate::authority::names(&self.prefix).map(literal);
        prefix.chain(self.globs.iter().cloned()).collect()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut path: PathBuf = self.prefix.components().collect();
        if self.spares_system {
            path.clear();
        }
        path.extend(&self.wildcards());
        path.display().fmt(f)
    }
}

fn is_glob(name: &OsStr) -> bool {
    name.as_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

impl Segment {
    fn parse(name: &OsStr) -> Result<Segment, PatternError> {
        if name == "**" {
            return Ok(Segment::AnyDepth);
        }
        if !is_glob(name) {
            return Ok(Segment::Name(name.to_owned(), None));
        }
        let not_text = || PatternError::Malformed("a glob must be UTF-8".to_owned());
        let glob = GlobBuilder::new(name.to_str().ok_or_else(not_text)?)
            .build()
            .map_err(|error| PatternError::Malformed(error.kind().to_string()))?;
        let glob = Glob {
            by_bytes: glob.compile_matcher(),
            by_characters: OnceLock::new(),
        };
        Ok(Segment::Name(name.to_owned(), Some(Arc::new(glob))))
    }

    fn text(&self) -> &OsStr {
        match self {
            Segment::AnyDepth => OsStr::new("**"),
            Segment::Name(text, _) => text,
        }
    }

    pub(crate) fn matches(&self, name: &OsStr) -> bool {
        match self {
            Segment::AnyDepth => true,
            Segment::Name(text, glob) => {
                text == name || glob.as_ref().is_some_and(|glob| glob.matches(name))
            }
        }
    }
}
