//! Rule chains: which calls they trap, and which of them the filter can decide alone.

mod consult;
mod program;

use std::sync::Arc;

use ancho_policy::rule::{
    Covered, Decision, Declared, IN_MEMORY, IntegerTest, Rule, Subject, cover,
};
use ancho_sys::file::AGENT_COMMAND;
use ancho_sys::launch::OWN_CALLS;
use ancho_sys::ptrace::PARKED;
use ancho_sys::seccomp::{Action, Condition};
use ancho_sys::{Errno, Sysno};

pub(crate) use self::consult::Ruling;
use crate::Traps;

const INT: u64 = u32::MAX as u64;

#[derive(Clone, Debug)]
enum Judge {
    Declared(Box<Declared>),
    Code(Arc<dyn Rule>),
}

/// One rule, and the calls that it is about.
#[derive(Clone, Debug)]
struct Link {
    judge: Judge,
    covered: Vec<Covered>,
}

/// A sandbox's rules, in the order in which they are asked.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    links: Vec<Link>,
    pass: u64,
}

/// What the filter does, ahead of the table, with some of the calls that one rule is about.
#[derive(Debug)]
pub(crate) struct Case {
    pub(crate) call: Sysno,
    pub(crate) subject: Subject,
    pub(crate) conditions: Vec<Condition>,
    /// `None` if the agent must ask the chain.
    pub(crate) action: Option<Action>,
}

impl Link {
    /// What the filter can do in the rule's place.
    fn action(&self, covered: &Covered) -> Option<Action> {
        let Judge::Declared(rule) = &self.judge else {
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
    /// Adds a rule of a policy file.
    pub fn declare(&mut self, rule: &Declared) -> Result<(), String> {
        self.push(Judge::Declared(Box::new(rule.clone())), rule.covered())
    }

    /// Adds a rule that is code. The error says what is wrong with it.
    pub fn add(&mut self, rule: Arc<dyn Rule>) -> Result<(), String> {
        let mut covered = Vec::new();
        for name in rule.calls() {
            covered.extend(cover(&name, &[]).ok_or(format!("{name:?} is not a system call"))?);
        }
        self.push(Judge::Code(rule), covered)
    }

    /// Adds a rule, less the calls that ancho makes for itself under the program's filter.
    fn push(&mut self, judge: Judge, asked: Vec<Covered>) -> Result<(), String> {
        if self.links.is_empty() {
            let mut bytes = [0; 8];
            rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
                .map_err(|errno| errno.to_string())?;
            self.pass = u64::from_ne_bytes(bytes);
        }
        // A rule that cannot tell one program from another would let none start.
        let is_blind = matches!(&judge, Judge::Declared(rule) if rule.needs_only_registers());
        let mut covered = Vec::new();
        for mut one in asked {
            match one.call {
                Sysno::execve if !is_blind => {}
                Sysno::fcntl => one
                    .tests
                    .push(IntegerTest::differs(1, INT, AGENT_COMMAND.into())),
                Sysno::ppoll => {
                    let mut with_descriptors = one.clone();
                    with_descriptors.tests.push(IntegerTest::differs(1, INT, 0));
                    covered.push(with_descriptors);
                    one.tests.push(IntegerTest::differs(5, u64::MAX, PARKED));
                }
                call if OWN_CALLS.contains(&call) => {
                    one.tests.push(IntegerTest::differs(5, u64::MAX, self.pass));
                }
                _ => {}
            }
            covered.push(one);
        }
        self.links.push(Link { judge, covered });
        Ok(())
    }

    /// The secret by which the filter knows the launch's own calls. The program never sees it.
    pub fn pass(&self) -> u64 {
        self.pass
    }

    /// What the handlers need in order to show calls to these rules.
    pub fn needs(&self) -> Traps {
        let trapped = self.cases().filter(|case| case.action.is_none());
        let needs = trapped.map(|case| match case.subject {
            Subject::Opened if case.call != Sysno::openat2 => Traps::OPEN,
            Subject::Opened | Subject::Changed => Traps::FILE_RULES,
            Subject::Program => Traps::IMAGE,
            Subject::Address => Traps::SOCKETS,
            Subject::Seen | Subject::Nothing => Traps::empty(),
        });
        needs.collect()
    }

    pub(crate) fn cases(&self) -> impl Iterator<Item = Case> {
        self.links.iter().flat_map(|link| {
            link.covered.iter().map(|covered| {
                let in_registers = covered.tests.iter().filter(|test| test.index < IN_MEMORY);
                Case {
                    call: covered.call,
                    subject: covered.subject,
                    conditions: in_registers.map(condition).collect(),
                    action: link.action(covered),
                }
            })
        })
    }
}
