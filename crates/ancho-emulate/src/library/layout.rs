//! What the library and its loader agree on.

use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

/// Each `struct open_how`, as four words.
pub const HOWS: usize = 0x1_0000;
/// An empty string, just after those.
pub const EMPTY: usize = 0x1_8000;
/// The library's code.
pub const LIBRARY: usize = 0x2_0000;
/// The [`Config`].
pub const CONFIG: usize = 0x2_8000;
/// The [`State`].
pub const STATE: usize = 0x4_0000;

/// `O_CLOEXEC`, `O_NOFOLLOW` and `O_NONBLOCK`. Each kind of open has one `open_how` for every
/// subset of these, in a row: the first flag is the lowest bit of its place there.
pub const VARYING: [u32; 3] = [0o200_0000, 0o40_0000, 0o4000];
/// The first kind of open is `O_PATH`.
pub const LOOKUP_KIND: usize = 0;

/// How many directories the library may keep open.
pub const SLOTS: usize = 64;
/// The longest path of a working directory from which the library follows `..`.
pub const LONGEST_DIRECTORY: usize = 256;
/// The most that one [`Note`] lists.
pub const MOST_SITES: usize = 32;
/// In an [`Identity`], every inode of the device.
pub const ANY_INODE: u64 = u64::MAX;

/// A file's `st_dev` and `st_ino`.
pub type Identity = [u64; 2];

/// What the library knows of its sandbox.
#[repr(C)]
pub struct Config {
    /// Some of the constants below.
    pub flags: u32,
    pub prefix_count: u16,
    pub foreign_count: u16,
    /// Longest first.
    pub prefixes: [Prefix; 1024],
    /// The directories beneath which the agent shows other files than the kernel does.
    pub foreign: [Identity; 1024],
    /// The text of the prefixes.
    pub text: [u8; 0x8000],
}

impl Config {
    /// The filter traps lookups, and not only opens.
    pub const TRAPS_LOOKUPS: u32 = 1;
    /// The kernel shows most owners as nobody, and the agent does not.
    pub const IN_VIEW: u32 = 2;
    /// The policy allows reading all that the library can find.
    pub const READS: u32 = 4;
}

/// The start of some absolute paths.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Prefix {
    /// Where it is in [`Config::text`].
    pub start: u16,
    pub length: u16,
    /// Some of the constants below.
    pub flags: u16,
    /// Which of the library's descriptors is for it, if it is a [`Prefix::ROOT`].
    pub slot: u16,
}

impl Prefix {
    /// Paths are looked up beneath it. Otherwise they are left to the agent.
    pub const ROOT: u16 = 1;
    /// It is a directory, and not a link to one.
    pub const DIRECTORY: u16 = 2;
    /// The agent shows grants in it, which the real directory lacks.
    pub const MIXED: u16 = 4;
    /// Someone is to hear of each name that it lacks.
    pub const WATCHED: u16 = 8;
    /// The policy allows executing all that is beneath it.
    pub const EXECUTES: u16 = 16;
    /// It is the system, and nothing beneath it is granted for writing.
    pub const STEADY: u16 = 32;
}

/// What the library remembers. It starts as zeros.
#[repr(C)]
pub struct State {
    /// Set by the loader, when the process installs a seccomp filter.
    pub is_off: AtomicBool,
    pub is_patching: AtomicBool,
    /// The number of the descriptor in slot zero, or zero if there is no room.
    pub first_descriptor: AtomicU32,
    /// How many calls take the trip before a root is opened.
    pub patience: AtomicU32,
    pub slots: [Slot; SLOTS],
    /// The last working directory that a path has climbed out of, and its path.
    pub directory_inode: AtomicU64,
    pub directory: [AtomicU8; LONGEST_DIRECTORY],
    /// Hashes of paths that were no links, with the time.
    pub plain: [AtomicU64; 256],
}

const _: () = assert!(size_of::<State>() <= 4096);

/// One directory that the library keeps open.
#[repr(C)]
pub struct Slot {
    pub identity: [AtomicU64; 2],
    pub misses: AtomicU32,
}

/// What the loader puts on the stack of a thread that it sends to [`LIBRARY`].
#[repr(C)]
pub struct Note {
    /// The instruction and stack pointers with which to go on.
    pub resume: [u64; 2],
    /// For [`State::patience`].
    pub patience: u64,
    /// The address of a `syscall` instruction and its call's number, or zeros. All are in
    /// read-only code, near the first.
    pub sites: [[u64; 2]; MOST_SITES],
}

pub fn config() -> &'static Config {
    // SAFETY: the loader has put it in the same mapping as this code.
    unsafe { &*(CONFIG as *const Config) }
}

pub fn state() -> &'static State {
    // SAFETY: the page is made writable before any call is sent to the library.
    unsafe { &*(STATE as *const State) }
}
