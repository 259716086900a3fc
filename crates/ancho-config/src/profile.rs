//! The policies that are built in.

use ancho_policy::Policy;

use crate::LoadError;

/// A built-in policy for one toolchain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    name: &'static str,
    text: &'static str,
}

macro_rules! profiles {
    ($($name:literal),*) => {
        &[$(Profile {
            name: $name,
            text: include_str!(concat!("../../../profiles/", $name, ".toml")),
        }),*]
    };
}

impl Profile {
    /// Every profile.
    pub const ALL: &[Profile] = profiles![
        "c", "python", "node", "rust", "go", "java", "git", "chromium"
    ];

    /// The profile called `name`.
    pub fn named(name: &str) -> Option<Profile> {
        let mut all = Profile::ALL.iter().copied();
        all.find(|profile| profile.name == name)
    }

    /// What `-p` and `include` call it.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its TOML.
    pub fn text(self) -> &'static str {
        self.text
    }

    /// `policy` with what this profile gives on this host, from the working directory. That can
    /// depend on `policy`: `git` opens a repository only as far as its checkout is granted.
    pub fn beneath(self, policy: Policy) -> Result<Policy, LoadError> {
        Ok(crate::load(policy, &[self.name])?.policy)
    }
}
