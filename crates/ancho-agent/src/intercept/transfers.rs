//! What a signal can do to each call: which calls it can interrupt, and which it can cut short.

use ancho_sys::Sysno;
use ancho_sys::remote_memory::read_words;
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags};

/// The major number of `/dev/zero` and `/dev/urandom`.
const MEMORY_DEVICES: u32 = 1;

/// The call that goes on with a transfer of which `done` bytes are made, if only a signal would
/// have stopped it there. Of several buffers, it takes the first that is unfinished.
pub(super) fn rest_of_transfer(
    thread: i32,
    call: Sysno,
    mut args: [u64; 6],
    done: u64,
) -> Option<(Sysno, [u64; 6])> {
    let [fd, second, third, fourth, ..] = args;
    let rest_of = |start: u64, length: u64| {
        let left = length.checked_sub(done).filter(|left| *left > 0)?;
        Some((start.wrapping_add(done), left))
    };
    let waits_for_all = |flags: u64| {
        let unusual = libc::MSG_PEEK | libc::MSG_OOB | libc::MSG_ERRQUEUE;
        flags as i32 & (libc::MSG_WAITALL | unusual) == libc::MSG_WAITALL
            && is_stream_socket(thread, fd as i32)
    };
    let (next, (start, length), flags) = match call {
        Sysno::write => (call, rest_of(second, third)?, 0),
        Sysno::sendto => (call, rest_of(second, third)?, fourth),
        Sysno::recvfrom if waits_for_all(fourth) => (call, rest_of(second, third)?, fourth),
        Sysno::read if is_memory_device(thread, fd as i32) => (call, rest_of(second, third)?, 0),
        Sysno::writev => (
            Sysno::write,
            rest_of_vector(thread, second, third, done)?,
            0,
        ),
        Sysno::sendmsg if third as i32 & libc::MSG_OOB == 0 => {
            let [_, _, vector, count, _] = read_words(thread, second).ok()?;
            (
                Sysno::sendto,
                rest_of_vector(thread, vector, count, done)?,
                third,
            )
        }
        // With room for control messages it is left short, since the rest could bring descriptors.
        Sysno::recvmsg if waits_for_all(third) => {
            let [_, _, vector, count, 0] = read_words(thread, second).ok()? else {
                return None;
            };
            (
                Sysno::recvfrom,
                rest_of_vector(thread, vector, count, done)?,
                third,
            )
        }
        Sysno::getrandom => {
            (args[0], args[1]) = rest_of(args[0], second)?;
            return Some((call, args));
        }
        // The kernel has moved the offset. Into a pipe, the call stops as soon as that is full.
        Sysno::sendfile if !kind_of(&stat(thread, fd as i32)?).is_fifo() => {
            (_, args[3]) = rest_of(0, fourth)?;
            return Some((call, args));
        }
        _ => return None,
    };
    Some((next, [fd, start, length, flags, 0, 0]))
}

/// What is left of the first unfinished buffer in an array of `count` `iovec`s.
fn rest_of_vector(thread: i32, vector: u64, count: u64, mut done: u64) -> Option<(u64, u64)> {
    for index in 0..count.min(libc::UIO_MAXIOV as u64) {
        let address = vector.wrapping_add(index * size_of::<libc::iovec>() as u64);
        let [start, length] = read_words(thread, address).ok()?;
        if done < length {
            return Some((start.wrapping_add(done), length - done));
        }
        done -= length;
    }
    None
}

/// Whether the kernel can sleep in this call until a signal makes it return `ERESTARTSYS`.
pub(super) fn can_block(thread: i32, call: Sysno, args: [u64; 6]) -> bool {
    let lacks = |index: usize, flag: i32| args[index] as i32 & flag == 0;
    let on_stream = || is_blocking_stream(thread, args[0] as i32);
    match call.name() {
        "recvfrom" | "recvmmsg" | "sendto" | "sendmmsg" => {
            lacks(3, libc::MSG_DONTWAIT) && on_stream()
        }
        "recvmsg" | "sendmsg" => lacks(2, libc::MSG_DONTWAIT) && on_stream(),
        "read" | "readv" | "preadv2" | "write" | "writev" | "pwritev2" | "accept" | "accept4"
        | "connect" | "ioctl" | "sendfile" | "vmsplice" => on_stream(),
        "flock" => lacks(1, libc::LOCK_NB),
        "fcntl" => matches!(args[1] as i32, libc::F_SETLKW | libc::F_OFD_SETLKW),
        "wait4" => lacks(2, libc::WNOHANG),
        "waitid" => lacks(3, libc::WNOHANG),
        "open" | "openat" | "openat2" | "creat" | "splice" | "tee" | "futex" | "futex_wait"
        | "futex_waitv" => true,
        _ => false,
    }
}

fn is_blocking_stream(thread: i32, fd: i32) -> bool {
    let flags = || {
        let facts = std::fs::read_to_string(format!("/proc/{thread}/fdinfo/{fd}")).ok()?;
        i32::from_str_radix(facts.split_once("flags:\t")?.1.lines().next()?, 8).ok()
    };
    !stat(thread, fd).is_some_and(|stat| kind_of(&stat).is_file())
        && flags().is_none_or(|flags| flags & libc::O_NONBLOCK == 0)
}

/// On any other kind of socket, a short receive is a whole message.
fn is_stream_socket(thread: i32, fd: i32) -> bool {
    let (link, mut name) = (format!("/proc/{thread}/fd/{fd}"), [0; 32]);
    rustix::fs::getxattr(link, "system.sockprotoname", &mut name)
        .is_ok_and(|length| matches!(&name[..length], b"TCP\0" | b"TCPv6\0" | b"UNIX-STREAM\0"))
}

fn is_memory_device(thread: i32, fd: i32) -> bool {
    // `/dev/kmsg`, which gives one record at a time, has a higher minor number.
    stat(thread, fd).is_some_and(|stat| {
        kind_of(&stat).is_char_device()
            && stat.stx_rdev_major == MEMORY_DEVICES
            && stat.stx_rdev_minor < 10
    })
}

/// The status of one of the thread's descriptors. The tracer must not wait for a file server.
fn stat(thread: i32, fd: i32) -> Option<Statx> {
    let link = format!("/proc/{thread}/fd/{fd}");
    rustix::fs::statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE).ok()
}

fn kind_of(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}
