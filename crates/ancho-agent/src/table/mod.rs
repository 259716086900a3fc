//! The one table of system calls. It yields the filter, the agent's dispatch and the reference page.
//!
//! Of a call's rows, the first that applies decides, and if none does the call is allowed. A call
//! that has no row gets `ENOSYS`.

mod allowed;
#[cfg(target_arch = "x86_64")]
#[path = "x86_64.rs"]
mod architecture;
mod descriptors;
mod files;
mod processes;
mod reference;
mod refused;
mod ruled;
mod sockets;
mod tracing;

use ancho_sys::seccomp::{Action, Condition, Filter, Rule};
use ancho_sys::{Errno, Sysno};

pub use ancho_plan::Traps;

pub use self::ruled::RuleCase;
use crate::call::{Call, Reply};
use crate::intercept::INJECTED;
use crate::{Operand, Result};

/// The needs of a row that applies to every sandbox.
const ALWAYS: Traps = Traps::empty();

pub(crate) type Handler = fn(&Call) -> Result<Reply>;

#[derive(Clone, Copy, Debug)]
enum Treatment {
    Allow,
    Refuse(Errno),
    /// Returns zero, and does nothing.
    Skip,
    Delegate(Handler),
}

/// One case of one call.
#[derive(Clone, Copy, Debug)]
struct Row {
    call: Sysno,
    /// The row applies if the sandbox has any of these needs, or if there are none.
    needs: Traps,
    conditions: &'static [Condition],
    treatment: Treatment,
}

const fn row(call: Sysno, treatment: Treatment) -> Row {
    Row {
        call,
        needs: ALWAYS,
        conditions: &[],
        treatment,
    }
}

const fn allow(call: Sysno) -> Row {
    row(call, Treatment::Allow)
}

const fn refuse(call: Sysno, errno: Errno) -> Row {
    row(call, Treatment::Refuse(errno))
}

const fn delegate(call: Sysno, needs: Traps, handler: Handler) -> Row {
    row(call, Treatment::Delegate(handler)).when(needs)
}

impl Row {
    const fn when(self, needs: Traps) -> Row {
        Row { needs, ..self }
    }

    const fn only(self, conditions: &'static [Condition]) -> Row {
        Row { conditions, ..self }
    }
}

fn rows() -> impl Iterator<Item = Row> {
    let cases = [
        tracing::ROWS,
        ruled::ROWS,
        files::ROWS,
        descriptors::ROWS,
        processes::ROWS,
        sockets::ROWS,
        architecture::ROWS,
    ];
    let allowed = allowed::CALLS
        .iter()
        .chain(architecture::ALLOWED)
        .copied()
        .map(allow);
    let groups = refused::CALLS.iter().chain(architecture::REFUSED);
    let refused = groups.flat_map(|(errno, calls)| calls.iter().map(|call| refuse(*call, *errno)));
    cases
        .into_iter()
        .flatten()
        .copied()
        .chain(allowed)
        .chain(refused)
}

/// The table as it applies to one sandbox.
#[derive(Debug)]
pub struct Table {
    needs: Traps,
    /// The rows that apply, sorted by call, each call's ending with one that has no condition.
    rows: Vec<Row>,
    ruled: ruled::Ruled,
}

impl Table {
    /// The table for a sandbox with these needs.
    pub fn new(needs: Traps) -> Table {
        let mut rows: Vec<Row> = Vec::with_capacity(Sysno::table_size());
        let mut listed = [false; Sysno::table_size()];
        let mut decided = listed;
        for row in self::rows() {
            let call = row.call.id() as usize;
            listed[call] = true;
            if !decided[call] && (row.needs.is_empty() || row.needs.intersects(needs)) {
                decided[call] = row.conditions.is_empty();
                rows.push(row);
            }
        }
        let undecided = (0..listed.len()).filter(|call| listed[*call] && !decided[*call]);
        rows.extend(undecided.filter_map(Sysno::new).map(allow));
        rows.sort_by_cached_key(|row| row.call.id());
        Table {
            needs,
            rows,
            ruled: Default::default(),
        }
    }

    /// The needs that the table was made for.
    pub fn needs(&self) -> Traps {
        self.needs
    }

    /// Compiles the sandbox's filter.
    pub fn filter(&self) -> Filter {
        let rules = self.rows.iter().map(|row| Rule {
            call: row.call,
            conditions: row.conditions,
            action: self.action(row.call, row.treatment),
        });
        let rules: Vec<_> = self.ruled_cases().chain(rules).collect();
        Filter::compile(&rules, Action::Refuse(Errno::NOSYS))
    }

    pub(crate) fn is_traced(&self) -> bool {
        self.needs.contains(Traps::TRACED)
    }

    /// What the filter does with a call that gets this treatment.
    fn action(&self, call: Sysno, treatment: Treatment) -> Action {
        match treatment {
            Treatment::Allow => Action::Allow,
            _ if self.is_traced() && INJECTED.contains(&call) => Action::Trace,
            Treatment::Refuse(errno) => Action::Refuse(errno),
            Treatment::Skip => Action::Skip,
            Treatment::Delegate(_) if self.is_traced() => Action::Trace,
            Treatment::Delegate(_) => Action::Notify,
        }
    }

    /// What to do with a call, if the filter traps it.
    pub(crate) fn trapped(&self, number: i32, args: &[u64; 6]) -> Option<Trapped> {
        let first = self.rows.partition_point(|row| row.call.id() < number);
        let mut cases = self.rows[first..]
            .iter()
            .take_while(|row| row.call.id() == number);
        let row = cases.find(|row| row.conditions.iter().all(|condition| condition.holds(args)));
        if let Some(case) = self.ruled_case(number, args) {
            let usual = row.map_or(Treatment::Refuse(Errno::NOSYS), |row| row.treatment);
            return case
                .action
                .is_none()
                .then(|| self.under_rule(case, usual, args));
        }
        let Row {
            call, treatment, ..
        } = *row?;
        matches!(self.action(call, treatment), Action::Notify | Action::Trace).then_some(Trapped {
            call,
            treatment,
            ruled: None,
        })
    }
}

/// A call that has reached the agent, and what the table says of it.
#[derive(Clone, Copy)]
pub(crate) struct Trapped {
    pub(crate) call: Sysno,
    treatment: Treatment,
    /// If a rule is about the call, whether its handler shows an operand to the hooks.
    ruled: Option<bool>,
}

impl Trapped {
    pub(crate) fn handle(self, call: &mut Call) -> Result<Reply> {
        let Some(has_operand) = self.ruled else {
            return self.treat(call);
        };
        call.is_ruled = true;
        if !has_operand {
            call.check(Operand::Registers)?;
            call.is_ruled = false;
        }
        match self.treat(call)? {
            // The kernel would read the operand again, after the rules have seen it.
            Reply::Continue if has_operand => Err(Errno::PERM),
            reply => Ok(reply),
        }
    }

    fn treat(self, call: &mut Call) -> Result<Reply> {
        match self.treatment {
            Treatment::Allow => Ok(Reply::Continue),
            Treatment::Refuse(errno) => Err(errno),
            Treatment::Skip => Ok(Reply::DONE),
            Treatment::Delegate(handler) => call.run(&handler),
        }
    }
}
