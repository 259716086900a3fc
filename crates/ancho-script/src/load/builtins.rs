//! Which builtins a script may name.

use crate::syntax::{Dialect, Name};

/// The paper's spellings.
const ALIASES: [(Name, Name); 4] = [
    ("is-file", "file?"),
    ("is-dir", "dir?"),
    ("is-bool", "boolean?"),
    ("is-syserror", "sys-error?"),
];

/// The scripts that may name a builtin.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Ambient,
    Capability,
    Both,
    /// The standard modules alone.
    Standard,
}

/// The name and audience of each builtin, in the order of the interpreter's table.
pub struct Builtins(pub Vec<(Name, Audience)>);

impl Audience {
    fn includes(self, dialect: Dialect, is_standard: bool) -> bool {
        match self {
            Audience::Ambient => dialect == Dialect::Ambient,
            Audience::Capability => dialect == Dialect::Capability,
            Audience::Both => true,
            Audience::Standard => is_standard,
        }
    }
}

impl Builtins {
    pub fn find(&self, name: &str, dialect: Dialect, is_standard: bool) -> Option<usize> {
        let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
        let name = alias.map_or(name, |(_, usual)| usual);
        self.0
            .iter()
            .position(|(known, audience)| *known == name && audience.includes(dialect, is_standard))
    }

    pub fn names(&self, dialect: Dialect) -> impl Iterator<Item = Name> {
        let visible = self
            .0
            .iter()
            .filter(move |it| it.1.includes(dialect, false));
        visible.map(|(name, _)| *name)
    }
}
