//! The descriptors that ancho was started with, and that the program does not get.
//!
//! The kernel answers a use of one with `EBADF`, which no trap sees. So ancho goes by what it holds.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::Path;

use ancho_policy::Policy;
use ancho_sandbox::watch::{Access, Act, Denial, Flag};
use rustix::fs::OFlags;

/// The descriptors that a program would have had without a sandbox.
#[derive(Default)]
pub struct Unpassed {
    /// A denial for each that the command line refers to.
    pub named: Vec<Denial>,
    /// Most of these have only leaked from a shell or a build tool, so they are no denials.
    others: Vec<RawFd>,
}

impl Unpassed {
    pub fn find(policy: &Policy, words: &[OsString]) -> Unpassed {
        let line = words.join(" ".as_ref());
        let line = line.to_string_lossy();
        let program = words.first().and_then(|word| Path::new(word).file_name());
        let program = program.unwrap_or_default().to_string_lossy();
        let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
        let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut unpassed = Unpassed::default();
        for number in numbers {
            if number <= 2 || policy.keep_fds.contains(&number) || !is_inherited(number) {
                continue;
            }
            if refers_to(&line, number) {
                let access = Access::outside(&program, Act::Descriptor(number));
                let remedy = Ok(Flag::KeepFd(number));
                unpassed.named.push(Denial::new(access, remedy));
            } else {
                unpassed.others.push(number);
            }
        }
        unpassed
    }

    /// A line for each of the others, for a failure that has no likelier cause.
    pub fn hints(&self) -> String {
        let hint = |number| {
            format!(
                "  descriptor {number} was not passed; if it is needed, add --keep-fd {number}\n"
            )
        };
        self.others.iter().map(hint).collect()
    }
}

/// ancho opens all of its own with `O_CLOEXEC`.
fn is_inherited(number: RawFd) -> bool {
    let text = std::fs::read_to_string(format!("/proc/self/fdinfo/{number}")).unwrap_or_default();
    let flags = text.lines().find_map(|line| line.strip_prefix("flags:"));
    let flags = flags.and_then(|digits| u32::from_str_radix(digits.trim(), 8).ok());
    flags.is_some_and(|flags| flags & OFlags::CLOEXEC.bits() == 0)
}

/// Whether the command `line` refers to the descriptor, as `/dev/fd/3`, `<&3` and `--status-fd=3` do.
fn refers_to(line: &str, number: RawFd) -> bool {
    let digits = number.to_string();
    line.match_indices(&digits).any(|(at, _)| {
        let (before, after) = (&line[..at], &line[at + digits.len()..]);
        let marks = ["/fd/", "<&", ">&", "fd=", "fd:", "-fd "];
        marks.iter().any(|mark| before.ends_with(mark))
            && !after.starts_with(|c: char| c.is_ascii_digit())
    })
}
