//! One question, and its answer.

use ancho_sandbox::watch::{Access, Answer, Flag, secret_at, text};

use super::terminal::Terminal;

/// Undoes what the program may have set up to hide or garble what comes next: an unfinished
/// sequence, printer mode, held-back drawing, margins, the character set and wrapping.
const RESET: &str =
    "\x18\x1b\\\x1b[4i\x1b[?2026l\x1b7\x1b[?69l\x1b[r\x1b8\x0f\x1b(B\x1b[?7h\x1b[0m\n\x1b[J";
/// Black on yellow, by value, since the program can redefine every colour that has a name.
const MARKED: &str = "\x1b[38;2;0;0;0;48;2;255;215;0m";
const UNMARKED: &str = "\x1b[0m";

/// Asks whether `access` gets `flag`. There is no answer once the input or the run has ended.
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
        match &question.read_line()?.trim_ascii().to_ascii_lowercase()[..] {
            b"o" | b"once" | b"y" | b"yes" => return Some(Answer::Once),
            b"a" | b"always" => return Some(Answer::Always),
            b"n" | b"never" | b"no" => return Some(Answer::No),
            _ => {}
        }
    }
}
