//! Asking the rules about a call.
//!
//! They are asked where a handler has just resolved what the call names, and holds it. So what a
//! rule sees is what the call is made on, whatever the caller's memory or the tree hold by then.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ancho_policy::Target;
use ancho_policy::rule::{self, Decision, IN_MEMORY, Subject};
use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};

use super::Judge;
use super::program::Image;
use crate::Result;
use crate::call::Call;

/// Where one call stands with the rules.
#[derive(Default)]
pub(crate) struct Ruling {
    /// What the call names, if a rule is about it.
    pub(super) subject: Cell<Option<Subject>>,
    /// The flags and mode of an open.
    opening: Cell<[u32; 2]>,
    /// The files that the rules have allowed, since a handler may come to one twice.
    allowed: RefCell<Vec<PathBuf>>,
    pub(super) image: RefCell<Option<Image>>,
}

impl Ruling {
    /// From now on, resolving the call's `subject` asks the rules.
    pub(crate) fn start(&self, subject: Subject) {
        self.subject.set(Some(subject));
    }

    pub(crate) fn is_on_files(&self) -> bool {
        matches!(
            self.subject.get(),
            Some(Subject::Seen | Subject::Changed | Subject::Opened)
        )
    }

    /// Whether a rule is about this call and the address that it names.
    pub(crate) fn is_on_addresses(&self) -> bool {
        self.subject.get() == Some(Subject::Address)
    }

    pub(crate) fn opening(&self, flags: u32, mode: Mode) {
        self.opening.set([flags, mode.bits()]);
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

impl Call<'_> {
    /// Asks about a call that names nothing but numbers.
    pub(crate) fn consult_on_registers(&self) -> Result<()> {
        self.consult(rule::Call::default())
    }

    /// Asks about the file at `path`, if the call is under a rule on files.
    pub(crate) fn consult_on_file(&self, path: &Path) -> Result<()> {
        let ruling = &self.ruling;
        if !ruling.is_on_files() || ruling.allowed.borrow().iter().any(|seen| seen == path) {
            return Ok(());
        }
        let mut call = rule::Call::default();
        call.path = Some(path);
        let flags = OFlags::from_bits_retain(ruling.opening.get()[0]);
        (call.reads, call.writes) = match ruling.subject.get() {
            Some(Subject::Opened) if !flags.contains(OFlags::PATH) => (
                flags & OFlags::ACCMODE != OFlags::WRONLY,
                flags.intersects(OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC),
            ),
            Some(Subject::Changed) => (false, true),
            _ => (true, false),
        };
        self.consult(call)?;
        ruling.allowed.borrow_mut().push(path.to_owned());
        Ok(())
    }

    /// Likewise for an open file that has been fetched from the caller.
    pub(crate) fn consult_on_open_file(&self, fd: OwnedFd) -> Result<OwnedFd> {
        if !self.ruling.is_on_files() {
            return Ok(fd);
        }
        let file = self.identify(fd)?;
        self.consult_on_file(&file.path).map(|()| file.fd)
    }

    /// Asks about the address that a socket call names, if the call is under a rule.
    pub(crate) fn consult_on_address(
        &self,
        address: impl FnOnce() -> Option<Target>,
    ) -> Result<()> {
        if !self.ruling.is_on_addresses() {
            return Ok(());
        }
        let (address, mut call) = (address(), rule::Call::default());
        call.address = address.as_ref();
        self.consult(call)
    }

    /// Fills in the rest of `call`, and asks each rule that is about it until one refuses.
    pub(super) fn consult(&self, mut call: rule::Call<'_>) -> Result<()> {
        (call.name, call.number) = (self.number.name(), self.number.id());
        (call.thread, call.args) = (self.thread, self.args);
        let opening = self.ruling.opening.get();
        let argument = |index: usize| match index.checked_sub(IN_MEMORY) {
            Some(word) => opening[word].into(),
            None => self.args[index],
        };
        for link in &self.agent.setup.table.chain().links {
            let mut covering = link
                .covered
                .iter()
                .filter(|covered| covered.call == self.number);
            let Some(covered) = covering.find(|covered| {
                covered
                    .tests
                    .iter()
                    .all(|test| test.holds_for(argument(test.index)))
            }) else {
                continue;
            };
            call.flags = match covered.subject {
                Subject::Opened => opening[0],
                _ => covered.flags.map_or(0, argument) as u32,
            };
            let decision = match &link.judge {
                Judge::Declared(rule) if rule.matches(&call) => rule.decision(),
                Judge::Declared(_) => continue,
                Judge::Code(rule) => {
                    if call.process == 0 {
                        call.process = self.process()?;
                    }
                    // A panic that unwinds would leave the caller waiting for good.
                    let check = std::panic::AssertUnwindSafe(|| rule.check(&call));
                    std::panic::catch_unwind(check).unwrap_or_else(|_| Decision::deny())
                }
            };
            self.obey(decision, &call)?;
        }
        Ok(())
    }

    fn obey(&self, decision: Decision, call: &rule::Call<'_>) -> Result<()> {
        match decision {
            Decision::Allow => Ok(()),
            Decision::Warn(reason) => {
                warn("noticed", call, &reason);
                Ok(())
            }
            // From 512 on are the kernel's own codes, which restart a call.
            Decision::Deny {
                errno: errno @ 1..512,
                warning,
            } => {
                warning.inspect(|reason| warn("refused", call, reason));
                Err(Errno::from_raw_os_error(errno))
            }
            Decision::Kill(reason) => {
                warn("killed the process that called", call, &reason);
                self.confirm()?;
                let caller = Pid::from_raw(self.thread).ok_or(Errno::SRCH)?;
                rustix::process::kill_process(caller, Signal::KILL).and(Err(Errno::PERM))
            }
            _ => Err(Errno::PERM),
        }
    }
}
