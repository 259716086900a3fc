//! What changes when a sandbox has rules.

use ancho_sys::seccomp::{Action, Condition, Rule};
use ancho_sys::{Errno, Sysno};

use super::{ALWAYS, Handler, Row, Table, Trapped, Traps, Treatment, delegate, refuse, rows};
use crate::handlers::directory;
use crate::intercept::INJECTED;

pub(super) const ROWS: &[Row] = &[
    // The agent's calls would pass by a ruleset of the program's own.
    refuse(Sysno::landlock_create_ruleset, Errno::OPNOTSUPP).when(Traps::FILE_RULES),
    refuse(Sysno::landlock_restrict_self, Errno::OPNOTSUPP).when(Traps::FILE_RULES),
];

/// The usual handler leaves the call to the kernel, and the descriptor could be swapped.
const FCHDIR: Handler = |c| directory::chdir(c, c.fd(0)?);

/// What the filter does, ahead of the table, with some of the calls that one rule is about.
#[derive(Debug)]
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

/// The part of a table that its rules add.
#[derive(Debug, Default)]
pub(super) struct Ruled {
    cases: Vec<RuleCase>,
    /// The handlers that resolve what the ruled calls name, whether or not the grants need them.
    handlers: Vec<Row>,
}

impl Table {
    /// The table for a sandbox with these rules. `traps` must include what delegating them takes.
    pub fn with_rules(traps: Traps, mut cases: Vec<RuleCase>) -> Table {
        let mut table = Table::new(traps);
        if cases.is_empty() {
            return table;
        }
        for case in &mut cases {
            // The agent refuses in the filter's place what it must be able to inject.
            let is_injected =
                case.call == Sysno::execveat || table.is_traced() && INJECTED.contains(&case.call);
            if is_injected && case.action.take().is_some() {
                case.has_operand = false;
            }
        }
        let resolves = |row: &Row| {
            matches!(row.treatment, Treatment::Delegate(_))
                && cases
                    .iter()
                    .any(|case| case.call == row.call && case.has_operand)
        };
        let own = [delegate(Sysno::fchdir, ALWAYS, FCHDIR)];
        let handlers = own.into_iter().chain(rows()).filter(resolves).collect();
        table.ruled = Ruled { cases, handlers };
        table
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.ruled.cases.is_empty()
    }

    /// The rules' part of the filter, which goes before the rest.
    pub(super) fn ruled_cases(&self) -> impl Iterator<Item = Rule<'_>> {
        let trap = if self.is_traced() {
            Action::Trace
        } else {
            Action::Notify
        };
        self.ruled.cases.iter().map(move |case| Rule {
            call: case.call,
            conditions: &case.conditions,
            action: case.action.unwrap_or(trap),
        })
    }

    /// The first case of a rule that a call falls under.
    pub(super) fn ruled_case(&self, number: i32, args: &[u64; 6]) -> Option<&RuleCase> {
        let holds = |case: &&RuleCase| {
            case.conditions
                .iter()
                .all(|condition| condition.holds(args))
        };
        self.ruled
            .cases
            .iter()
            .filter(|case| case.call.id() == number)
            .find(holds)
    }

    /// What to do with a call that a rule traps, given what would be done without the rule.
    pub(super) fn under_rule(&self, case: &RuleCase, usual: Treatment, args: &[u64; 6]) -> Trapped {
        let resolving = self.ruled.handlers.iter().find(|row| {
            row.call == case.call && row.conditions.iter().all(|condition| condition.holds(args))
        });
        let (treatment, has_operand) = match (usual, resolving) {
            (Treatment::Allow, Some(row)) => (row.treatment, case.has_operand),
            (Treatment::Delegate(_), Some(row)) if case.call == Sysno::fchdir => {
                (row.treatment, case.has_operand)
            }
            (Treatment::Delegate(_), _) => (usual, case.has_operand),
            _ => (usual, false),
        };
        Trapped {
            call: case.call,
            treatment,
            ruled: Some(has_operand),
        }
    }
}
