//! Finds the verdict on a call.

use ancho_sys::Sysno;

use super::borrowing::{self, MUST_BORROW};
use super::{Caller, Verdict, descriptors, execution, mappings, messages, named, opening, paths};
use super::{readiness, report, requests, sockets, verdict};
use crate::calls::{self, Kind};
use crate::sys::child;
use crate::{ECAPMODE, ENOTCAPABLE, Errno, filter};

/// Decides a call. An `early` one has yet to pass the filters, and only its guard is stood in for.
pub(super) fn decide(caller: &mut Caller<'_>, early: bool) -> Verdict {
    let decision = match filter::guarded_right(caller.call) {
        Some(right) if early => caller.allow(&[(0, right)]),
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
        if errno == ECAPMODE || errno == ENOTCAPABLE {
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

    match calls::kind(caller.call) {
        Kind::Guarded(right) => caller.allow(&[(0, right)]),
        Kind::Uses(needs) | Kind::GlobalUsing(needs) => caller.allow(needs),
        Kind::Handled(_) | Kind::Mediated(_) | Kind::GlobalHandled => {
            handler(caller.call).ok_or(Errno::NOSYS)?(caller)
        }
        Kind::Personal | Kind::Free if sandboxed && !names_itself(caller) => Err(ECAPMODE),
        Kind::Personal | Kind::Free | Kind::Global => Ok(Verdict::Proceed),
        Kind::Absent => Err(Errno::NOSYS),
    }
}

/// Decides one call. An error is the call's result.
type Handler = fn(&mut Caller<'_>) -> Result<Verdict, Errno>;

#[rustfmt::skip]
fn handler(call: Sysno) -> Option<Handler> {
    use Sysno::*;
    Some(match call {
        close => descriptors::close,
        close_range => descriptors::close_range,
        dup | dup2 | dup3 => descriptors::duplicate,
        fcntl => descriptors::fcntl,
        ioctl => descriptors::ioctl,
        lseek => descriptors::seek,
        preadv2 | pwritev2 => descriptors::transfer_at,
        sendfile | splice | copy_file_range => descriptors::copy,
        fallocate => descriptors::allocate,
        fgetxattr | fsetxattr | fremovexattr => descriptors::attribute,
        mmap => mappings::map,
        mprotect | pkey_mprotect => mappings::protect,
        poll | ppoll | select | pselect6 => readiness::poll,
        restart_syscall => readiness::restart,
        socket => sockets::create,
        listen => sockets::listen,
        accept | accept4 => sockets::accept,
        getsockopt => sockets::option,
        sendto => sockets::send_to,
        sendmsg | sendmmsg => messages::send,
        recvmsg | recvmmsg => messages::receive,
        prctl => requests::answer,
        clone | fork | vfork | seccomp => execution::alone,
        umask | setuid | setgid | setreuid | setregid | setresuid | setresgid | setfsuid | setfsgid
        | setgroups | capset => execution::change_identity,
        execve | execveat => execution::execute,
        openat | openat2 => opening::open,
        open | creat => opening::open_by_name,
        truncate | chmod | chown | lchown | utime | utimes | link => named::change,
        newfstatat | statx => paths::stat,
        faccessat | faccessat2 => paths::access,
        readlinkat => paths::read_link,
        fchmodat | fchmodat2 => paths::change_mode,
        fchownat => paths::change_owner,
        utimensat | futimesat => paths::change_times,
        mkdirat | mknodat | unlinkat | symlinkat => paths::change_entry,
        renameat | renameat2 => paths::rename,
        linkat => paths::link,
        _ => return None,
    })
}

/// Whether every process that the call names is the caller's own.
fn names_itself(caller: &Caller<'_>) -> bool {
    use Sysno::*;
    let own = |id: i32| id == 0 || id > 0 && child::has_thread(caller.pid, id);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_handled_calls_have_a_handler() {
        for call in calls::known() {
            let kind = calls::kind(call);
            let handled = matches!(
                kind,
                Kind::Handled(_) | Kind::Mediated(_) | Kind::GlobalHandled
            );
            assert_eq!(handler(call).is_some(), handled, "{call}");
        }
    }
}
