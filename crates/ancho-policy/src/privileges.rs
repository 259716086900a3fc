//! Rights together with what they pass on: SHILL's `with {...}` derivation.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Rights;

/// The rights whose use yields a new object.
const DERIVING: [Rights; 3] = [Rights::LOOKUP, Rights::CREATE_FILE, Rights::CREATE_DIR];

/// How deep `with {...}` may nest in text.
const MAX_NESTING: usize = 32;

/// The rights on an object, and on whatever is looked up or created through it.
///
/// Parses from and prints as `+lookup,+create-file with {+read,+write}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Privileges {
    rights: Rights,
    /// What each of [`DERIVING`] yields. `None` yields this very set.
    modifiers: [Option<Arc<Privileges>>; 3],
}

/// Why a text is not a set of privileges.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PrivilegeError {
    /// The name is not a privilege of files or directories.
    #[error("+{0} is not a privilege of files or directories")]
    Unknown(String),
    /// A privilege that yields nothing has a `with`.
    #[error("only +lookup, +create-file and +create-dir take `with`, and +{0} does not")]
    NotDeriving(String),
    /// A privilege is listed twice.
    #[error("+{0} is listed twice")]
    Repeated(String),
    /// The text is malformed.
    #[error("expected {expected} at {rest:?}")]
    Syntax {
        /// What should have come next.
        expected: &'static str,
        /// What came instead.
        rest: String,
    },
    /// `with` nests past the limit.
    #[error("`with` nests more than {MAX_NESTING} deep")]
    TooDeep,
}

impl Privileges {
    /// The rights on the object itself.
    pub fn rights(&self) -> Rights {
        self.rights
    }

    /// Adds `right`, whose use yields exactly `derived`. Only [`Rights::LOOKUP`],
    /// [`Rights::CREATE_FILE`] and [`Rights::CREATE_DIR`] yield anything.
    #[must_use]
    pub fn with(mut self, right: Rights, derived: Privileges) -> Privileges {
        self.rights |= right;
        if let Some(slot) = slot(right) {
            self.modifiers[slot] = Some(Arc::new(derived));
        }
        self
    }

    /// The privileges of what using `right` yields, or `None` if it is not held.
    pub fn derive(&self, right: Rights) -> Option<&Privileges> {
        let modifier = &self.modifiers[slot(right)?];
        self.rights
            .contains(right)
            .then(|| modifier.as_deref().unwrap_or(self))
    }

    /// Whether the same rights hold at every depth.
    pub(crate) fn is_uniform(&self) -> bool {
        self.modifiers.iter().all(Option::is_none)
    }

    /// Every right that holds on the object or on anything derived from it.
    pub fn reach(&self) -> Rights {
        let derived = self.modifiers.iter().flatten();
        derived.fold(self.rights, |rights, next| rights | next.reach())
    }

    /// What both sets allow, at every depth.
    #[must_use]
    pub fn intersection(&self, other: &Privileges) -> Privileges {
        let mut both = Privileges::from(self.rights & other.rights);
        for (slot, right) in DERIVING.into_iter().enumerate() {
            if let (Some(ours), Some(theirs)) = (self.derive(right), other.derive(right))
                && (self.modifiers[slot].is_some() || other.modifiers[slot].is_some())
            {
                both = both.with(right, ours.intersection(theirs));
            }
        }
        both
    }

    /// Whether this set allows all that `other` does, at every depth.
    pub fn covers(&self, other: &Privileges) -> bool {
        self.rights.contains(other.rights)
            && DERIVING.into_iter().enumerate().all(|(slot, right)| {
                let repeats = self.modifiers[slot].is_none() && other.modifiers[slot].is_none();
                match (self.derive(right), other.derive(right)) {
                    (Some(ours), Some(theirs)) if !repeats => ours.covers(theirs),
                    _ => true,
                }
            })
    }
}

fn slot(right: Rights) -> Option<usize> {
    DERIVING.iter().position(|deriving| *deriving == right)
}

impl From<Rights> for Privileges {
    fn from(rights: Rights) -> Privileges {
        Privileges {
            rights,
            modifiers: Default::default(),
        }
    }
}

impl fmt::Display for Privileges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, right) in self.rights.iter().enumerate() {
            write!(f, "{}{right}", if index == 0 { "" } else { "," })?;
            if let Some(derived) = slot(right).and_then(|slot| self.modifiers[slot].as_ref()) {
                write!(f, " with {{{derived}}}")?;
            }
        }
        Ok(())
    }
}

impl FromStr for Privileges {
    type Err = PrivilegeError;

    fn from_str(text: &str) -> Result<Privileges, PrivilegeError> {
        let mut parser = Parser { rest: text };
        let privileges = parser.set(0)?;
        if parser.rest.trim().is_empty() {
            Ok(privileges)
        } else {
            Err(parser.expected("a comma"))
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Result<(), PrivilegeError> {
        if !self.eat(token) {
            return Err(self.expected(expected));
        }
        Ok(())
    }

    fn expected(&self, expected: &'static str) -> PrivilegeError {
        let rest = self.rest.trim_start().to_owned();
        PrivilegeError::Syntax { expected, rest }
    }

    fn set(&mut self, depth: usize) -> Result<Privileges, PrivilegeError> {
        if depth > MAX_NESTING {
            return Err(PrivilegeError::TooDeep);
        }
        let mut set = Privileges::default();
        loop {
            self.expect("+", "a privilege such as +read")?;
            let is_name = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
            let end = self.rest.find(|c| !is_name(c)).unwrap_or(self.rest.len());
            let (name, rest) = self.rest.split_at(end);
            self.rest = rest;
            let right = Rights::from_privilege(name)
                .filter(|right| Rights::DIRECTORY.contains(*right))
                .ok_or_else(|| PrivilegeError::Unknown(name.to_owned()))?;
            if set.rights.contains(right) {
                return Err(PrivilegeError::Repeated(name.to_owned()));
            }
            set.rights |= right;
            if self.eat("with") {
                if !DERIVING.contains(&right) {
                    return Err(PrivilegeError::NotDeriving(name.to_owned()));
                }
                set = set.with(right, self.braced_set(depth + 1)?);
            }
            if !self.eat(",") {
                return Ok(set);
            }
        }
    }

    fn braced_set(&mut self, depth: usize) -> Result<Privileges, PrivilegeError> {
        self.expect("{", "`{`")?;
        if self.eat("}") {
            return Ok(Privileges::default());
        }
        let set = self.set(depth)?;
        self.expect("}", "a comma or `}`")?;
        Ok(set)
    }
}
