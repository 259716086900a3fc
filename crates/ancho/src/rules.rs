//! The flags for rules, and for how calls are intercepted.

use std::ffi::OsString;

use ancho_policy::rule::Plugin;
use ancho_policy::{Intercept, Policy};
use clap::{Args, ValueEnum};

#[derive(Args, Default)]
pub struct RuleOptions {
    /// Give a plug-in a say on system calls; ANCHO_RULES lists more, with colons between them
    #[arg(long, value_name = "PLUGIN[=ARG]")]
    rule: Vec<OsString>,
    /// How intercepted system calls reach ancho
    #[arg(long, value_name = "HOW")]
    intercept: Option<InterceptChoice>,
}

#[derive(Clone, Copy, ValueEnum)]
enum InterceptChoice {
    /// seccomp notification where it is available, and otherwise ptrace
    Auto,
    /// seccomp notification
    Notify,
    /// ptrace, which is slower and leaves no room for a debugger
    Ptrace,
}

impl RuleOptions {
    /// The plug-ins that the flags and `ANCHO_RULES` name.
    pub fn plugins(&self) -> Vec<Plugin> {
        let listed = std::env::var_os("ANCHO_RULES").unwrap_or_default();
        let listed = std::env::split_paths(&listed).map(OsString::from);
        let listed = listed.filter(|text| !text.is_empty());
        let named = self.rule.iter().cloned().chain(listed);
        named.map(Plugin::parse).collect()
    }

    /// Puts `--intercept` on top of what the policy's files say.
    pub fn set_intercept(&self, policy: &mut Policy) {
        policy.intercept = match self.intercept {
            None => policy.intercept,
            Some(InterceptChoice::Auto) => None,
            Some(InterceptChoice::Notify) => Some(Intercept::Notify),
            Some(InterceptChoice::Ptrace) => Some(Intercept::Ptrace),
        };
    }
}
