//! The sealed pages, whose address the filter takes as proof of what is in them.
//!
//! In every address space that can use the fast path, that address holds either the sealed file or
//! a mapping that cannot be read. The tracer puts the second there before a new image's first call,
//! and a thread that is to leave the tracer first gets a filter that closes the fast path.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex};

use ancho_plan::FastPath;
use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::seccomp::{Action, Filter, Rule};
use ancho_sys::{Errno, Sysno};
use rustix::fs::{self, MemfdFlags, Mode, OFlags, ResolveFlags, SealFlags};

use super::Held;
use super::restart::decode;
use super::tracer::Thread;
use crate::syscalls::fast_path::{EMPTY, END, HOW_STRIDE, HOWS, LIBRARY, OPENED};
use crate::{Result, lock};

/// The `struct sock_fprog` of the filter that closes the fast path.
const CLOSING: u64 = EMPTY + 16;
/// A lookup with these stays beneath its directory, and on the same mount.
const BENEATH: ResolveFlags =
    (ResolveFlags::BENEATH.union(ResolveFlags::NO_XDEV)).union(ResolveFlags::NO_MAGICLINKS);

/// What the untrusted library would have in the pages. Nothing rests on its being right.
pub trait Contents: std::fmt::Debug + Send + Sync {
    /// The flags and mode of each `struct open_how`. One that the plan does not allow is left out.
    fn opens(&self) -> Vec<(u32, u32)>;
    /// The library, for a sandbox that has this thread.
    fn library(&self, thread: i32) -> Vec<u8>;
    /// Learns that a process is killed, because it could not be given the pages.
    fn note_killed(&self);
}

/// The pages of one sandbox.
#[derive(Debug)]
pub(crate) struct Pages {
    allowed: FastPath,
    contents: Arc<dyn Contents>,
    /// Made when it is first mapped. The lock keeps two threads of a process from mapping at once.
    file: Mutex<Option<File>>,
}

impl Pages {
    pub(crate) fn new(allowed: FastPath, contents: Arc<dyn Contents>) -> Pages {
        let file = Mutex::default();
        Pages {
            allowed,
            contents,
            file,
        }
    }

    fn allows(&self, flags: OFlags) -> bool {
        let harmless = OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        let making = OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC | OFlags::APPEND;
        let flags = flags - harmless;
        flags - OFlags::DIRECTORY == OFlags::PATH
            || self.allowed.reads && flags - OFlags::DIRECTORY == OFlags::RDONLY
            || self.allowed.writes && flags - making == OFlags::WRONLY
            || self.allowed.writes && self.allowed.reads && flags - making == OFlags::RDWR
    }

    fn make_file(&self, thread: i32) -> std::io::Result<File> {
        // The kernel refuses an `open_how` that has every bit set.
        let mut hows = vec![[u64::MAX; 4]; ((EMPTY - HOWS) / HOW_STRIDE) as usize];
        for (how, (flags, mode)) in hows.iter_mut().zip(self.contents.opens()) {
            if self.allows(OFlags::from_bits_retain(flags)) {
                *how = [flags.into(), mode.into(), BENEATH.bits(), 0];
            }
        }
        let rules = OPENED.iter().flat_map(|row| {
            row.calls.iter().map(|&call| Rule {
                call,
                conditions: row.conditions,
                action: Action::Refuse(Errno::FAULT),
            })
        });
        let closing = Filter::compile(&Vec::from_iter(rules), Action::Allow);
        let mut words = hows.concat();
        words.extend([0, 0, closing.instructions().len() as u64, CLOSING + 16]);
        words.extend(closing.instructions().iter().map(|it| {
            u64::from(it.code)
                | u64::from(it.jt) << 16
                | u64::from(it.jf) << 24
                | u64::from(it.k) << 32
        }));

        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(fs::memfd_create(c"ancho", flags)?);
        file.write_all_at(
            &Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes)),
            0,
        )?;
        file.write_all_at(&self.contents.library(thread), LIBRARY - HOWS)?;
        file.set_len(END - HOWS)?;
        let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        fs::fcntl_add_seals(&file, seals)?;
        // Before Linux 6.7 a sealed file can be shared only if it is not open for writing.
        File::open(format!("/proc/thread-self/fd/{}", file.as_raw_fd()))
    }
}

/// The permissions with which the process of `thread` has all of `file` where the pages belong.
fn mapped_as(thread: i32, file: &File) -> Option<String> {
    let (mut start, maps) = ([0; 1024], File::open(format!("/proc/{thread}/maps")));
    let length = maps.ok()?.read(&mut start).ok()?;
    let (own, text) = (
        file.metadata().ok()?,
        String::from_utf8_lossy(&start[..length]),
    );
    let range = format!("{HOWS:08x}-{END:08x} ");
    let line = text
        .split('\n')
        .find_map(|line| line.strip_prefix(&range))?;
    let (major, minor) = (fs::major(own.dev()), fs::minor(own.dev()));
    let name = format!(" 00000000 {major:02x}:{minor:02x} {} ", own.ino());
    (line.get(4..)?.starts_with(&name)).then(|| line[..4].to_owned())
}

impl Held {
    /// Puts the sealed file in place of the reservation. Another thread can swap the descriptor,
    /// so the mapping is made readable only once the kernel has said which file it is of.
    pub(crate) fn map_pages(&mut self) -> Result<()> {
        let interceptor = Arc::clone(&self.interceptor);
        let pages = interceptor.pages.as_ref().ok_or(Errno::NOSYS)?;
        let mut made = lock(&pages.file);
        let file = match &mut *made {
            Some(file) => file,
            none => none.insert(pages.make_file(self.thread).or(Err(Errno::NOMEM))?),
        };
        if mapped_as(self.thread, file).as_deref() == Some("r-xs") {
            return Ok(());
        }
        let number = self.give(rustix::io::fcntl_dupfd_cloexec(&*file, 0)?, true)?;
        let kind = (libc::MAP_SHARED | libc::MAP_FIXED) as u64;
        let _ = self.call(Sysno::mmap, [HOWS, END - HOWS, 0, kind, number, 0]);
        self.close(number);
        if mapped_as(self.thread, file).as_deref() != Some("---s") {
            return Err(Errno::PERM);
        }
        let access = (libc::PROT_READ | libc::PROT_EXEC) as u64;
        self.call(Sysno::mprotect, [HOWS, END - HOWS, access])
            .map(drop)
    }

    /// Closes the fast path for this thread and all that it starts.
    pub(crate) fn close_fast_path(&mut self) -> Result<()> {
        let proof = Closed::of(self.thread)?;
        self.map_pages()?;
        // A filter of the thread's own could fake the result, but then the listener hears nothing.
        let (interceptor, mut was_heard) = (Arc::clone(&self.interceptor), false);
        let args = [libc::SECCOMP_SET_MODE_FILTER.into(), 0, CLOSING];
        self.inject(Sysno::seccomp, args, &mut |id| {
            was_heard = interceptor.listener.resume(id).is_ok();
        })?;
        let mut threads = interceptor.tracer.threads();
        let thread = threads.get_mut(&self.thread).filter(|_| was_heard);
        thread.ok_or(Errno::PERM)?.closed = Some(proof);
        Ok(())
    }

    /// Does that for a debugger that waits, wherever the thread has stopped. It is killed otherwise.
    pub(super) fn close_and_release(mut self, call_site: u64) {
        let own = self.registers;
        (self.registers, self.is_at_entry) = (own.jumping(call_site, own.stack_end()), false);
        if self.close_fast_path().is_err() {
            self.interceptor
                .pages
                .iter()
                .for_each(|it| it.contents.note_killed());
            return self.kill();
        }
        self.registers = own;
        let _ = self.release(Some(decode(own.result())));
    }
}

/// The directory in `/proc` of a thread whose fast path is closed. It is empty once that thread has
/// ended, so this says nothing of a later one with the same number.
pub(super) struct Closed(OwnedFd);

impl Closed {
    pub(super) fn of(thread: i32) -> Result<Closed> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        fs::open(format!("/proc/{thread}"), flags, Mode::empty()).map(Closed)
    }
}

/// How far the tracer is with putting an unreadable mapping in a new image.
#[derive(Default)]
pub(super) enum Reservation {
    #[default]
    Made,
    /// The image has made no call yet.
    Due,
    /// The thread is in `mmap`, and will then make its first call, whose registers these are.
    Running(Box<Registers>),
}

impl Thread {
    pub(super) fn is_closed(&self) -> bool {
        let is_alive = |it: &Closed| fs::statat(&it.0, c"stat", fs::AtFlags::empty()).is_ok();
        self.closed.as_ref().is_some_and(is_alive)
    }

    /// Whether the thread must stop at each entry to and exit from a call.
    pub(super) fn is_reserving(&self) -> bool {
        !matches!(self.reservation, Reservation::Made)
    }

    /// Goes on with the reservation at `stop`. A new image has one thread, which can get at no
    /// memory unseen. If it has taken the address, or its filter refuses the call, it is killed.
    pub(super) fn reserve(&mut self, pages: &Pages, tracee: Tracee, stop: Stop) -> Result<()> {
        match &self.reservation {
            _ if stop == Stop::Exec => self.reservation = Reservation::Due,
            // A new thread first stops just after the `clone` that made it.
            Reservation::Made if self.call_site == 0 => {
                self.call_site = tracee.registers()?.instruction();
            }
            Reservation::Due if stop == Stop::Syscall && tracee.is_entering_call()? => {
                let own = tracee.registers()?;
                if own.known_call().is_some() {
                    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
                    let args = [HOWS, END + 4096 - HOWS, 0, kind as u64, u64::MAX, 0];
                    tracee.set_registers(&own.calling(Sysno::mmap, args))?;
                    self.call_site = own.instruction();
                    self.reservation = Reservation::Running(Box::new(own));
                }
            }
            Reservation::Running(own) if stop == Stop::Syscall => {
                // No filter can fake this result.
                match own.known_call() {
                    Some(call) if tracee.registers()?.result() == HOWS as i64 => {
                        tracee.set_registers(&own.repeating_as(call, own.args()))?;
                        self.reservation = Reservation::Made;
                    }
                    _ => {
                        pages.contents.note_killed();
                        tracee.kill();
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
