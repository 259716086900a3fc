//! One question, and its answer.

use ancho_sandbox::watch::{Access, Answer, Flag, secret_at, text};
use rustix::process::Signal;

use super::terminal::Terminal;

/// Undoes what the program may have set up to hide or garble what comes next: an unfinished
/// sequence, printer mode, held-back drawing, margins, the character set and wrapping.
const RESET: &str =
    "\x18\x1b\\\x1b[4i\x1b[?2026l\x1b7\x1b[?69l\x1b[r\x1b8\x0f\x1b(B\x1b[?7h\x1b[0m\n\x1b[J";
/// Black on yellow, by value, since the program can redefine every colour that has a name.
const MARKED: &str = "\x1b[38;2;0;0;0;48;2;255;215;0m";
const UNMARKED: &str = "\x1b[0m";

/// Asks whether `access` gets `flag`. There is no answer once the input or the run has ended,
/// or the process [`is_dying`].
pub(super) fn ask(terminal: &Terminal, access: &Access, flag: &Flag) -> Option<Answer> {
    let question = terminal.open_question(RESET)?;
    let name = text::plain(&access.name);
    let mut lines = vec![
        format!("ancho: {name} wants to {}", access.act),
        format!("  that takes: {flag}"),
    ];
    let secret = flag.path().and_then(secret_at);
    lines.extend(secret.map(|secret| format!("  careful: that exposes {secret}")));
    for line in lines {
        question.show(&format!("{MARKED}{line}{UNMARKED}\n"));
    }
    loop {
        question.show(&format!(
            "{MARKED}  allow it? once, always or never [o/a/n]:{UNMARKED} "
        ));
        // Only a whole line counts, so nothing that a terminal can be made to report does.
        let line = question.read_line(|| is_dying(access.process))?;
        match &line.trim_ascii().to_ascii_lowercase()[..] {
            b"o" | b"once" | b"y" | b"yes" => return Some(Answer::Once),
            b"a" | b"always" => return Some(Answer::Always),
            b"n" | b"never" | b"no" => return Some(Answer::No),
            _ => {}
        }
    }
}

/// Whether a signal that will end `process` is pending, as after Ctrl-C. The kernel does not
/// deliver it to a traced process while that waits for the agent.
pub(super) fn is_dying(process: i32) -> bool {
    const NOT_FATAL: [Signal; 8] = [
        Signal::CHILD,
        Signal::CONT,
        Signal::STOP,
        Signal::TSTP,
        Signal::TTIN,
        Signal::TTOU,
        Signal::URG,
        Signal::WINCH,
    ];
    let status = std::fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let set = |field: &str| {
        let digits = status.lines().find_map(|line| line.strip_prefix(field));
        u64::from_str_radix(digits.unwrap_or_default().trim(), 16).unwrap_or(0)
    };
    let mut fatal = !(set("SigBlk:") | set("SigIgn:") | set("SigCgt:"));
    for signal in NOT_FATAL {
        fatal &= !(1 << (signal.as_raw() - 1));
    }
    (set("SigPnd:") | set("ShdPnd:")) & fatal != 0
}
