//! Every key of a policy file. The reader and the JSON Schema both come from this table.
//!
//! To add a key, add a row, describe it in `docs/policies.md`, and run `make generate`.

use std::convert::identity;

use ancho_policy::{Pattern, Rights};

use crate::entry::Entry;
use crate::layers::Draft;
use crate::rules;
use crate::values::{self, Applied, count, duration, give, parsed, push, set, turn_on};

pub(crate) struct Key {
    pub(crate) name: &'static str,
    /// The tables that it may stand in, the usual one first.
    pub(crate) tables: &'static [Table],
    pub(crate) shape: Shape,
    /// What an editor shows for it.
    pub(crate) about: &'static str,
    /// Takes the value, or each item of a list from the last to the first.
    pub(crate) apply: fn(&mut Draft, &Entry<'_>) -> Applied,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Table {
    Top,
    Limits,
    Optional,
    Tools,
    When,
    Rules,
}

impl Table {
    pub(crate) fn place(self) -> &'static str {
        match self {
            Table::Top => "above the first [table]",
            Table::Limits => "under [limits]",
            Table::Optional => "under [optional]",
            Table::Tools => "under [tools]",
            Table::When => "under [[when]]",
            Table::Rules => "under [[rules]]",
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Text,
    /// A number, or a string with a unit.
    Amount,
    Switch,
    Choice(&'static [&'static str]),
    /// Any number of these. One needs no brackets.
    List(&'static Shape),
    Table(Table),
}

const TEXTS: Shape = Shape::List(&Shape::Text);
const AMOUNTS: Shape = Shape::List(&Shape::Amount);
const TOP: &[Table] = &[Table::Top];
const LIMIT: &[Table] = &[Table::Limits, Table::Top];
const RULE: &[Table] = &[Table::Rules];
const OPTIONAL: &[Table] = &[Table::Top, Table::Optional];
const GRANT: &[Table] = &[Table::Top, Table::Optional, Table::Tools, Table::When];
pub(crate) const INTERCEPTS: &[&str] = &["auto", "notify", "ptrace"];
pub(crate) const ENGINES: &[&str] = &["auto", "view", "agent", "lean"];

#[rustfmt::skip]
pub(crate) const KEYS: &[Key] = &[
    Key { name: "version", tables: TOP, shape: Shape::Amount,
        about: "The version of the format: 1",
        apply: values::version },
    Key { name: "include", tables: OPTIONAL, shape: TEXTS,
        about: "Profiles and policy files that this one builds on",
        apply: values::include },
    Key { name: "policy", tables: OPTIONAL, shape: TEXTS,
        about: "The same as include",
        apply: values::include },
    Key { name: "read", tables: GRANT, shape: TEXTS,
        about: "Read, list and execute beneath these paths",
        apply: |draft, entry| give(draft, entry, entry.text()?, Rights::READ_ONLY.into()) },
    Key { name: "write", tables: GRANT, shape: TEXTS,
        about: "Read, create, change, rename and delete beneath these paths",
        apply: |draft, entry| give(draft, entry, entry.text()?, Rights::READ_WRITE.into()) },
    Key { name: "append", tables: GRANT, shape: TEXTS,
        about: "Add to the end of these files and nothing else",
        apply: |draft, entry| give(draft, entry, entry.text()?, Rights::APPEND_ONLY.into()) },
    Key { name: "grant", tables: GRANT, shape: TEXTS,
        about: "Exactly these privileges, as PATH=+a,+b",
        apply: values::grant },
    Key { name: "deny", tables: &[Table::Top, Table::Optional, Table::When], shape: TEXTS,
        about: "Never open or change what matches these paths and globs",
        apply: |draft, entry| values::deny(draft, entry, identity) },
    Key { name: "mask", tables: &[Table::Top, Table::Optional, Table::When], shape: TEXTS,
        about: "Like deny, but a matching file reads as empty",
        apply: |draft, entry| values::deny(draft, entry, Pattern::masking) },
    Key { name: "hidden", tables: OPTIONAL, shape: TEXTS,
        about: "Paths and globs that are left out on purpose, so that --explain and --ask are silent about reading them",
        apply: values::hidden },
    Key { name: "map", tables: OPTIONAL, shape: TEXTS,
        about: "Show OUTSIDE at the path INSIDE, as INSIDE=OUTSIDE",
        apply: values::map },
    Key { name: "connect", tables: TOP, shape: TEXTS,
        about: "Connect to HOST:PORT, *.DOMAIN:PORT, CIDR:PORT, udp:HOST:PORT or unix:PATH",
        apply: |draft, entry| push(&mut draft.loaded.policy.network.connect, values::target(entry)?) },
    Key { name: "listen", tables: TOP, shape: AMOUNTS,
        about: "Accept connections on [ADDRESS:]PORT",
        apply: |draft, entry| push(&mut draft.loaded.policy.network.listen, parsed(entry)?) },
    Key { name: "loopback", tables: TOP, shape: Shape::Switch,
        about: "Listen on any loopback port, and connect to the sandbox's own listeners",
        apply: |draft, entry| turn_on(&mut draft.loaded.policy.network.loopback, entry) },
    Key { name: "socks", tables: TOP, shape: Shape::Text,
        about: "The SOCKS5 server that carries TCP connections, as HOST:PORT",
        apply: |draft, entry| set(&mut draft.loaded.policy.network.socks, parsed(entry)?) },
    Key { name: "socket-filter", tables: TOP, shape: Shape::Text,
        about: "A classic BPF program for each TCP and UDP socket, as bpf_asm prints it",
        apply: |draft, entry| set(&mut draft.loaded.policy.network.filter, parsed(entry)?) },
    Key { name: "env", tables: &[Table::Top, Table::Optional, Table::Tools], shape: TEXTS,
        about: "Variables to pass, as NAME, or to set, as NAME=VALUE",
        apply: values::env },
    Key { name: "keep-fd", tables: TOP, shape: AMOUNTS,
        about: "Descriptors to pass",
        apply: values::keep_fd },
    Key { name: "bare", tables: TOP, shape: Shape::Switch,
        about: "Leave out the system, but for the program's own interpreter and libraries",
        apply: |draft, entry| turn_on(&mut draft.loaded.policy.bare, entry) },
    Key { name: "nest", tables: TOP, shape: Shape::Switch,
        about: "Let the program start sandboxes of its own with ancho run",
        apply: |draft, entry| turn_on(&mut draft.loaded.policy.nest, entry) },
    Key { name: "engine", tables: TOP, shape: Shape::Choice(ENGINES),
        about: "How to enforce the policy",
        apply: values::engine },
    Key { name: "no-fast-path", tables: TOP, shape: Shape::Switch,
        about: "Put no library in the program, and have the agent make every trapped call",
        apply: |draft, entry| turn_on(&mut draft.loaded.policy.no_fast_path, entry) },
    Key { name: "intercept", tables: TOP, shape: Shape::Choice(INTERCEPTS),
        about: "How trapped calls reach the agent",
        apply: values::intercept },
    Key { name: "explain", tables: TOP, shape: Shape::Switch,
        about: "List what was denied, and the flags that would allow it",
        apply: |draft, entry| turn_on(&mut draft.loaded.explain, entry) },
    Key { name: "ask", tables: TOP, shape: Shape::Switch,
        about: "Pause on a denial and ask on the terminal",
        apply: |draft, entry| turn_on(&mut draft.loaded.ask, entry) },
    Key { name: "log", tables: TOP, shape: Shape::Text,
        about: "The file that gets grants and denials as JSON Lines",
        apply: |draft, entry| set(&mut draft.loaded.log, values::path(entry)?) },
    Key { name: "denials-only", tables: TOP, shape: Shape::Switch,
        about: "Leave grants, and what was allowed, out of the log",
        apply: |draft, entry| turn_on(&mut draft.loaded.denials_only, entry) },
    Key { name: "report", tables: TOP, shape: Shape::Text,
        about: "The file that gets the verdict, times and peak memory as JSON",
        apply: |draft, entry| set(&mut draft.loaded.report, values::path(entry)?) },
    Key { name: "review", tables: TOP, shape: Shape::Switch,
        about: "Hold every change back, to be applied or discarded later",
        apply: |draft, entry| turn_on(&mut draft.loaded.review, entry) },
    Key { name: "dry-run", tables: TOP, shape: Shape::Switch,
        about: "Hold every change back, list the changes, and drop them",
        apply: |draft, entry| turn_on(&mut draft.loaded.dry_run, entry) },
    Key { name: "continue", tables: TOP, shape: Shape::Text,
        about: "The kept review to add to: its ID, or newest",
        apply: |draft, entry| set(&mut draft.loaded.resume, entry.text()?.to_owned()) },
    Key { name: "limits", tables: TOP, shape: Shape::Table(Table::Limits),
        about: "Bounds on the whole run",
        apply: |draft, entry| entry.read_table(Table::Limits, draft) },
    Key { name: "timeout", tables: LIMIT, shape: Shape::Amount,
        about: "Wall-clock time, such as 10s or 1m30s",
        apply: |draft, entry| set(&mut draft.loaded.policy.limits.timeout, duration(entry)?) },
    Key { name: "cpu", tables: LIMIT, shape: Shape::Amount,
        about: "Processor time over every process, such as 5s",
        apply: |draft, entry| set(&mut draft.loaded.policy.limits.cpu, duration(entry)?) },
    Key { name: "memory", tables: LIMIT, shape: Shape::Amount,
        about: "Memory in use at one moment, such as 256M",
        apply: |draft, entry| set(&mut draft.loaded.policy.limits.memory, parsed(entry)?) },
    Key { name: "processes", tables: LIMIT, shape: Shape::Amount,
        about: "Processes and threads alive at one moment",
        apply: |draft, entry| set(&mut draft.loaded.policy.limits.processes, count(entry)?) },
    Key { name: "file-size", tables: LIMIT, shape: Shape::Amount,
        about: "The size to which any one file may be written, such as 1G",
        apply: |draft, entry| set(&mut draft.loaded.policy.limits.file_size, parsed(entry)?) },
    Key { name: "optional", tables: TOP, shape: Shape::Table(Table::Optional),
        about: "Entries that are skipped if their path or variable is missing",
        apply: |draft, entry| entry.read_table(Table::Optional, draft) },
    Key { name: "tools", tables: TOP, shape: Shape::Table(Table::Tools),
        about: "Optional entries that never take away what another grant gives",
        apply: |draft, entry| entry.read_table(Table::Tools, draft) },
    Key { name: "when", tables: TOP, shape: Shape::List(&Shape::Table(Table::When)),
        about: "Entries that hold only if the rest of the policy grants some path",
        apply: values::when },
    Key { name: "readable", tables: &[Table::When], shape: Shape::Text,
        about: "The path that must be readable",
        apply: |draft, entry| values::condition(draft, entry, Rights::READ) },
    Key { name: "writable", tables: &[Table::When], shape: Shape::Text,
        about: "The path that must be writable",
        apply: |draft, entry| values::condition(draft, entry, Rights::WRITE) },
    Key { name: "rule", tables: TOP, shape: TEXTS,
        about: "Plug-ins that have a say on system calls, as FILE.so[=ARGUMENT]",
        apply: rules::plugin },
    Key { name: "rules", tables: TOP, shape: Shape::List(&Shape::Table(Table::Rules)),
        about: "Rules on system calls, on top of the grants",
        apply: rules::declare },
    Key { name: "calls", tables: RULE, shape: TEXTS,
        about: "The system calls that the rule is about, each with its family",
        apply: rules::call },
    Key { name: "path", tables: RULE, shape: Shape::Text,
        about: "A regular expression that the resolved path must match",
        apply: rules::path },
    Key { name: "unless-path", tables: RULE, shape: Shape::Text,
        about: "A regular expression that the resolved path must not match",
        apply: rules::unless_path },
    Key { name: "access", tables: RULE, shape: Shape::Choice(rules::ACCESSES),
        about: "Whether the rule is about calls that read the file, write it, or both",
        apply: rules::access },
    Key { name: "address", tables: RULE, shape: TEXTS,
        about: "The addresses that the rule is about, as IP:PORT, CIDR:PORT or unix:PATH",
        apply: rules::address },
    Key { name: "argv", tables: RULE, shape: Shape::Text,
        about: "A regular expression that a program's arguments, joined by spaces, must match",
        apply: rules::argv },
    Key { name: "argument", tables: RULE, shape: TEXTS,
        about: "Tests of integer arguments, such as arg1 & 0x40 != 0",
        apply: rules::argument },
    Key { name: "action", tables: RULE, shape: Shape::Choice(rules::ACTIONS),
        about: "What happens to a call that the rule matches",
        apply: rules::action },
    Key { name: "errno", tables: RULE, shape: Shape::Amount,
        about: "The error of a denied call, such as EACCES",
        apply: rules::errno },
    Key { name: "message", tables: RULE, shape: Shape::Text,
        about: "What to say on standard error",
        apply: rules::message },
];
