//! Finds the verdict on a call.

use ancho_sys::{NEWFSTATAT, Sysno};

use super::{Caller, Verdict, descriptors, execution, mappings, messages, named, opening, paths};
use super::{readiness, report, requests, sockets, verdict};
use crate::calls::{self, Kind};
use crate::sys::child;
use crate::{ECAPMODE, ENOTCAPABLE, Errno, filter};

/// Decides a call.
pub(super) fn decide(caller: &mut Caller<'_>) -> Verdict {
    let given = caller.args;
    ignore_unused_directories(caller);
    match by_kind(caller) {
        Ok(Verdict::Proceed) if caller.args != given => Verdict::Rewrite(caller.call, caller.args),
        Ok(verdict) => verdict,
        Err(errno) => Verdict::Return(verdict::encode(Err(report::refusal(caller, errno)))),
    }
}

/// Outside capability mode an absolute path needs no right on the directory beside it. The kernel
/// is not given that directory, for the path could still become a relative one.
fn ignore_unused_directories(caller: &mut Caller<'_>) {
    if caller.process.sandboxed || caller.is_limited(0) && opening::stays_beneath(caller) {
        return;
    }
    for index in calls::directories(caller.call) {
        if caller.is_limited(index)
            && caller
                .read(caller.args[index + 1], 1)
                .is_ok_and(|first| first == b"/")
        {
            caller.args[index] = libc::AT_FDCWD as u64;
        }
    }
}

fn by_kind(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let sandboxed = caller.process.sandboxed;
    if sandboxed && filter::mode::refuses(caller.call, &caller.args) {
        return Err(ECAPMODE);
    }

    if filter::is_evasion(caller.call, &caller.args) {
        return Err(ENOTCAPABLE);
    }
    match calls::kind(caller.call) {
        Kind::Uses(needs) | Kind::GlobalUsing(needs) => caller.allow(needs),
        Kind::UsesSome(_)
        | Kind::Polls
        | Kind::Handled(_)
        | Kind::Mediated(_)
        | Kind::GlobalHandled => handler(caller.call).ok_or(Errno::NOSYS)?(caller),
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
        dup | dup3 => descriptors::duplicate,
        fcntl => descriptors::fcntl,
        ioctl => descriptors::ioctl,
        lseek => descriptors::seek,
        preadv2 | pwritev2 => descriptors::transfer_at,
        sendfile | splice | copy_file_range => descriptors::copy,
        timerfd_settime => descriptors::set_timer,
        fallocate => descriptors::allocate,
        fgetxattr | fsetxattr | fremovexattr => descriptors::attribute,
        mmap => mappings::map,
        mprotect | pkey_mprotect => mappings::protect,
        ppoll | pselect6 => readiness::poll,
        restart_syscall => readiness::restart,
        socket => sockets::create,
        listen => sockets::listen,
        accept | accept4 => sockets::accept,
        getsockopt => sockets::option,
        sendto => sockets::send_to,
        sendmsg | sendmmsg => messages::send,
        recvmsg | recvmmsg => messages::receive,
        prctl => requests::answer,
        clone => execution::alone,
        seccomp => execution::add_filter,
        umask | setuid | setgid | setreuid | setregid | setresuid | setresgid | setfsuid | setfsgid
        | setgroups | capset => execution::change_identity,
        execve | execveat => execution::execute,
        openat | openat2 => opening::open,
        truncate => named::change,
        NEWFSTATAT | statx => paths::stat,
        faccessat | faccessat2 => paths::access,
        readlinkat => paths::read_link,
        fchmodat | fchmodat2 => paths::change_mode,
        fchownat => paths::change_owner,
        utimensat => paths::change_times,
        mkdirat | mknodat | unlinkat | symlinkat => paths::change_entry,
        renameat | renameat2 => paths::rename,
        linkat => paths::link,
        _ => match call.name() {
            // The older forms, which only x86-64 has.
            "dup2" => descriptors::duplicate,
            "poll" | "select" => readiness::poll,
            "fork" | "vfork" => execution::alone,
            "open" | "creat" => opening::open_by_name,
            "chmod" | "chown" | "lchown" | "utime" | "utimes" | "link" => named::change,
            "futimesat" => paths::change_times,
            _ => return None,
        },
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
                Kind::UsesSome(_)
                    | Kind::Polls
                    | Kind::Handled(_)
                    | Kind::Mediated(_)
                    | Kind::GlobalHandled
            );
            assert_eq!(handler(call).is_some(), handled, "{call}");
        }
    }
}
