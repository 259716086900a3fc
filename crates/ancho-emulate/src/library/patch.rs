//! Making a process's `syscall` instructions try the library first.
//!
//! One instruction before each becomes a jump to a trampoline. That does what the code did up to
//! the `syscall`, calls the library, and jumps back to the `syscall` or to just after it.

use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::kernel::{PAGE, call, number};
use super::layout::{MOST_SITES, Note, SLOTS, STATE, state};
use super::site::{self, Code, JUMP, REACH};

const READ_WRITE: usize = 3;
const READ_EXECUTE: usize = 5;
const EVERYTHING: usize = 7;
/// The room for one trampoline.
const TRAMPOLINE: usize = PAGE / MOST_SITES;
const CACHE_LINE: usize = 64;
const JMP: u8 = 0xe9;
const CALL: u8 = 0xe8;

/// The addresses at which trampolines call the library.
#[derive(Clone, Copy)]
pub struct Entries {
    pub plain: u32,
    pub cancellable: u32,
}

/// An instruction to replace.
#[derive(Clone, Copy)]
enum Patch {
    /// It is at `start`, and the `syscall` at `site`.
    BeforeSyscall { start: usize, site: usize },
    /// It is at `start`, and calls `function`, which makes a call that can be cancelled.
    Call { start: usize, function: usize },
}

impl Patch {
    fn of(note: &Note, [site, number]: [u64; 2]) -> Option<Patch> {
        const LONGEST_FUNCTION: usize = 64;
        let site = site as usize;
        // SAFETY: the loader has seen that this is code.
        let code = unsafe { (site.checked_sub(REACH)? as *const Code).read() };
        let patch = if let Some(distance) = site::distance(&code, number as u32) {
            let start = site - distance;
            Patch::BeforeSyscall { start, site }
        } else if site::is_cancellable(&code) && site as u64 == note.resume[0] {
            // SAFETY: the thread is in that function, which has only its return address on the stack.
            let (after, [opcode, offset @ ..]) = unsafe {
                let after = (note.resume[1] as *const usize).read();
                (after, ((after - JUMP) as *const [u8; JUMP]).read())
            };
            let function = after.wrapping_add_signed(i32::from_le_bytes(offset) as isize);
            if opcode != CALL
                || site.wrapping_sub(function) > LONGEST_FUNCTION
                || after.abs_diff(site) > 1 << 20
            {
                return None;
            }
            let start = after - JUMP;
            Patch::Call { start, function }
        } else {
            return None;
        };
        // Not even the first two bytes could be written at once at the end of a cache line.
        (patch.start() % CACHE_LINE != CACHE_LINE - 1).then_some(patch)
    }

    fn start(self) -> usize {
        let (Patch::BeforeSyscall { start, .. } | Patch::Call { start, .. }) = self;
        start
    }

    /// What takes the instruction's place.
    fn replacement(self, trampoline: usize) -> [u8; JUMP] {
        let opcode = if let Patch::Call { .. } = self {
            CALL
        } else {
            JMP
        };
        branch(opcode, self.start(), trampoline)
    }

    fn write_trampoline(self, mut at: usize, entries: Entries) {
        let mut emit = |bytes: &[u8]| {
            for byte in bytes {
                // SAFETY: all that is emitted fits in `TRAMPOLINE` bytes of a page that is writable.
                unsafe { (at as *mut u8).write_volatile(*byte) };
                at += 1;
            }
            at
        };
        match self {
            Patch::BeforeSyscall { start, site } => {
                // SAFETY: this is the code that the patch was found in.
                emit(unsafe { core::slice::from_raw_parts(start as *const u8, site - start) });
                emit(b"\x48\x8d\x64\x24\x80"); // lea -128(%rsp), %rsp: past the red zone
                emit(b"\xb9"); // mov $entry, %ecx, which `syscall` does not preserve either
                emit(&entries.plain.to_le_bytes());
                emit(b"\xff\xd1"); // call *%rcx
                emit(b"\x48\x8d\xa4\x24\x80\0\0\0"); // lea 128(%rsp), %rsp
                let served = emit(b"\xe3\x05"); // jrcxz over the next jump
                let declined = emit(&branch(JMP, served, site + 2));
                emit(&branch(JMP, declined, site));
            }
            Patch::Call { function, .. } => {
                emit(b"\xb8"); // mov $entry, %eax
                emit(&entries.cancellable.to_le_bytes());
                emit(b"\xff\xd0"); // call *%rax
                let declined = emit(b"\x74\x01\xc3"); // jz over a ret
                emit(&branch(JMP, declined, function));
            }
        }
    }
}

/// Patches the sites of `note`. A site that cannot be patched stays as it is.
pub fn attach(note: &Note, entries: Entries) {
    // SAFETY: the agent has reserved this page for the library.
    if unsafe { call(number::MPROTECT, [STATE, PAGE, READ_WRITE]) } != 0 {
        return;
    }
    // A handler must not run into a jump that is half written.
    let own_mask = swap_signal_mask(u64::MAX);
    if !state().is_patching.swap(true, Acquire) {
        if state().patience.swap(note.patience as u32, Relaxed) == 0 {
            state().first_descriptor.store(first_descriptor(), Relaxed);
        }
        patch_all(note, entries);
        state().is_patching.store(false, Release);
    }
    swap_signal_mask(own_mask);
}

fn swap_signal_mask(mask: u64) -> u64 {
    const SIG_SETMASK: usize = 2;
    let mut before = 0_u64;
    let args = [
        SIG_SETMASK,
        (&raw const mask) as usize,
        (&raw mut before) as usize,
        8,
    ];
    // SAFETY: the kernel reads one signal set, and writes the other.
    unsafe { call(number::RT_SIGPROCMASK, args) };
    before
}

/// The library's descriptors stay out of the way: above those of `select`, if the limit allows.
fn first_descriptor() -> u32 {
    const RLIMIT_NOFILE: usize = 7;
    let mut limits = [0_usize; 2];
    // SAFETY: the kernel writes two words.
    unsafe {
        call(
            number::GETRLIMIT,
            [RLIMIT_NOFILE, (&raw mut limits) as usize],
        )
    };
    match limits[0] {
        ..512 => 0,
        limit => (limit - SLOTS).min(1024) as u32,
    }
}

fn patch_all(note: &Note, entries: Entries) -> Option<()> {
    let patches = note.sites.map(|site| Patch::of(note, site));
    // Another thread may have patched them all.
    let page = map_near(patches.iter().flatten().next()?.start())?;
    let trampolines = (page..).step_by(TRAMPOLINE);
    for (patch, trampoline) in patches.iter().flatten().zip(trampolines.clone()) {
        patch.write_trampoline(trampoline, entries);
    }
    // SAFETY: the page is the library's.
    if unsafe { call(number::MPROTECT, [page, PAGE, READ_EXECUTE]) } != 0 {
        return None;
    }
    // The sites are sorted, so each page of code is made writable once.
    let mut writable = (0, 0);
    for (patch, trampoline) in patches.iter().flatten().zip(trampolines) {
        let start = patch.start();
        let pages = (start & !(PAGE - 1), (start + JUMP).next_multiple_of(PAGE));
        if pages != writable {
            protect(writable, READ_EXECUTE);
            writable = pages;
            protect(writable, EVERYTHING).then_some(())?;
        }
        // SAFETY: the code is writable, and the trampoline does what the instruction did.
        unsafe { replace(start, patch.replacement(trampoline)) };
    }
    protect(writable, READ_EXECUTE).then_some(())
}

fn protect((start, end): (usize, usize), access: usize) -> bool {
    // SAFETY: the loader has seen that this is code, which stays readable and executable.
    start == end || unsafe { call(number::MPROTECT, [start, end - start, access]) } == 0
}

/// A new page that a jump from around `site` can reach.
fn map_near(site: usize) -> Option<usize> {
    const PRIVATE_ANONYMOUS: usize = 0x22;
    const STEP: usize = 1 << 28;
    // The kernel takes a hint if that address is free. Without one it maps next to the libraries.
    let hints = [
        0,
        site.wrapping_sub(STEP),
        site.wrapping_sub(4 * STEP),
        site + 4 * STEP,
    ];
    hints.into_iter().find_map(|hint| {
        let args = [
            hint & !(PAGE - 1),
            PAGE,
            READ_WRITE,
            PRIVATE_ANONYMOUS,
            usize::MAX,
            0,
        ];
        // SAFETY: the call replaces no mapping.
        let page = usize::try_from(unsafe { call(number::MMAP, args) }).ok()?;
        if page.abs_diff(site) <= 5 * STEP {
            return Some(page);
        }
        // SAFETY: the page is the library's.
        unsafe { call(number::MUNMAP, [page, PAGE]) };
        None
    })
}

/// `jmp` or `call` from the address `from` to `to`.
fn branch(opcode: u8, from: usize, to: usize) -> [u8; JUMP] {
    let [a, b, c, d] = (to.wrapping_sub(from + JUMP) as u32).to_le_bytes();
    [opcode, a, b, c, d]
}

/// Replaces the five bytes at `start`, while other threads may be running them. A store
/// within one cache line is seen whole or not at all.
///
/// # Safety
///
/// The bytes must be one instruction, in writable code that no other thread is patching.
unsafe fn replace(start: usize, bytes: [u8; JUMP]) {
    let line_end = (start + 1).next_multiple_of(CACHE_LINE);
    // SAFETY: the caller vouches for the code, and each store stays in the pages of its bytes.
    unsafe {
        if start + JUMP > line_end {
            // A jump to itself holds any thread that comes while the rest is written.
            store(start, line_end, &[0xeb, 0xfe]);
            for (index, byte) in bytes.iter().enumerate().skip(2) {
                ((start + index) as *mut u8).write_volatile(*byte);
            }
            store(start, line_end, &[bytes[0], bytes[1]]);
        } else {
            store(start, line_end, &bytes);
        }
    }
}

/// Writes `bytes` at `start` with one store of a word that ends no later than `line_end`.
///
/// # Safety
///
/// As for [`replace`].
unsafe fn store(start: usize, line_end: usize, bytes: &[u8]) {
    let address = start.min(line_end - 8);
    // SAFETY: the word is in the cache line of `start`.
    unsafe {
        let mut word = (address as *const [u8; 8]).read_volatile();
        for (old, new) in word.iter_mut().skip(start - address).zip(bytes) {
            *old = *new;
        }
        asm!("mov [{}], {}", in(reg) address, in(reg) u64::from_le_bytes(word), options(nostack));
    }
}
