//! The steps that build a layout out of mounts.

use std::ffi::{CStr, CString};
use std::path::Path;

use ancho_policy::Rights;
use rustix::mount::{MountAttrFlags as Attributes, MountFlags};

use super::layout::{Fit, Holder, Item, Layout};
use super::survey::Source;
use super::{c_string, floor};
use crate::Error;
use crate::keeper::Step;

/// The steps in three rounds, so that one call can make all of the system read-only.
#[derive(Default)]
struct Steps {
    /// In the root's own file system, before it is sealed.
    early: Vec<Step>,
    late: Vec<Step>,
    /// Sealing the scaffolds that are file systems of their own.
    last: Vec<Step>,
}

/// `served` is the working directory, if the view does not hold it because the agent serves it.
pub(super) fn steps(layout: &Layout, served: Option<&Path>) -> Result<Vec<Step>, Error> {
    let root = &layout.items[0];
    let is_empty_root = root.source == Source::Scaffold || root.fit == Fit::Served;
    let steps = Steps::of(layout, is_empty_root, |item| item.fit != Fit::Served)?;
    let here = || c".".to_owned();
    let mut all = vec![if is_empty_root {
        Step::EmptyRoot
    } else {
        Step::HostRoot {
            attributes: attributes(root),
        }
    }];
    all.extend(steps.early);
    all.extend(is_empty_root.then(|| Step::Seal {
        target: here(),
        recursive: true,
    }));
    all.extend(steps.late.into_iter().chain(steps.last));
    all.extend(reading_rules(layout)?);
    all.push(Step::Enter {
        outside: served.map(c_string).transpose()?,
    });
    Ok(all)
}

/// The rules for what is in the root's own file system. One on the root reaches all of the view.
fn reading_rules(layout: &Layout) -> Result<Vec<Step>, Error> {
    let allow = |target, rights| Step::Allow {
        target,
        access: floor::access(rights).bits(),
    };
    if floor::reads_everything(layout) {
        return Ok(vec![allow(c".".to_owned(), Rights::READ_ONLY)]);
    }
    let copies = (layout.items.iter())
        .filter(|item| matches!(item.source, Source::Copy(_)) && item.fit == Fit::Exact);
    let copies = copies.map(|item| Ok(allow(relative(&item.path)?, Rights::READ)));
    let root = [Ok(allow(c".".to_owned(), Rights::CONTENTS))];
    copies.chain(root).collect()
}

/// Whether the view has the system's loader, which the kernel must find without the agent.
pub(super) fn holds_loader(layout: &Layout) -> bool {
    let mut above = layout
        .items
        .iter()
        .filter(|item| Path::new("/usr/lib").starts_with(&item.path));
    above.all(|item| item.fit != Fit::Served)
}

pub(super) fn without_loader() -> Error {
    Error::refused("a view cannot show the system beneath a grant that is neither read nor write")
        .with_help("leave out --engine, and the agent engine keeps the same promise")
}

fn attributes(item: &Item) -> u32 {
    let mut attributes = Attributes::MOUNT_ATTR_NOSUID;
    let is_writable =
        item.fit == Fit::Exact && item.reach.intersects(Rights::CHMOD | Rights::CREATE_FILE);
    attributes.set(Attributes::MOUNT_ATTR_RDONLY, !is_writable);
    attributes.set(
        Attributes::MOUNT_ATTR_NOEXEC,
        !item.is_system && !item.reach.contains(Rights::EXEC),
    );
    attributes.bits()
}

fn relative(path: &Path) -> Result<CString, Error> {
    c_string(path.strip_prefix("/").unwrap_or(path))
}

impl Steps {
    fn of(
        layout: &Layout,
        is_empty_root: bool,
        is_wanted: impl Fn(&Item) -> bool,
    ) -> Result<Steps, Error> {
        let mut steps = Steps::default();
        // Whether each item is a scaffold in the root's file system.
        let mut in_root = vec![is_empty_root];
        for item in &layout.items[1..] {
            let parent = item.parent.unwrap_or(0);
            in_root.push(in_root[parent] && item.source == Source::Scaffold);
            if is_wanted(item) {
                steps.add(item, &layout.items[parent], in_root[parent])?;
            }
        }
        Ok(steps)
    }

    fn add(&mut self, item: &Item, parent: &Item, in_root: bool) -> Result<(), Error> {
        let target = relative(&item.path)?;
        if item.holder == Holder::Made {
            let path = target.clone();
            let round = if in_root {
                &mut self.early
            } else {
                &mut self.late
            };
            round.push(match &item.source {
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
            });
        }
        let create = |kind: &CStr, options: &CStr, flags: MountFlags| {
            let (target, access) = (target.clone(), floor::access(item.reach).bits());
            Step::Create {
                kind: kind.into(),
                options: options.into(),
                flags: (flags | MountFlags::NOSUID).bits(),
                target,
                access,
            }
        };
        match &item.source {
            // A directory on the way to a grant needs pinning only where it could be moved.
            Source::Host(_)
                if item.holder == Holder::Same
                    && !parent.is_writable()
                    && attributes(item) == attributes(parent) => {}
            Source::Host(source) if item.is_system && in_root => self.early.push(Step::Bind {
                source: c_string(source)?,
                target,
            }),
            Source::Host(source) => self.late.push(Step::Attach {
                source: c_string(source)?,
                target,
                attributes: attributes(item),
            }),
            Source::Link(_) if item.holder == Holder::Same && parent.is_writable() => {
                self.late.push(Step::Attach {
                    source: target.clone(),
                    target,
                    attributes: attributes(item),
                });
            }
            Source::Scaffold if parent.source != Source::Scaffold && !in_root => {
                self.late
                    .push(create(c"tmpfs", c"mode=755", MountFlags::NODEV));
                self.last.push(Step::Seal {
                    target,
                    recursive: false,
                });
            }
            Source::Private => self
                .late
                .push(create(c"tmpfs", c"mode=1777", MountFlags::NODEV)),
            Source::Ptys => self.late.push(create(
                c"devpts",
                c"ptmxmode=666,mode=600",
                MountFlags::NOEXEC,
            )),
            // Read-only, since root needs no capability to write `/proc/sys`. The keeper cannot be
            // traced from inside, and so is hidden.
            Source::Proc => self.late.push(create(
                c"proc",
                c"hidepid=ptraceable",
                MountFlags::NODEV | MountFlags::NOEXEC | MountFlags::RDONLY,
            )),
            Source::Scaffold | Source::Link(_) | Source::Copy(_) => {}
        }
        Ok(())
    }
}
