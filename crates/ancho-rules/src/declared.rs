//! A rule as a policy file states it.

use std::os::unix::ffi::OsStrExt;

use ancho_policy::rule::{Call, Decision};
use ancho_policy::{Matches, Protocol, Target};
use ancho_sys::Errno;
use regex::bytes::Regex;

use crate::family::{Covered, Subject, cover, naming};
use crate::integer::IntegerTest;

const FILES: &[Subject] = &[
    Subject::Seen,
    Subject::Changed,
    Subject::Opened,
    Subject::Program,
];

/// Which uses of a file a rule is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// Calls that read, execute or look at it.
    Read,
    /// Calls that write, create, change or remove it.
    Write,
    /// Every call.
    #[default]
    Both,
}

/// What happens to a call that a rule matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    /// It fails.
    #[default]
    Deny,
    /// It goes ahead, with a warning.
    Warn,
    /// Its process is killed.
    Kill,
}

/// A `[[rules]]` table of a policy file. It acts on a call that passes every one of its tests.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    /// `FILE:LINE`.
    pub location: String,
    /// The system calls, each of which stands for its family.
    pub calls: Vec<String>,
    /// Tests of the integer arguments.
    pub integers: Vec<IntegerTest>,
    /// What the resolved path must match.
    pub path: Option<Regex>,
    /// What the resolved path must not match.
    pub unless_path: Option<Regex>,
    /// How the call must use the file.
    pub access: Access,
    /// The addresses, of which the call must name one.
    pub addresses: Vec<Target>,
    /// What a program's arguments, joined by spaces, must match.
    pub argv: Option<Regex>,
    /// What happens to the call.
    pub action: Action,
    /// The error of a denied call, if it is not `EPERM`.
    pub errno: Option<i32>,
    /// What to say on standard error.
    pub message: Option<String>,
}

/// Whether `pattern` covers the one `address`. With no `udp:` it is about both protocols.
fn covers(pattern: &Target, address: &Target) -> bool {
    use ancho_policy::Host::Addresses;
    match (pattern, address) {
        (
            Target::Internet {
                protocol,
                host,
                ports,
            },
            Target::Internet {
                protocol: used,
                host: Addresses(one),
                ports: port,
            },
        ) => {
            (*protocol == Protocol::Tcp || protocol == used)
                && host.matches_address(one.addr())
                && ports.contains(port.first)
        }
        _ => pattern == address,
    }
}

impl Declared {
    /// For each kind of test that the rule has, its key, and the calls that it makes sense of.
    fn subjects(&self) -> impl Iterator<Item = (&'static str, &'static [Subject])> {
        let tests: [(_, _, &[Subject]); 5] = [
            (self.argv.is_some(), "argv", &[Subject::Program]),
            (!self.addresses.is_empty(), "address", &[Subject::Address]),
            (self.path.is_some(), "path", FILES),
            (self.unless_path.is_some(), "unless-path", FILES),
            (self.access != Access::Both, "access", FILES),
        ];
        let present = tests.into_iter().filter(|(is_present, ..)| *is_present);
        present.map(|(_, key, subjects)| (key, subjects))
    }

    /// Fills in the calls if none is named, and says what is wrong with the rule as a whole.
    pub fn complete(&mut self) -> Result<(), String> {
        if self.calls.is_empty() {
            let implied = self.subjects().next().filter(|_| self.integers.is_empty());
            self.calls = naming(implied.ok_or("this rule must name its calls")?.1);
        }
        if self.errno.is_some() && self.action != Action::Deny {
            return Err("only a rule that denies has an errno".to_owned());
        }
        for (key, subjects) in self.subjects() {
            let lacks = |name: &&String| {
                let covered = cover(name, &[]).unwrap_or_default();
                covered.iter().any(|call| !subjects.contains(&call.subject))
            };
            if let Some(name) = self.calls.iter().find(lacks) {
                return Err(format!("`{key}` does not apply to the call {name}"));
            }
        }
        Ok(())
    }

    /// The calls that the rule is about, with its tests of their registers.
    pub(crate) fn covered(&self) -> Vec<Covered> {
        let families = self
            .calls
            .iter()
            .filter_map(|name| cover(name, &self.integers));
        families.flatten().collect()
    }

    /// Whether the rule tests nothing but registers.
    pub(crate) fn needs_only_registers(&self) -> bool {
        self.subjects().next().is_none()
    }

    /// Whether it has something to say on standard error besides that it killed a process.
    pub(crate) fn speaks(&self) -> bool {
        self.action == Action::Warn || self.message.is_some()
    }

    /// Whether a call that the rule covers passes its other tests too.
    pub(crate) fn matches(&self, call: &Call<'_>) -> bool {
        let path = call.path.map(|path| path.as_os_str().as_bytes());
        let on_path = |regex: &Regex| path.is_some_and(|path| regex.is_match(path));
        let on_arguments = |regex: &Regex| {
            let words = call.arguments.iter().map(|word| word.as_bytes());
            regex.is_match(&words.collect::<Vec<_>>().join(&b' '))
        };
        let on_address = |pattern| call.address.is_some_and(|address| covers(pattern, address));
        let accesses = match self.access {
            Access::Read => call.reads,
            Access::Write => call.writes,
            Access::Both => true,
        };
        accesses
            && self.path.as_ref().is_none_or(on_path)
            && !self.unless_path.as_ref().is_some_and(on_path)
            && self.argv.as_ref().is_none_or(on_arguments)
            && (self.addresses.is_empty() || self.addresses.iter().any(on_address))
    }

    /// What the rule says of a call that it matches.
    pub(crate) fn decision(&self) -> Decision {
        let reason = match &self.message {
            Some(message) => format!("{message} ({})", self.location),
            None => format!("the rule at {}", self.location),
        };
        match self.action {
            Action::Warn => Decision::Warn(reason),
            Action::Kill => Decision::Kill(reason),
            Action::Deny => Decision::Deny {
                errno: self.errno.unwrap_or(Errno::PERM.raw_os_error()),
                warning: self.speaks().then_some(reason),
            },
        }
    }
}
