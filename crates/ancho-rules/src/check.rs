//! Showing a trapped call to the rules, and obeying them.

use std::io::Write;
use std::path::Path;

use ancho_agent::{Audit, Event, Hooks, Operand};
use ancho_policy::rule::{self, Decision};
use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};

use crate::chain::{Chain, Kind};
use crate::family::{IN_MEMORY, Subject};
use crate::program;

impl Hooks for Chain {
    fn check(&self, audit: &Audit, operand: Operand<'_>) -> Result<(), Errno> {
        let mut shown = rule::Call::default();
        match operand {
            Operand::Registers => self.ask(audit, shown),
            Operand::File(path) => self.check_file(audit, path),
            Operand::Address(address) => {
                shown.address = address;
                self.ask(audit, shown)
            }
            Operand::Program {
                path,
                file,
                prefix,
                argv,
            } => {
                let given = program::given_arguments(audit, argv)?;
                let arguments = program::with_prefix(prefix, &given);
                (shown.path, shown.arguments, shown.reads) = (Some(path), &arguments, true);
                self.ask(audit, shown)?;
                audit.note(|| Event::ProgramChecked(file, given, arguments));
                Ok(())
            }
            Operand::NewImage(process) => program::check_image(audit, process),
        }
    }
}

/// The flags and mode of an open, which `openat2` keeps in memory.
fn opening(audit: &Audit) -> (OFlags, Mode) {
    let found = audit.events().iter().find_map(|event| match event {
        Event::Opening(flags, mode, _) => Some((*flags, *mode)),
        _ => None,
    });
    found.unwrap_or((OFlags::empty(), Mode::empty()))
}

impl Chain {
    fn check_file(&self, audit: &Audit, path: &Path) -> Result<(), Errno> {
        // A handler may come to one file twice.
        let is_same = |event: &Event| matches!(event, Event::FileChecked(seen) if seen == path);
        if audit.events().iter().any(is_same) {
            return Ok(());
        }
        let (flags, _) = opening(audit);
        let mut shown = rule::Call::default();
        shown.path = Some(path);
        (shown.reads, shown.writes) = match self.subject_of(audit.caller.number) {
            Subject::Opened if !flags.contains(OFlags::PATH) => (
                flags & OFlags::ACCMODE != OFlags::WRONLY,
                flags.intersects(OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC),
            ),
            Subject::Opened | Subject::Seen => (true, false),
            Subject::Changed => (false, true),
            // The file is a program or a socket, which the rules are shown as such.
            Subject::Program | Subject::Address | Subject::Nothing => return Ok(()),
        };
        self.ask(audit, shown)?;
        audit.note(|| Event::FileChecked(path.to_owned()));
        Ok(())
    }

    /// Fills in the rest of `shown`, and asks each rule that is about it until one refuses.
    fn ask(&self, audit: &Audit, mut shown: rule::Call<'_>) -> Result<(), Errno> {
        (shown.name, shown.number) = (audit.caller.number.name(), audit.caller.number.id());
        (shown.thread, shown.args) = (audit.caller.thread, audit.caller.args);
        let (flags, mode) = opening(audit);
        let argument = |index: usize| match index.checked_sub(IN_MEMORY) {
            Some(word) => [flags.bits(), mode.bits()][word].into(),
            None => audit.caller.args[index],
        };
        for entry in &self.entries {
            let Some(covered) = entry.covered.iter().find(|covered| {
                let mut tests = covered.tests.iter();
                covered.call == audit.caller.number
                    && tests.all(|it| it.holds_for(argument(it.index)))
            }) else {
                continue;
            };
            shown.flags = match covered.subject {
                Subject::Opened => flags.bits(),
                _ => covered.flags.map_or(0, argument) as u32,
            };
            let decision = match &entry.rule {
                Kind::Declared(rule) if rule.matches(&shown) => rule.decision(),
                Kind::Declared(_) => continue,
                Kind::Code(rule) => {
                    if shown.process == 0 {
                        shown.process = audit.caller.process()?;
                    }
                    let check = std::panic::AssertUnwindSafe(|| rule.check(&shown));
                    std::panic::catch_unwind(check).unwrap_or_else(|_| Decision::deny())
                }
            };
            obey(audit, decision, &shown)?;
        }
        Ok(())
    }
}

fn obey(audit: &Audit, decision: Decision, shown: &rule::Call<'_>) -> Result<(), Errno> {
    match decision {
        Decision::Allow => Ok(()),
        Decision::Warn(reason) => {
            warn("noticed", shown, &reason);
            Ok(())
        }
        // From 512 on are the kernel's own codes, which restart a call.
        Decision::Deny {
            errno: errno @ 1..512,
            warning,
        } => {
            if let Some(reason) = warning {
                warn("refused", shown, &reason);
            }
            Err(Errno::from_raw_os_error(errno))
        }
        Decision::Kill(reason) => {
            warn("killed the process that called", shown, &reason);
            audit.caller.confirm()?;
            let thread = Pid::from_raw(audit.caller.thread).ok_or(Errno::SRCH)?;
            rustix::process::kill_process(thread, Signal::KILL)?;
            Err(Errno::PERM)
        }
        _ => Err(Errno::PERM),
    }
}

fn warn(outcome: &str, call: &rule::Call<'_>, reason: &str) {
    let subject = match (call.path, call.address) {
        (Some(path), _) => format!(" {path:?}"),
        (_, Some(address)) => format!(" {:?}", address.to_string()),
        _ => String::new(),
    };
    let line = format!("warning: {outcome} {}{subject}: {reason}\n", call.name);
    let _ = std::io::stderr().write_all(line.as_bytes());
}
