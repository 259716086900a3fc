//! The Landlock rules: the program's, and where there is no view, the agent's around them.
//!
//! The program's ruleset also refuses every port, and every socket and process outside itself. The
//! agent's bounds the harm of a mistake in a handler. The program's domain is nested in the agent's,
//! which is what lets the agent read the program and not the reverse.

use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use ancho_policy::{Engine, Rights};
use ancho_sys::landlock::{AccessFs, FileAccess, make_bitflags};

use crate::host::HostFacts;
use crate::layout::{EnforcedBy, Item, Layout};
use crate::requests::Source;

/// What a rule is on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleTarget {
    /// All that is beneath this directory of the host's.
    Directory(PathBuf),
    /// This file of the host's.
    File(PathBuf),
    /// The file behind this descriptor of the program's.
    Descriptor(RawFd),
}

/// One rule of each ruleset. The rules for a view's own file systems are among its steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// What it is on.
    pub target: RuleTarget,
    /// What it allows the program.
    pub program: FileAccess,
    /// What it allows the agent. In a view the agent has no ruleset, and this is empty.
    pub agent: FileAccess,
}

/// Each of ancho's rights, and what Landlock must allow for it.
#[rustfmt::skip]
const ACCESS: [(Rights, FileAccess); 15] = [
    (Rights::READ,           make_bitflags!(AccessFs::{ReadFile | IoctlDev})),
    (Rights::APPEND,         make_bitflags!(AccessFs::{WriteFile | IoctlDev})),
    (Rights::WRITE,          make_bitflags!(AccessFs::{Truncate})),
    // The kernel opens a program for reading in order to execute it.
    (Rights::EXEC,           make_bitflags!(AccessFs::{Execute | ReadFile})),
    (Rights::CONTENTS,       make_bitflags!(AccessFs::{ReadDir})),
    (Rights::CREATE_FILE,    make_bitflags!(AccessFs::{MakeReg | MakeFifo | MakeSock})),
    (Rights::CREATE_DIR,     make_bitflags!(AccessFs::{MakeDir})),
    (Rights::ADD_SYMLINK,    make_bitflags!(AccessFs::{MakeSym})),
    (Rights::ADD_LINK,       MAKE_ANY),
    (Rights::RENAME_TO,      MAKE_ANY),
    (Rights::UNLINK_FILE,    make_bitflags!(AccessFs::{RemoveFile})),
    (Rights::UNLINK_SYMLINK, make_bitflags!(AccessFs::{RemoveFile})),
    (Rights::UNLINK_DIR,     make_bitflags!(AccessFs::{RemoveDir})),
    (Rights::LINK,           make_bitflags!(AccessFs::{Refer})),
    (Rights::RENAME_FROM,    make_bitflags!(AccessFs::{RemoveFile | RemoveDir | Refer})),
];
const MAKE_ANY: FileAccess =
    make_bitflags!(AccessFs::{MakeReg | MakeFifo | MakeSock | MakeDir | MakeSym | Refer});

/// The least of Landlock's rights with which all of `rights` can be used.
pub(crate) fn access(rights: Rights) -> FileAccess {
    let used = ACCESS.iter().filter(|(right, _)| rights.contains(*right));
    used.map(|(_, access)| *access).collect()
}

/// Whether one rule on a view's root can allow reading all that is in it.
pub(crate) fn reads_everything(layout: &Layout) -> bool {
    let mut items = layout.items.iter();
    items.all(|it| it.enforced_by != EnforcedBy::KernelReads || it.reach.contains(Rights::READ))
}

pub(crate) fn rules(
    layout: &Layout,
    facts: &HostFacts,
    scratch: Option<&Path>,
    is_asked: bool,
) -> Vec<Rule> {
    let engine = layout.engine;
    let mut rules = Vec::new();
    let mut add = |target, program: Rights, agent: FileAccess| {
        let rule = Rule {
            target,
            program: access(program),
            agent: if engine == Engine::View {
                FileAccess::EMPTY
            } else {
                agent
            },
        };
        if !(rule.program | rule.agent).is_empty() {
            rules.push(rule);
        }
    };

    let has_blanket = engine == Engine::View && reads_everything(layout);
    for item in &layout.items {
        let path = match &item.source {
            Source::Host(source) => source,
            Source::Proc | Source::Ptys => &item.path,
            _ => continue,
        };
        let program = of_program(engine, item, has_blanket);
        // A rule stays with its inode. Only one on the directory passes to a file that replaces it.
        let directory = || RuleTarget::Directory(path.parent().unwrap_or(path).to_owned());
        if item.is_slot {
            // A new file is opened as it is made, whatever its creator may do with it afterwards.
            add(directory(), program, access(Rights::READ_WRITE));
        } else if item.is_directory() {
            add(RuleTarget::Directory(path.clone()), program, of_agent(item));
        } else if item.follows_name() && engine != Engine::Lean {
            // The program's rule on the directory would let it execute the file's neighbours.
            add(RuleTarget::File(path.clone()), program, FileAccess::EMPTY);
            add(directory(), Rights::empty(), of_agent(item));
        } else {
            add(RuleTarget::File(path.clone()), program, of_agent(item));
        }
    }

    // `/dev/stdout` and its kin can be opened as the descriptors behind them were.
    for (number, descriptor) in &facts.descriptors {
        if descriptor.kind.is_dir() {
            continue;
        }
        let mut program = descriptor.rights & (Rights::READ | Rights::OVERWRITE);
        if engine == Engine::Agent {
            program = Rights::empty();
        } else if !program.contains(Rights::WRITE) {
            // Landlock would let a file that may be appended to be written anywhere.
            program -= Rights::APPEND;
        }
        add(
            RuleTarget::Descriptor(*number),
            program,
            access(descriptor.rights),
        );
    }

    if let Some(scratch) = scratch {
        let program = if engine == Engine::Agent {
            Rights::EXEC
        } else {
            Rights::empty()
        };
        add(
            RuleTarget::Directory(scratch.into()),
            program,
            access(Rights::READ_WRITE),
        );
    }
    // An answer may grant any file. The agent checks each image that the program executes.
    if is_asked {
        add(
            RuleTarget::Directory("/".into()),
            Rights::EXEC,
            access(Rights::READ_WRITE),
        );
    }
    rules
}

/// What the kernel lets the program do with an item, beyond the blanket rule on a view's root.
fn of_program(engine: Engine, item: &Item, has_blanket: bool) -> Rights {
    let rights = match (engine, item.enforced_by, &item.source) {
        (Engine::Agent, ..) | (_, EnforcedBy::Agent, _) => return item.reach & Rights::EXEC,
        // A view's own file systems get their rules when they are made.
        (Engine::View, _, Source::Proc) | (_, _, Source::Ptys) => Rights::empty(),
        (_, EnforcedBy::KernelReads, _) => item.reach & Rights::READ_ONLY,
        _ if item.path.as_os_str() == "/dev/ptmx" => Rights::empty(),
        _ => item.reach,
    };
    // Landlock walks up from each file that is opened to the nearest rule, and most are in `/usr`.
    let is_in_blanket = has_blanket && !item.bypasses_mount() && item.path.as_os_str() != "/usr";
    if is_in_blanket && Rights::READ_ONLY.contains(rights) {
        Rights::empty()
    } else {
        rights
    }
}

fn of_agent(item: &Item) -> FileAccess {
    if item.source == Source::Proc {
        // The agent writes a call's results through `/proc/TID/mem`.
        access(item.reach) | AccessFs::WriteFile
    } else {
        access(item.reach)
    }
}
