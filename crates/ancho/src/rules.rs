//! The flags for rules, and for how calls are intercepted.

use ancho_policy::{Intercept, Policy};
use clap::{Args, ValueEnum};

#[derive(Args, Default)]
pub struct RuleOptions {
    /// How trapped calls reach the agent
    #[arg(long, value_name = "HOW")]
    intercept: Option<InterceptChoice>,
}

#[derive(Clone, Copy, ValueEnum)]
enum InterceptChoice {
    /// A seccomp listener where one can be had, and otherwise ptrace
    Auto,
    /// A seccomp listener
    Notify,
    /// ptrace, which is slower and leaves no room for a debugger
    Ptrace,
}

impl RuleOptions {
    /// Puts the flags on top of what the policy's files say.
    pub fn apply(self, policy: &mut Policy) {
        policy.intercept = match self.intercept {
            None => policy.intercept,
            Some(InterceptChoice::Auto) => None,
            Some(InterceptChoice::Notify) => Some(Intercept::Notify),
            Some(InterceptChoice::Ptrace) => Some(Intercept::Ptrace),
        };
    }
}
