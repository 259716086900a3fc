//! The rows that apply to one sandbox, and the cases that its rules put before them.

use ancho_plan::Traps;
use ancho_sys::seccomp::{Action, Condition, Filter, Rule};
use ancho_sys::{Errno, Sysno};

use super::{Row, Treatment, allow, rows};

/// The calls that the agent has a caller make under `--intercept ptrace`. The filter must not
/// refuse them, so where the table would, it stops the thread and the agent refuses.
const INJECTED: &[Sysno] = &[
    Sysno::socket,
    Sysno::bind,
    Sysno::recvmsg,
    Sysno::sendmsg,
    Sysno::dup3,
    Sysno::close,
    Sysno::clone,
    Sysno::exit,
    Sysno::fchdir,
    Sysno::execveat,
    Sysno::mmap,
    Sysno::munmap,
];

/// What the filter does, ahead of the table, with some of the calls that one rule is about.
#[derive(Clone, Debug)]
pub struct RuleCase {
    /// The call.
    pub call: Sysno,
    /// What its registers must satisfy.
    pub conditions: Vec<Condition>,
    /// The filter's own verdict. With `None` it traps the call, and the hooks decide.
    pub action: Option<Action>,
    /// Whether the call names a file, a program or an address, which the hooks must be shown.
    pub has_operand: bool,
}

/// Whether a rule is about a call, and what the hooks are then shown of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ruled {
    No,
    ByRegisters,
    ByOperand,
}

/// What the table says of a call that has reached the agent.
#[derive(Clone, Copy)]
pub(crate) struct Trapped {
    pub(crate) call: Sysno,
    pub(crate) treatment: Treatment,
    pub(crate) ruled: Ruled,
}

/// The table as it applies to one sandbox.
#[derive(Clone, Debug)]
pub struct Table {
    traps: Traps,
    /// The rows that apply, sorted by call, each call's ending with one that has no condition.
    rows: Vec<(Sysno, &'static Row)>,
    rules: Vec<RuleCase>,
}

fn all_hold(conditions: &[Condition], args: &[u64; 6]) -> bool {
    conditions.iter().all(|condition| condition.holds(args))
}

impl Table {
    /// The table for a sandbox with these traps and no rules.
    pub fn new(traps: Traps) -> Table {
        Table::with_rules(traps, Vec::new())
    }

    /// The table for a sandbox with these rules. `traps` must include what delegating them takes.
    pub fn with_rules(traps: Traps, mut rules: Vec<RuleCase>) -> Table {
        const OTHERWISE: &Row = &allow(&[]);
        let otherwise = rows().map(|(call, _)| (call, OTHERWISE));
        let (mut applying, mut is_decided) = (Vec::new(), [false; Sysno::table_size()]);
        for (call, row) in rows().chain(otherwise) {
            let is_decided = &mut is_decided[call.id() as usize];
            if !*is_decided && (row.traps.is_empty() || row.traps.intersects(traps)) {
                *is_decided = row.conditions.is_empty();
                applying.push((call, row));
            }
        }
        applying.sort_by_key(|(call, _)| call.id());
        for rule in &mut rules {
            // The agent refuses in the filter's place what it must be able to inject.
            let is_injected = rule.call == Sysno::execveat
                || traps.contains(Traps::TRACED) && INJECTED.contains(&rule.call);
            if is_injected && rule.action.take().is_some() {
                rule.has_operand = false;
            }
        }
        Table {
            traps,
            rows: applying,
            rules,
        }
    }

    /// The traps that the table was made for.
    pub fn traps(&self) -> Traps {
        self.traps
    }

    /// Each call that this table sends to the agent for some arguments, with the traps that cause
    /// that. It comes once for each such row, and with no traps if every sandbox has the row.
    pub fn delegated(&self) -> impl Iterator<Item = (Sysno, Traps)> {
        let rows = self
            .rows
            .iter()
            .filter(|(_, row)| row.treatment.delegates());
        rows.map(|(call, row)| (*call, row.traps & self.traps))
    }

    /// Compiles the sandbox's filter.
    pub fn filter(&self) -> Filter {
        let of_rules = self.rules.iter().map(|rule| Rule {
            call: rule.call,
            conditions: &rule.conditions,
            action: rule.action.unwrap_or(self.trap()),
        });
        let of_rows = self.rows.iter().map(|&(call, row)| Rule {
            call,
            conditions: row.conditions,
            action: self.action(call, row.treatment),
        });
        let all: Vec<_> = of_rules.chain(of_rows).collect();
        Filter::compile(&all, Action::Refuse(Errno::NOSYS))
    }

    /// Whether the filter sends this call to the agent.
    pub fn is_trapped(&self, call: Sysno, args: &[u64; 6]) -> bool {
        self.trapped(call.id(), args).is_some()
    }

    pub(crate) fn is_traced(&self) -> bool {
        self.traps.contains(Traps::TRACED)
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    fn trap(&self) -> Action {
        if self.is_traced() {
            Action::Trace
        } else {
            Action::Notify
        }
    }

    /// What the filter does with a call that gets this treatment.
    fn action(&self, call: Sysno, treatment: Treatment) -> Action {
        match treatment {
            Treatment::Allow => Action::Allow,
            _ if self.is_traced() && INJECTED.contains(&call) => Action::Trace,
            // C libraries try `clone3` for every thread, and always fall back.
            Treatment::Refuse(_)
                if self.traps.contains(Traps::REFUSALS) && call != Sysno::clone3 =>
            {
                self.trap()
            }
            Treatment::Refuse(errno) => Action::Refuse(errno),
            Treatment::Skip => Action::Skip,
            Treatment::Delegate(_) => self.trap(),
        }
    }

    /// What to do with a call, if the filter traps it.
    pub(crate) fn trapped(&self, number: i32, args: &[u64; 6]) -> Option<Trapped> {
        let call = Sysno::new(usize::try_from(number).ok()?)?;
        let fits = |(own, row): &(Sysno, &Row)| *own == call && all_hold(row.conditions, args);
        let first = self.rows.partition_point(|(own, _)| own.id() < number);
        let (_, row) = self.rows[first..].iter().copied().find(fits)?;
        let mut rules = self.rules.iter();
        let rule = rules.find(|rule| rule.call == call && all_hold(&rule.conditions, args));
        let mut treatment = row.treatment;
        let ruled = match rule {
            None if self.action(call, treatment) == self.trap() => Ruled::No,
            Some(rule) if rule.action.is_none() => {
                // A handler must resolve the operand, even if the grants leave the call untrapped.
                if rule.has_operand && treatment == Treatment::Allow {
                    let treatments = rows().filter(fits).map(|(_, row)| row.treatment);
                    let mut delegating = treatments.filter(Treatment::delegates);
                    treatment = delegating.next().unwrap_or(treatment);
                }
                if rule.has_operand && treatment.delegates() {
                    Ruled::ByOperand
                } else {
                    Ruled::ByRegisters
                }
            }
            _ => return None,
        };
        Some(Trapped {
            call,
            treatment,
            ruled,
        })
    }
}

impl Treatment {
    fn delegates(&self) -> bool {
        matches!(self, Treatment::Delegate(_))
    }
}
