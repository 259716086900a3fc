//! Rights together with what they pass on: SHILL's `with {...}` derivation.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ancho_values::{PrivilegeError, WrittenPrivilege};

use crate::Rights;

/// The rights whose use yields a new object.
const DERIVING: [Rights; 3] = [Rights::LOOKUP, Rights::CREATE_FILE, Rights::CREATE_DIR];

/// The rights on an object, and on whatever is looked up or created through it.
///
/// Parses from and prints as `+lookup,+create-file with {+read,+write}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Privileges {
    rights: Rights,
    /// What each of [`DERIVING`] yields. `None` yields this very set.
    modifiers: [Option<Arc<Privileges>>; 3],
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
        named(&WrittenPrivilege::parse_set(text)?)
    }
}

fn named(written: &[WrittenPrivilege<'_>]) -> Result<Privileges, PrivilegeError> {
    let mut set = Privileges::default();
    for &WrittenPrivilege { name, ref with } in written {
        let right = Rights::from_privilege(name)
            .filter(|right| Rights::DIRECTORY.contains(*right))
            .ok_or_else(|| PrivilegeError::Unknown(name.to_owned()))?;
        if set.rights.contains(right) {
            return Err(PrivilegeError::Repeated(name.to_owned()));
        }
        match with {
            None => set.rights |= right,
            Some(derived) if DERIVING.contains(&right) => set = set.with(right, named(derived)?),
            Some(_) => return Err(PrivilegeError::NotDeriving(name.to_owned())),
        }
    }
    Ok(set)
}
