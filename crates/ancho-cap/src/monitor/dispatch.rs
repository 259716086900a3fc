//! Finds the verdict on a call.

use ancho_sys::Sysno;
use ancho_sys::cap::tracer::Tracee;

use super::borrowing::{self, MUST_BORROW};
use super::{Caller, Verdict, report, verdict};
use crate::calls::{self, Kind};
use crate::{ECAPMODE, ENOTCAPABLE, Errno, Rights, filter};

/// Decides a call. An `early` one has yet to pass the filters, and only its guard is stood in for.
pub(super) fn decide(caller: &mut Caller<'_>, early: bool) -> Verdict {
    let decision = match filter::guarded_right(caller.call) {
        Some(right) if early => uses(caller, &[(0, right)]),
        _ => by_kind(caller),
    };
    let decision = match decision {
        Err(MUST_BORROW) => borrowing::ask(caller, caller.wanted.get()),
        decision => {
            if !early {
                caller.notes.borrowed.clear();
            }
            decision
        }
    };
    decision.unwrap_or_else(|errno| {
        if caller.host.reporting && (errno == ECAPMODE || errno == ENOTCAPABLE) {
            report::refusal(caller, errno);
        }
        Verdict::Return(verdict::encode(Err(errno)))
    })
}

fn by_kind(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let sandboxed = caller.process.sandboxed;
    if sandboxed && filter::mode::refuses(caller.call, &caller.args) {
        return Err(ECAPMODE);
    }
    filter::evasion(caller.call, &caller.args).map_or(Ok(()), Err)?;
    match calls::kind(caller.call) {
        Kind::Guarded(right) => uses(caller, &[(0, right)]),
        Kind::Uses(needs) | Kind::GlobalUsing(needs) => uses(caller, needs),
        Kind::Handled(handler) | Kind::Mediated(handler) | Kind::GlobalHandled(handler) => {
            handler(caller)
        }
        Kind::Personal | Kind::Free if sandboxed && !names_itself(caller) => Err(ECAPMODE),
        Kind::Personal | Kind::Free | Kind::Global => Ok(Verdict::Proceed),
        Kind::Absent => Err(Errno::NOSYS),
    }
}

pub(super) fn uses(caller: &Caller<'_>, needs: &[(usize, Rights)]) -> Result<Verdict, Errno> {
    needs
        .iter()
        .try_for_each(|(index, rights)| caller.require(*index, *rights))?;
    Ok(Verdict::Proceed)
}

/// Whether every process that the call names is the caller's own.
fn names_itself(caller: &Caller<'_>) -> bool {
    use Sysno::*;
    let own = |id: i32| id == 0 || id > 0 && Tracee::numbered(id).belongs_to(caller.pid);
    let first = caller.int(0);
    match caller.call {
        kill | rt_sigqueueinfo | tgkill | rt_tgsigqueueinfo => first == caller.pid,
        getpriority | setpriority => first == libc::PRIO_PROCESS as i32 && own(caller.int(1)),
        ioprio_get | ioprio_set => first == 1 && own(caller.int(1)),
        clock_gettime | clock_getres | clock_nanosleep | timer_create => {
            // The low bits are 3 for the clock of a descriptor.
            first >= 0 || first & 7 != 3 && own(!(first >> 3))
        }
        call => !matches!(calls::kind(call), Kind::Personal) || own(first),
    }
}
