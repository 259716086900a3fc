//! Processes, as `/proc` shows them.

use std::fs;

/// A process that was alive when it was looked at.
#[derive(Clone, Debug)]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its parent's id.
    pub parent: u32,
    /// The letter that `ps` shows, such as `T` for stopped.
    pub state: char,
    /// Its `comm`.
    pub name: String,
    /// Its arguments, each ended by a NUL.
    pub command_line: String,
}

impl Process {
    /// Every live process.
    pub fn all() -> Vec<Process> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter_map(Process::inspect).collect()
    }

    /// `pid` and every live process beneath it, parents first.
    pub fn family(pid: u32) -> Vec<Process> {
        let mut rest = Process::all();
        let mut family: Vec<_> = rest.extract_if(.., |process| process.pid == pid).collect();
        let mut next = 0;
        while let Some(parent) = family.get(next).map(|process| process.pid) {
            family.extend(rest.extract_if(.., |process| process.parent == parent));
            next += 1;
        }
        family
    }

    fn inspect(pid: u32) -> Option<Process> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        Some(Process {
            pid,
            parent: rest.split(' ').nth(1)?.parse().ok()?,
            state: rest.chars().next().filter(|state| *state != 'Z')?,
            name: name.to_owned(),
            command_line: fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?,
        })
    }
}
