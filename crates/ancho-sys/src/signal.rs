//! Signal masks, and taking signals as data.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use rustix::process::Signal;

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

/// A set of signals as the kernel keeps it: bit `n - 1` is signal `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SignalSet(pub u64);

impl SignalSet {
    /// Every signal.
    pub const ALL: SignalSet = SignalSet(u64::MAX);

    /// The set of `signals`.
    pub fn of(signals: &[Signal]) -> SignalSet {
        let bits = signals.iter().map(|signal| 1 << (signal.as_raw() - 1));
        SignalSet(bits.fold(0, |set, bit| set | bit))
    }

    /// Whether `signal` is in the set.
    pub fn contains(self, signal: Signal) -> bool {
        self.0 & SignalSet::of(&[signal]).0 != 0
    }

    /// Blocks these signals too in the calling thread, and returns the mask from before.
    pub fn block(self) -> SignalSet {
        self.apply(libc::SIG_BLOCK)
    }

    /// Makes this the calling thread's mask, and returns the one from before.
    pub fn set_mask(self) -> SignalSet {
        self.apply(libc::SIG_SETMASK)
    }

    fn apply(self, how: i32) -> SignalSet {
        // A `sigset_t` begins with the kernel's set.
        let mut set = [0u64; size_of::<libc::sigset_t>() / 8];
        let mut before = set;
        set[0] = self.0;
        // Unlike the system call, this never blocks the C library's own signals. `setuid` waits
        // until every thread has taken one of those.
        // SAFETY: both arrays have the size and alignment of a `sigset_t`.
        unsafe { libc::pthread_sigmask(how, set.as_ptr().cast(), before.as_mut_ptr().cast()) };
        SignalSet(before[0])
    }
}

/// A signal that was taken from a [`SignalQueue`].
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// Which.
    pub signal: Signal,
    /// Whether the kernel raised it, as a terminal does, rather than a process.
    pub from_kernel: bool,
    /// The process that sent it, or zero.
    pub sender: u32,
}

/// A descriptor that is readable while one of a set of blocked signals is pending.
#[derive(Debug)]
pub struct SignalQueue(OwnedFd);

impl SignalQueue {
    /// Opens a queue of `signals`, which the caller must have blocked. Does not allocate.
    pub fn open(signals: SignalSet) -> Result<SignalQueue, Errno> {
        let flags = (libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) as usize;
        let args = [usize::MAX, input(&signals.0), size_of::<u64>(), flags];
        // SAFETY: the set has the size given, and the result is a new descriptor.
        unsafe { raw::descriptor(Sysno::signalfd4, args) }.map(SignalQueue)
    }

    /// Takes a pending signal, if there is one.
    pub fn take(&self) -> Option<Received> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        let field = |index: usize| i32::from_ne_bytes(info.as_chunks().0[index]);
        Some(Received {
            signal: Signal::from_named_raw(field(0))?,
            from_kernel: field(2) == libc::SI_KERNEL,
            sender: field(3) as u32,
        })
    }

    /// Takes the pending signals, but no more than there are kinds, so a flood cannot hold it up.
    pub fn take_all(&self) -> Vec<Received> {
        std::iter::from_fn(|| self.take()).take(64).collect()
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The signal with this number, real-time ones included, to send to another process.
pub fn numbered(number: i32) -> Option<Signal> {
    if !(1..=64).contains(&number) {
        return None;
    }
    // SAFETY: the number is a valid signal. The C library's reserved ones matter only when they
    // are sent to, or blocked in, this process.
    Some(unsafe { Signal::from_raw_unchecked(number) })
}

/// Sends `signal` to one thread of a process.
pub fn send_to_thread(process: i32, thread: i32, signal: Signal) -> Result<(), Errno> {
    let args = [process, thread, signal.as_raw()].map(|number| number as usize);
    // SAFETY: the call passes no memory.
    unsafe { raw::syscall(Sysno::tgkill, args) }.map(drop)
}

/// Gives `signal` its default action, or has it ignored. Returns whether it was ignored before.
pub fn set_ignored(signal: Signal, ignored: bool) -> Result<bool, Errno> {
    let handler = if ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    swap_action(signal, Some(&[handler, 0, 0, 0]))
}

/// Whether `signal` is ignored.
fn is_ignored(signal: Signal) -> bool {
    swap_action(signal, None) == Ok(true)
}

/// `rt_sigaction`, whose structure begins with the handler. Returns whether that was `SIG_IGN`.
fn swap_action(signal: Signal, action: Option<&[usize; 4]>) -> Result<bool, Errno> {
    let (signal, mut before) = (signal.as_raw() as usize, [0; 4]);
    let args = [
        signal,
        action.map_or(0, input),
        output(&mut before),
        size_of::<u64>(),
    ];
    // SAFETY: both arrays are as large as the structure, and no caller installs a handler.
    unsafe { raw::syscall(Sysno::rt_sigaction, args) }?;
    Ok(before[0] == libc::SIG_IGN)
}

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the loader calls each entry of this section once, before Rust's runtime starts, and the
// function makes one raw call.
#[unsafe(link_section = ".init_array")]
#[used]
static NOTE_PIPE_AT_START: extern "C" fn() = note_pipe;

extern "C" fn note_pipe() {
    PIPE_WAS_IGNORED.store(is_ignored(Signal::PIPE), Relaxed);
}

/// The signals that a program started from here should ignore: those that this process does, but
/// `SIGPIPE` only if it did before Rust's runtime had it ignored.
pub fn ignored_for_children() -> SignalSet {
    let is_inherited = |signal: &Signal| match *signal {
        Signal::PIPE => PIPE_WAS_IGNORED.load(Relaxed),
        signal => is_ignored(signal),
    };
    let ignored: Vec<_> = (1..=64).filter_map(numbered).filter(is_inherited).collect();
    SignalSet::of(&ignored)
}

/// Has the signals of `ignored` ignored, and gives every other its default action. Does not
/// allocate.
pub fn reset_dispositions(ignored: SignalSet) -> Result<(), Errno> {
    for signal in (1..=64).filter_map(numbered) {
        if signal != Signal::KILL && signal != Signal::STOP {
            set_ignored(signal, ignored.contains(signal))?;
        }
    }
    Ok(())
}

/// Stops this process as `signal` would, until it is continued or `at_most` has passed.
pub fn stop_self(signal: Signal, at_most: Option<Duration>) -> Result<(), Errno> {
    let timer = at_most.map(continue_after).transpose()?;
    let mask = SignalSet::default().block();
    SignalSet(mask.0 & !SignalSet::of(&[signal]).0).set_mask();
    let thread = rustix::thread::gettid().as_raw_pid();
    let stopped = send_to_thread(std::process::id() as i32, thread, signal);
    mask.set_mask();
    if let Some(timer) = timer {
        // SAFETY: the timer is the one made above.
        unsafe { raw::syscall(Sysno::timer_delete, [timer as usize]) }?;
    }
    stopped
}

/// Has `SIGCONT` sent to this process after `delay`, and returns the timer.
pub fn continue_after(delay: Duration) -> Result<i32, Errno> {
    // SAFETY: the structure holds only integers and a pointer that may be null.
    let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
    event.sigev_notify = libc::SIGEV_SIGNAL;
    event.sigev_signo = libc::SIGCONT;
    // It repeats, in case the first comes before the stop.
    let first = [delay.as_secs(), u64::from(delay.subsec_nanos().max(1))];
    let times = [[1, 0], first];
    let mut timer = 0i32;
    let args = [
        libc::CLOCK_MONOTONIC as usize,
        input(&event),
        output(&mut timer),
    ];
    // SAFETY: the calls read one `sigevent` and one `itimerspec`, and write one `int`.
    unsafe {
        raw::syscall(Sysno::timer_create, args)?;
        raw::syscall(Sysno::timer_settime, [timer as usize, 0, input(&times)])?;
    }
    Ok(timer)
}
