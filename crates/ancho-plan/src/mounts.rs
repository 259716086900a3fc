//! The steps that build a view out of mounts.
//!
//! The new root is mounted on top of the old one and becomes the keeper's working directory. Until
//! [`Step::Enter`], absolute paths therefore name the host's files, and relative ones the view's.

use std::ffi::{CStr, CString, OsString};
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use ancho_policy::Rights;
use rustix::fs::FileType;
use rustix::mount::{MountAttrFlags, MountFlags};
use serde::{Deserialize, Serialize};

use crate::host::{Descriptor, HostFacts};
use crate::layout::{EnforcedBy, Item, Layout, Placement};
use crate::requests::Source;
use crate::text::c_string;
use crate::trapping::of_rights;
use crate::{Error, Resolver, Traps, landlock};

/// What a fresh `/proc` still says of the host: its mounted devices, keys and System V objects.
const HOSTS_IN_PROC: [&str; 3] = ["/proc/fs", "/proc/keys", "/proc/sysvipc"];

/// A mount namespace that holds only what is granted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// How to build it.
    pub steps: Vec<Step>,
    /// Descriptors of devices that the program gets from these paths of the view instead. The
    /// mounts there are read-only, so `fchmod` and its kin need no trap.
    pub reopened: Vec<(RawFd, OsString)>,
    /// Directories of the view that must be mounted read-only again if they are replaced from outside.
    pub guarded: Vec<OsString>,
}

/// One step in building a view. `attributes` are `MOUNT_ATTR_*`, `flags` are `MS_*`, and `access`
/// is `LANDLOCK_ACCESS_FS_*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are named as in mount(2)")]
pub enum Step {
    /// Makes an empty tmpfs the new root.
    EmptyRoot,
    /// Makes a copy of the host's whole tree the new root.
    HostRoot { attributes: u32 },
    /// Makes a directory.
    Directory(CString),
    /// Makes an empty file, to mount on.
    File(CString),
    /// Makes a file with this content.
    Write { path: CString, content: Vec<u8> },
    /// Makes a symbolic link.
    Link { path: CString, text: CString },
    /// Mounts a part of the system, whose path no sandbox can change.
    Bind { source: CString, target: CString },
    /// Mounts any file, directory or link. A symbolic link within either path is an error.
    Attach {
        source: CString,
        target: CString,
        attributes: u32,
    },
    /// Mounts a new file system, and allows `access` beneath it.
    Create {
        kind: CString,
        options: CString,
        flags: u32,
        target: CString,
        access: u64,
    },
    /// Makes one mount read-only, or with `recursive` also all that is mounted beneath it.
    Seal { target: CString, recursive: bool },
    /// Allows `access` beneath a path of the view.
    Allow { target: CString, access: u64 },
    /// Makes the new root the only one that can be reached. The working directory becomes that
    /// root, or the host's directory `outside`, for a program whose every lookup is delegated.
    Enter { outside: Option<CString> },
}

/// The steps in three rounds, so that one call can make all of the system read-only.
#[derive(Default)]
struct Rounds {
    /// In the root's own file system, before it is sealed.
    early: Vec<Step>,
    late: Vec<Step>,
    /// Sealing the scaffolds that are file systems of their own.
    last: Vec<Step>,
    /// Whether the agent makes every rename and removal.
    traps_changes: bool,
}

impl View {
    /// `outside` is the working directory, if the view does not hold it.
    pub(crate) fn new(
        layout: &Layout,
        facts: &HostFacts,
        outside: Option<&Path>,
        resolver: &mut Resolver,
    ) -> Result<View, Error> {
        let mut view = View {
            steps: mount_steps(layout)?,
            reopened: Vec::new(),
            guarded: Vec::new(),
        };
        let proc = layout.holder_of(Path::new("/proc"));
        if proc.is_some_and(|it| it.enforced_by == EnforcedBy::Kernel) {
            for path in HOSTS_IN_PROC {
                view.steps.extend(cover(Path::new(path), resolver)?);
            }
        }
        let allow = |target, rights| Step::Allow {
            target,
            access: landlock::access(rights).bits(),
        };
        let reads_everything = landlock::reads_everything(layout);
        for item in &layout.items {
            if item.enforced_by != EnforcedBy::Kernel {
                continue;
            }
            if item.is_guarded() {
                view.guarded.push(item.path.clone().into());
            } else if matches!(item.source, Source::Copy(_)) && !reads_everything {
                view.steps.push(allow(relative(&item.path)?, Rights::READ));
            }
        }
        let everywhere = if reads_everything {
            Rights::READ_ONLY
        } else {
            Rights::CONTENTS
        };
        view.steps.push(allow(c".".into(), everywhere));
        let outside = outside.map(c_string).transpose()?;
        view.steps.push(Step::Enter { outside });
        for (number, descriptor) in &facts.descriptors {
            if let Some(path) = read_only_name(layout, descriptor) {
                view.reopened.push((*number, path.into()));
            }
        }
        Ok(view)
    }
}

/// The step that makes a file or directory of `/proc` empty, if this kernel has it.
fn cover(path: &Path, resolver: &mut Resolver) -> Result<Option<Step>, Error> {
    let target = relative(path)?;
    Ok(match resolver.kind(path) {
        None => None,
        Some(FileType::Directory) => Some(Step::Create {
            kind: c"tmpfs".into(),
            options: c"mode=555".into(),
            flags: MountFlags::RDONLY.bits(),
            target,
            access: 0,
        }),
        Some(_) => Some(Step::Attach {
            source: c"/dev/null".into(),
            target,
            attributes: MountAttrFlags::MOUNT_ATTR_RDONLY.bits(),
        }),
    })
}

/// Where the view has the device behind `descriptor` on a read-only mount.
fn read_only_name<'a>(layout: &'a Layout, descriptor: &Descriptor) -> Option<&'a PathBuf> {
    let device = descriptor.device.as_ref()?;
    let item = layout.items.iter().find(|item| {
        matches!(&item.source, Source::Host(source) if source == device)
            && item.is_system()
            && item.enforced_by == EnforcedBy::Kernel
    })?;
    Some(&item.path).filter(|_| descriptor.can_be_reopened)
}

fn mount_steps(layout: &Layout) -> Result<Vec<Step>, Error> {
    let root = &layout.items[0];
    let is_empty_root = root.source == Source::Scaffold || root.enforced_by == EnforcedBy::Agent;
    let traps_changes = |item| of_rights(layout, item).contains(Traps::CHANGE);
    let mut rounds = Rounds {
        traps_changes: layout.items.iter().any(traps_changes),
        ..Rounds::default()
    };
    // Whether each item is a scaffold in the root's file system.
    let mut in_root = vec![is_empty_root];
    for item in &layout.items[1..] {
        let parent = item.parent.unwrap_or(0);
        in_root.push(in_root[parent] && item.source == Source::Scaffold);
        if item.enforced_by != EnforcedBy::Agent {
            rounds.make_name(item, in_root[parent])?;
            rounds.mount(item, &layout.items[parent], in_root[parent])?;
        }
    }
    if is_empty_root {
        rounds.early.insert(0, Step::EmptyRoot);
        let (target, recursive) = (c".".into(), true);
        rounds.early.push(Step::Seal { target, recursive });
    } else {
        let attributes = attributes(root);
        rounds.early.insert(0, Step::HostRoot { attributes });
    }
    let steps = [rounds.early, rounds.late, rounds.last];
    Ok(steps.into_iter().flatten().collect())
}

fn attributes(item: &Item) -> u32 {
    let mut attributes = MountAttrFlags::MOUNT_ATTR_NOSUID;
    if item.enforced_by != EnforcedBy::Kernel
        || !item.reach.intersects(Rights::CHMOD | Rights::CREATE_FILE)
    {
        attributes |= MountAttrFlags::MOUNT_ATTR_RDONLY;
    }
    if !item.is_system() && !item.reach.contains(Rights::EXEC) {
        attributes |= MountAttrFlags::MOUNT_ATTR_NOEXEC;
    }
    attributes.bits()
}

fn relative(path: &Path) -> Result<CString, Error> {
    c_string(path.strip_prefix("/").unwrap_or(path))
}

impl Rounds {
    fn make_name(&mut self, item: &Item, in_root: bool) -> Result<(), Error> {
        if item.placement != Placement::Made {
            return Ok(());
        }
        let path = relative(&item.path)?;
        let step = match &item.source {
            Source::Link(text) => Step::Link {
                path,
                text: c_string(text)?,
            },
            Source::Copy(content) => Step::Write {
                path,
                content: content.clone(),
            },
            _ if item.is_directory() => Step::Directory(path),
            _ => Step::File(path),
        };
        if in_root {
            self.early.push(step);
        } else {
            self.late.push(step);
        }
        Ok(())
    }

    fn mount(&mut self, item: &Item, parent: &Item, in_root: bool) -> Result<(), Error> {
        let target = relative(&item.path)?;
        let create = |kind: &CStr, options: &CStr, flags: MountFlags| Step::Create {
            kind: kind.into(),
            options: options.into(),
            flags: (flags | MountFlags::NOSUID).bits(),
            target: target.clone(),
            access: landlock::access(item.reach).bits(),
        };
        let attach = |source| Step::Attach {
            source,
            target: target.clone(),
            attributes: attributes(item),
        };
        let is_same = item.placement == Placement::Same;
        let stays = !parent.is_writable() || self.traps_changes;
        let step = match &item.source {
            // It is missing, and the agent keeps it from being made.
            _ if item.kind.is_none() => return Ok(()),
            // A directory on the way to a grant needs a mount only where it could be renamed.
            // Nothing can be renamed across one.
            Source::Host(_) if is_same && stays && attributes(item) == attributes(parent) => {
                return Ok(());
            }
            Source::Host(source) if item.is_system() && in_root => {
                let source = c_string(source)?;
                self.early.push(Step::Bind { source, target });
                return Ok(());
            }
            Source::Host(source) => attach(c_string(source)?),
            Source::Link(_) if is_same && parent.is_writable() => attach(target.clone()),
            Source::Scaffold if parent.source != Source::Scaffold && !in_root => {
                let (target, recursive) = (target.clone(), false);
                self.last.push(Step::Seal { target, recursive });
                create(c"tmpfs", c"mode=755", MountFlags::NODEV)
            }
            Source::Private => create(c"tmpfs", c"mode=1777", MountFlags::NODEV),
            Source::Ptys => create(c"devpts", c"ptmxmode=666,mode=600", MountFlags::NOEXEC),
            // Read-only, since root needs no capability to write `/proc/sys`. The keeper cannot be
            // traced from inside, and so is hidden.
            Source::Proc => {
                let flags = MountFlags::NODEV | MountFlags::NOEXEC | MountFlags::RDONLY;
                create(c"proc", c"hidepid=ptraceable", flags)
            }
            Source::Scaffold | Source::Link(_) | Source::Copy(_) => return Ok(()),
        };
        self.late.push(step);
        Ok(())
    }
}
