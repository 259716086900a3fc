//! When the filter may let `openat2` through for paths beneath a directory that the program holds.
//!
//! The kernel then shows the names and metadata beneath each such directory, and Landlock alone
//! judges the open. `docs/architecture.md` has the argument of which these tests are one part.

use std::path::Path;

use ancho_policy::{Authority, Engine, Rights};

use crate::host::HostFacts;
use crate::landlock::access;
use crate::layout::{EnforcedBy, Item, Placement};
use crate::maps::rebased;
use crate::requests::Source;
use crate::{MountKind, Node, Plan, Rule, RuleTarget, Run, Traps};

/// What an `O_PATH` descriptor shows of a file, and beneath a directory.
const SEEN: Rights = (Rights::STAT.union(Rights::LOOKUP)).union(Rights::READ_SYMLINK);
const READ: Rights = Rights::READ.union(Rights::CONTENTS);
const WRITE: Rights = Rights::OVERWRITE.union(Rights::CREATE_FILE);

/// The opens that the kernel may judge alone, besides those with `O_PATH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastPath {
    /// Those that read or list.
    pub reads: bool,
    /// Those that write or create.
    pub writes: bool,
}

impl Plan {
    /// Opens the fast path as far as is safe, or says why not at all. `of_grants` are the traps
    /// that the plan had before anyone asked to watch.
    pub fn open_fast_path(
        &mut self,
        run: &Run<'_>,
        facts: &HostFacts,
        of_grants: Traps,
        program: &Path,
        other_obstacle: impl FnOnce() -> Option<&'static str>,
    ) -> Result<FastPath, &'static str> {
        if self.engine == Engine::Lean || !self.traps().intersects(Traps::LOOK | Traps::OPEN) {
            return Err("the kernel makes lookups and reads already");
        } else if let Some(obstacle) = self.obstacle(run, facts).or_else(other_obstacle) {
            return Err(obstacle);
        }
        let mut fast_path = FastPath {
            reads: self.may_read_everything(),
            writes: !of_grants.intersects(Traps::OPEN | Traps::OPEN_WRITE),
        };
        self.leave_hidden_directory(run.directory, program)?;
        if self.engine == Engine::Agent {
            self.add_rules(run, &mut fast_path);
        }
        self.trap(Traps::FAST_PATH, "the fast path");
        Ok(fast_path)
    }

    #[rustfmt::skip]
    fn obstacle(&self, run: &Run<'_>, facts: &HostFacts) -> Option<&'static str> {
        let (traps, mut given) = (self.traps(), facts.descriptors.values());
        let obstacles = [
            (run.policy.no_fast_path, "--no-fast-path was given"),
            (run.is_asked, "--ask may change the grants"),
            (!run.policy.rules.is_empty(), "rules must see each call"),
            (run.requests.is_nested, "the sandbox is nested in another"),
            (traps.contains(Traps::OWNERS), "the view would hide a file's group"),
            (run.policy.network.uses_outside_unix() || given.any(|it| it.kind.is_dir() || it.is_unix_socket),
                "the program is given a directory, or a Unix socket that could bring one"),
            (!self.in_real_directories().all(|it| it.holds_throughout(&self.tree.authority, SEEN)),
                "a grant withholds +lookup, +stat or +read-symlink"),
            (self.items.iter().any(|it| self.hides_what_is_real(it)),
                "a granted directory holds a map, a file that is writable alone, or /proc, /dev or /tmp"),
            (self.shows_a_directory_twice(), "a map gives a granted directory a second name"),
        ];
        obstacles.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
    }

    /// The host's files that the program may hold as a directory, or find beneath one.
    fn in_real_directories(&self) -> impl Iterator<Item = &Item> {
        let items = self.items.iter().filter(|it| it.is_on_host());
        items.filter(|it| it.is_directory() || it.placement != Placement::Made)
    }

    /// Landlock must let a file be read in order to let it be executed, so no rule can keep one
    /// file from being read beside a program. Opens that read pass only if all may be read.
    fn may_read_everything(&self) -> bool {
        let may_be_denied = |item: &Item| match item.source {
            Source::Scaffold => self.tree.authority.at(&item.path).is_denied(),
            // It holds only what the program was allowed to make.
            Source::Private => false,
            _ => self.tree.authority.at(&item.path).may_hold_denied(),
        };
        // The rule for a slot is on its directory, into which one that the program holds may be moved.
        (self.in_real_directories()).all(|it| it.holds_throughout(&self.tree.authority, READ))
            && !self.items.iter().any(|it| it.is_slot || may_be_denied(it))
    }

    /// Whether the agent shows `item` in a real directory, where the kernel would find another file.
    fn hides_what_is_real(&self, item: &Item) -> bool {
        let Some(parent) = item.parent.map(|index| &self.items[index]) else {
            return false;
        };
        let is_mounted =
            |it: &Item| self.engine == Engine::View && it.enforced_by == EnforcedBy::Kernel;
        parent.is_on_host() && item.is_slot
            || item.placement == Placement::Covers && !(is_mounted(item) && is_mounted(parent))
    }

    /// Whether a map gives a directory, or what is in it, a second name. Landlock's rules are on
    /// files, so it would give each name the rights of both.
    fn shows_a_directory_twice(&self) -> bool {
        let shown = self.items.iter().filter_map(|item| match &item.source {
            Source::Host(source) => Some((item, source.as_path())),
            _ => None,
        });
        let holds_elsewhere = |(outer, top): (&Item, &Path), (item, source): (&Item, &Path)| {
            source.starts_with(top) && rebased(source, top, &outer.path) != item.path
        };
        let is_map =
            |(it, source): &(&Item, &Path)| it.path != *source && (it.is_directory() || it.is_slot);
        shown.clone().filter(is_map).any(|map| {
            (shown.clone()).any(|it| holds_elsewhere(map, it) || holds_elsewhere(it, map))
        })
    }

    /// Has the program start in what stands for `directory`, if the real one is not granted.
    fn leave_hidden_directory(
        &mut self,
        directory: &Path,
        program: &Path,
    ) -> Result<(), &'static str> {
        const HIDDEN: &str = "the program starts in a directory that is not granted";
        let holder = self
            .items
            .iter()
            .rfind(|it| directory.starts_with(&it.path));
        let holder = holder.ok_or(HIDDEN)?;
        let real = self.directory.as_deref().unwrap_or(directory);
        let in_view = self.engine == Engine::View;
        match (&holder.source, &self.tree.mounts.skeleton) {
            // It is entered through the agent, or in the view.
            _ if self.mapped_directory.is_some() || in_view && self.directory.is_some() => {}
            (Source::Host(source), _) if rebased(directory, &holder.path, source) == real => {}
            _ if in_view || holder.path != directory => return Err(HIDDEN),
            (Source::Host(source), _) => self.directory = Some(source.clone()),
            // The kernel must find the program as it was named, for it to be told that name.
            (Source::Scaffold, Some(skeleton)) if program.is_absolute() => {
                let stand_in = rebased(directory, Path::new("/"), skeleton);
                self.directories.push((stand_in.clone(), 0o755));
                self.directory = Some(stand_in);
            }
            _ => return Err(HIDDEN),
        }
        Ok(())
    }

    /// Without a view Landlock lets the program do no more than execute. This adds reading, and
    /// writing wherever every right holds on all that is beneath, so that any write may pass.
    fn add_rules(&mut self, run: &Run<'_>, fast_path: &mut FastPath) {
        // The tree's authority also denies the skeleton, by a path that may be in the host's `/tmp`.
        let mut denials = Authority::default();
        run.requests.denials.iter().for_each(|it| denials.deny(it));
        for item in self.items.iter().filter(|it| it.is_directory()) {
            let is_plain = |item: &Item| {
                item.holds_throughout(&self.tree.authority, Rights::READ_WRITE)
                    && !self.tree.authority.at(&item.path).may_hold_denied()
                    && !run.policy.is_edited(&item.path)
            };
            let mut beneath = self
                .items
                .iter()
                .filter(|it| it.path.starts_with(&item.path));
            let node = self.tree.mounts.node_at(&item.path);
            let (source, is_writable) = match (&item.source, node) {
                (Source::Host(source), _) => (source, beneath.all(is_plain)),
                (_, Some(Node::Mount(mount))) if mount.kind == MountKind::Private => {
                    self.directories.push((mount.source.clone(), 0o1777));
                    (&mount.source, !denials.at(&item.path).may_hold_denied())
                }
                _ => continue,
            };
            let mut rights = Rights::empty();
            rights.set(READ, fast_path.reads);
            rights.set(WRITE, is_writable);
            self.rules.push(Rule {
                target: RuleTarget::Directory(source.clone()),
                program: access(rights),
                agent: access(Rights::empty()),
            });
        }
        fast_path.writes = true;
    }
}
