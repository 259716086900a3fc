//! The sandbox's environment: short, and fixed unless the policy adds to it.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Policy;

use crate::Error;
use crate::text::{c_string, shown};

const PASSED: [&str; 7] = ["PATH", "HOME", "USER", "TERM", "LANG", "LANGUAGE", "TZ"];
const LOCALE_CATEGORIES: [&str; 13] = [
    "ALL",
    "ADDRESS",
    "COLLATE",
    "CTYPE",
    "IDENTIFICATION",
    "MEASUREMENT",
    "MESSAGES",
    "MONETARY",
    "NAME",
    "NUMERIC",
    "PAPER",
    "TELEPHONE",
    "TIME",
];

/// The program's variables.
#[derive(Clone, Debug)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// The variables that `policy` sets, and those that it or the defaults pass on from this process.
    pub fn new(policy: &Policy) -> Result<Environment, Error> {
        let is_locale = |name: &str| {
            name.strip_prefix("LC_")
                .is_some_and(|category| LOCALE_CATEGORIES.contains(&category))
        };
        let is_passed = |name: &OsStr| {
            name.to_str()
                .is_some_and(|name| PASSED.contains(&name) || is_locale(name))
        };
        let mut environment = Environment(
            std::env::vars_os()
                .filter(|(name, _)| is_passed(name))
                .collect(),
        );
        for (name, value) in &policy.env {
            if name.is_empty() || name.as_bytes().iter().any(|byte| b"=\0".contains(byte)) {
                return Err(
                    Error::refused(format!("`{}` cannot name a variable", shown(name)))
                        .with_help("write NAME to pass one, or NAME=VALUE to set it"),
                );
            }
            if let Some(value) = value.clone().or_else(|| std::env::var_os(name)) {
                environment.0.insert(name.clone(), value);
            }
        }
        Ok(environment)
    }

    /// Exactly these variables.
    pub fn of(pairs: &[(OsString, OsString)]) -> Environment {
        Environment(pairs.iter().cloned().collect())
    }

    /// Each name and value.
    pub fn pairs(&self) -> Vec<(OsString, OsString)> {
        self.0.clone().into_iter().collect()
    }

    /// The value of a variable.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// Sets a variable that the policy has not.
    pub fn suggest(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.entry(name.into()).or_insert(value.into());
    }

    /// The variables as `NAME=VALUE`.
    pub fn entries(&self) -> Result<Vec<CString>, Error> {
        let pairs = self.0.iter().map(|(name, value)| [&**name, value]);
        let entries = pairs.map(|pair| c_string(pair.join(OsStr::new("="))));
        entries.collect()
    }
}
