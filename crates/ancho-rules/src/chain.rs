//! Rule chains: which calls they trap, and which of them the filter can decide alone.

use std::sync::Arc;

use ancho_agent::{RuleCase, Traps};
use ancho_plan::Error;
use ancho_policy::rule::{Decision, Rule, Rules};
use ancho_sys::confined::OWN_CALLS;
use ancho_sys::file::AGENT_COMMAND;
use ancho_sys::seccomp::{Action, Condition};
use ancho_sys::{Errno, Sysno};

use crate::declared::Declared;
use crate::family::{Covered, IN_MEMORY, Subject, cover};
use crate::integer::IntegerTest;
use crate::plugin::{self, Hosted};

const INT: u64 = u32::MAX as u64;

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Declared(Arc<Declared>),
    Code(Arc<dyn Rule>),
}

/// One rule, and the calls that it is about.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) rule: Kind,
    pub(crate) covered: Vec<Covered>,
}

/// A sandbox's rules, in the order in which they are asked.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub(crate) entries: Vec<Entry>,
    pass: u64,
}

impl Entry {
    /// What the filter can do in the rule's place.
    fn action(&self, covered: &Covered) -> Option<Action> {
        let Kind::Declared(rule) = &self.rule else {
            return None;
        };
        let is_in_registers = covered.tests.iter().all(|test| test.index < IN_MEMORY);
        if !is_in_registers || !rule.needs_only_registers() || rule.speaks() {
            return None;
        }
        match rule.decision() {
            Decision::Deny { errno, .. } => Some(Action::Refuse(Errno::from_raw_os_error(errno))),
            Decision::Kill(_) => Some(Action::Kill),
            _ => None,
        }
    }
}

fn condition(test: &IntegerTest) -> Condition {
    let condition = Condition::wide(test.index, test.mask, test.value);
    if test.equal {
        condition
    } else {
        condition.negated()
    }
}

impl Chain {
    /// Puts a policy's rules in order, and starts its plug-ins.
    pub fn start(rules: &Rules) -> Result<Chain, Error> {
        let mut chain = Chain::default();
        let unusable = |cause| Error::refused(format!("cannot use a rule: {cause}"));
        for rule in &rules.declared {
            let rule = Arc::clone(rule).downcast::<Declared>();
            let rule = rule.map_err(|_| unusable("it is from no policy file".to_owned()))?;
            let covered = rule.covered();
            chain
                .push(Kind::Declared(rule), covered)
                .map_err(unusable)?;
        }
        for rule in &rules.embedded {
            chain.add(Arc::clone(rule)).map_err(unusable)?;
        }
        for plugin in &rules.plugins {
            let added = chain.add(Arc::new(Hosted::start(plugin)?));
            added.map_err(|cause| plugin::unloadable(plugin, &cause))?;
        }
        Ok(chain)
    }

    /// Adds a rule that is code. The error says what is wrong with it.
    fn add(&mut self, rule: Arc<dyn Rule>) -> Result<(), String> {
        let mut covered = Vec::new();
        for name in rule.calls() {
            covered.extend(cover(&name, &[]).ok_or(format!("{name:?} is not a system call"))?);
        }
        self.push(Kind::Code(rule), covered)
    }

    /// Adds a rule, less the calls that ancho makes for itself under the program's filter.
    fn push(&mut self, rule: Kind, asked: Vec<Covered>) -> Result<(), String> {
        if self.entries.is_empty() {
            let mut bytes = [0; 8];
            rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
                .map_err(|errno| errno.to_string())?;
            self.pass = u64::from_ne_bytes(bytes);
        }
        // A rule that cannot tell one program from another would let none start.
        let is_blind = matches!(&rule, Kind::Declared(rule) if rule.needs_only_registers());
        let mut covered = Vec::new();
        for mut one in asked {
            match one.call {
                Sysno::execve if !is_blind => {}
                Sysno::fcntl => one
                    .tests
                    .push(IntegerTest::differs(1, INT, AGENT_COMMAND.into())),
                call if OWN_CALLS.contains(&call) => {
                    one.tests.push(IntegerTest::differs(5, u64::MAX, self.pass));
                }
                _ => {}
            }
            covered.push(one);
        }
        self.entries.push(Entry { rule, covered });
        Ok(())
    }

    /// The secret by which the filter knows the launch's own calls. The program never sees it.
    pub fn pass(&self) -> u64 {
        self.pass
    }

    /// The calls that must be trapped besides the rules' own, so that those can be delegated.
    pub fn traps(&self) -> Traps {
        let mut traps = Traps::empty();
        for (entry, covered) in self.covered() {
            traps |= match covered.subject {
                _ if entry.action(covered).is_some() => Traps::empty(),
                Subject::Opened if covered.call != Sysno::openat2 => Traps::OPEN,
                Subject::Opened | Subject::Changed => Traps::FILE_RULES,
                Subject::Program => Traps::IMAGE,
                Subject::Address => Traps::SOCKETS,
                Subject::Seen | Subject::Nothing => Traps::empty(),
            };
        }
        traps
    }

    /// The rules' part of the seccomp filter. It is empty if there is no rule.
    pub fn cases(&self) -> Vec<RuleCase> {
        let case = |(entry, covered): (&Entry, &Covered)| {
            let in_registers = covered.tests.iter().filter(|test| test.index < IN_MEMORY);
            RuleCase {
                call: covered.call,
                conditions: in_registers.map(condition).collect(),
                action: entry.action(covered),
                has_operand: covered.subject != Subject::Nothing,
            }
        };
        self.covered().map(case).collect()
    }

    /// What `call` names. It is the same under every rule.
    pub(crate) fn subject_of(&self, call: Sysno) -> Subject {
        let found = self.covered().find(|(_, covered)| covered.call == call);
        found.map_or(Subject::Nothing, |(_, covered)| covered.subject)
    }

    fn covered(&self) -> impl Iterator<Item = (&Entry, &Covered)> {
        let entries = self.entries.iter();
        entries.flat_map(|entry| entry.covered.iter().map(move |covered| (entry, covered)))
    }
}
