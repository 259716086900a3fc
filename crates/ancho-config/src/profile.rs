//! The policies that are built in.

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
    #[rustfmt::skip]
    pub const ALL: &[Profile] = profiles![
        "c", "python", "node", "rust", "go", "java", "ruby", "dotnet", "git", "chromium", "base",
        "dev", "claude-code", "codex", "gemini", "opencode"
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
}
