//! Which calls a name covers, so that no variant of a call slips past a rule on it.

use ancho_sys::Sysno;

use crate::integer::IntegerTest;

/// What a call names, besides numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    /// Nothing that a rule is shown.
    Nothing,
    /// A file that it looks at.
    Seen,
    /// A file that it changes.
    Changed,
    /// A file that it opens.
    Opened,
    /// A program and its arguments.
    Program,
    /// A socket's address.
    Address,
}

/// One call that a rule is about.
#[derive(Clone, Debug)]
pub(crate) struct Covered {
    /// The call.
    pub call: Sysno,
    /// What it names.
    pub subject: Subject,
    /// What this call's own arguments must satisfy.
    pub tests: Vec<IntegerTest>,
    /// Which argument holds its flags.
    pub flags: Option<usize>,
}

/// The index that stands for the flags of `openat2`, which are in memory. Its mode comes next.
pub(crate) const IN_MEMORY: usize = 6;

/// Each member has a letter for each argument, the same for the same meaning: `d` is a starting
/// directory, `f` flags, `m` a mode, `n` a descriptor and `p` a path. `_` has no counterpart.
#[rustfmt::skip]
const FAMILIES: &[(Subject, &str)] = {
    use Subject::*;
    &[
        (Opened,  "open:pfm openat:dpfm openat2:dp____fm creat:pm"),
        (Seen,    "stat:p lstat:p newfstatat:dp_f statx:dpf"),
        (Seen,    "access:pm faccessat:dpm faccessat2:dpmf"),
        (Seen,    "readlink:pbs readlinkat:dpbs"),
        (Seen,    "statfs:p"),
        (Seen,    "chdir:p fchdir:n"),
        (Seen,    "inotify_add_watch:npf"),
        (Seen,    "getxattr:pabs lgetxattr:pabs fgetxattr:nabs"),
        (Seen,    "listxattr:pbs llistxattr:pbs flistxattr:nbs"),
        (Changed, "setxattr:pabsf lsetxattr:pabsf fsetxattr:nabsf"),
        (Changed, "removexattr:pa lremovexattr:pa fremovexattr:na"),
        (Changed, "unlink:p unlinkat:dpf"),
        (Changed, "rmdir:p unlinkat:dpf"),
        (Changed, "mkdir:pm mkdirat:dpm"),
        (Changed, "mknod:pmv mknodat:dpmv"),
        (Changed, "rename:pq renameat:dpeq renameat2:dpeqf"),
        (Changed, "link:pq linkat:dpeqf"),
        (Changed, "symlink:tp symlinkat:tdp"),
        (Changed, "truncate:ps ftruncate:ns"),
        (Changed, "chmod:pm fchmod:nm fchmodat:dpm fchmodat2:dpmf"),
        (Changed, "chown:pug lchown:pug fchown:nug fchownat:dpugf"),
        (Changed, "utime:pt utimes:pt futimesat:dpt utimensat:dptf"),
        (Program, "execve:pae execveat:dpaef"),
        (Address, "connect:n"),
        (Address, "bind:n"),
        (Address, "sendto:n__f sendmsg:n_f sendmmsg:n__f"),
        (Nothing, "recvfrom:n__f recvmsg:n_f recvmmsg:n__f"),
        (Nothing, "accept:n accept4:n__f"),
        (Nothing, "fork: vfork: clone:f"),
        (Nothing, "kill:ps tkill:ps tgkill:p_s rt_sigqueueinfo:ps rt_tgsigqueueinfo:p_s pidfd_send_signal:ns"),
        (Nothing, "wait4:p_f waitid:___f"),
        (Nothing, "setrlimit:r prlimit64:pr"),
        (Nothing, "read:nbs pread64:nbso readv:n preadv:n__o preadv2:n__o_f"),
        (Nothing, "write:nbs pwrite64:nbso writev:n pwritev:n__o pwritev2:n__o_f"),
        (Nothing, "getdents:nbs getdents64:nbs"),
        (Nothing, "fsync:n fdatasync:n"),
        (Nothing, "dup:n dup2:nt dup3:ntf"),
        (Nothing, "pipe:b pipe2:bf"),
        (Nothing, "mprotect:asm pkey_mprotect:asm"),
        (Nothing, "mlock:as mlock2:asf"),
        (Nothing, "nanosleep:t clock_nanosleep:_ft"),
        (Nothing, "poll:bs ppoll:bs"),
        (Nothing, "select:s pselect6:s"),
        (Nothing, "epoll_create: epoll_create1:f"),
        (Nothing, "epoll_wait:nbst epoll_pwait:nbst epoll_pwait2:nbs"),
        (Nothing, "eventfd:v eventfd2:vf"),
        (Nothing, "signalfd:nbs signalfd4:nbsf"),
        (Nothing, "inotify_init: inotify_init1:f"),
    ]
};

const AT_FDCWD: u64 = -100i64 as u64;
const AT_SYMLINK_NOFOLLOW: u64 = 0x100;
const AT_REMOVEDIR: u64 = 0x200;
const CLONE_THREAD: u64 = 0x1_0000;
/// `O_CREAT | O_WRONLY | O_TRUNC`.
const CREAT: u64 = 0o1101;

fn members(family: &str) -> impl Iterator<Item = (&str, &str)> {
    family
        .split(' ')
        .filter_map(|member| member.split_once(':'))
}

/// The call with this name, if this processor has it.
fn numbered(name: &str) -> Option<Sysno> {
    match name {
        "newfstatat" => Some(ancho_sys::NEWFSTATAT),
        _ => name.parse().ok(),
    }
}

/// The name of every system call.
pub fn call_names() -> Vec<&'static str> {
    Sysno::iter().map(|call| call.name()).collect()
}

/// Whether a rule may name this call.
pub fn is_call(name: &str) -> bool {
    cover(name, &[]).is_some()
}

/// The first name of each family that has one of these subjects.
pub(crate) fn naming(subjects: &[Subject]) -> Vec<String> {
    let families = FAMILIES
        .iter()
        .filter(|(subject, _)| subjects.contains(subject));
    let firsts = families.filter_map(|(_, family)| members(family).next());
    firsts.map(|(name, _)| name.to_owned()).collect()
}

/// What it takes for `member` to do what the call `named` does, where it can do other things too.
fn likeness(named: &str, member: &str) -> Option<IntegerTest> {
    match (named, member) {
        ("rmdir", "unlinkat") => Some(IntegerTest::differs(2, AT_REMOVEDIR, 0)),
        ("fork" | "vfork", "clone") => Some(IntegerTest::differs(0, CLONE_THREAD, CLONE_THREAD)),
        ("setrlimit", "prlimit64") => Some(IntegerTest::differs(2, u64::MAX, 0)),
        _ => None,
    }
}

/// The value of an argument that `member` implies rather than takes.
fn implied(member: &str, letter: char) -> Option<u64> {
    match (member, letter) {
        ("creat", 'f') => Some(CREAT),
        ("rmdir", 'f') => Some(AT_REMOVEDIR),
        ("lstat" | "lchown", 'f') => Some(AT_SYMLINK_NOFOLLOW),
        (_, 'f') => Some(0),
        (_, 'd' | 'e') => Some(AT_FDCWD),
        _ => None,
    }
}

/// Restates tests of the arguments `from` for another member. `None` means that they never hold.
/// One that cannot be restated is taken to hold.
fn restate(
    tests: &[IntegerTest],
    from: &str,
    (member, to): (&str, &str),
) -> Option<Vec<IntegerTest>> {
    let mut restated = Vec::new();
    for test in tests {
        let Some(letter) = from.chars().nth(test.index).filter(|letter| *letter != '_') else {
            continue;
        };
        match (to.find(letter), implied(member, letter)) {
            (Some(index), _) => restated.push(IntegerTest { index, ..*test }),
            (None, Some(value)) if !test.holds_for(value) => return None,
            (None, _) => {}
        }
    }
    Some(restated)
}

/// The calls that `name` covers, with `tests` of its arguments restated for each. `None` means
/// that there is no such call.
pub(crate) fn cover(name: &str, tests: &[IntegerTest]) -> Option<Vec<Covered>> {
    let mut covered = Vec::new();
    for (subject, family) in FAMILIES {
        let Some((_, own)) = members(family).find(|(member, _)| *member == name) else {
            continue;
        };
        covered.extend(members(family).filter_map(|(member, letters)| {
            let mut tests = if member == name {
                tests.to_vec()
            } else {
                restate(tests, own, (member, letters))?
            };
            tests.extend(likeness(name, member));
            Some(Covered {
                call: numbered(member)?,
                subject: *subject,
                tests,
                flags: letters.find('f'),
            })
        }));
    }
    if covered.is_empty() {
        covered.push(Covered {
            call: name.parse().ok()?,
            subject: Subject::Nothing,
            tests: tests.to_vec(),
            flags: None,
        });
    }
    Some(covered)
}
