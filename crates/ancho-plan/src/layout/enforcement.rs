//! Choosing who enforces the rights on each item.

use ancho_policy::{Engine, Rights};
use rustix::fs::FileType;

use super::{EnforcedBy, Item, Layout, Placement};
use crate::Resolver;
use crate::requests::{Origin, Source};

/// Two groups of rights to change a file's metadata, in which Landlock has no say. Programs use the
/// first all the time.
pub(crate) const MODE_AND_TIMES: Rights = Rights::CHMOD.union(Rights::CHTIMES);
pub(crate) const ATTRIBUTES: Rights = Rights::CHOWN
    .union(Rights::CHFLAGS)
    .union(Rights::WRITE_EXTATTR);
/// The rights that a view can withhold while the kernel makes every lookup, open and change of a
/// name: by trapping a few other calls, by a mount's flag, or because no call takes them.
const INCIDENTAL: Rights = MODE_AND_TIMES
    .union(ATTRIBUTES)
    .union(Rights::READ_EXTATTR)
    .union(Rights::CHDIR)
    .union(Rights::EXEC)
    .union(Rights::PATH)
    .union(Rights::CLOSE);

impl Layout {
    /// Sets [`Item::is_slot`] and [`Item::enforced_by`] for the next item.
    pub(super) fn choose_enforcement(&self, item: &mut Item, resolver: &mut Resolver) {
        let directory = self.authority.at(item.path.parent().unwrap_or(&item.path));
        let directory = directory.rights();
        let is_replaceable =
            item.kind == Some(FileType::RegularFile) && item.reach.contains(Rights::FILE);
        let is_like_neighbours = item.placement == Placement::Same
            && directory.contains(Rights::CREATE_FILE | Rights::UNLINK_FILE);
        let is_creatable = item.kind.is_none() && item.origin != Origin::Protection;
        item.is_slot = is_creatable || is_replaceable && !is_like_neighbours;

        // A mount point cannot be removed or renamed.
        let could_lose_its_name = directory.intersects(Rights::UNLINK_FILE | Rights::RENAME_FROM)
            && (item.reach).intersects(Rights::UNLINK | Rights::LINK | Rights::RENAME);
        item.enforced_by = if item.is_slot
            || self.is_within_agents(item)
            || !self.can_be_mounted(item, resolver)
        {
            EnforcedBy::Agent
        } else if item.is_system() || self.is_read_only_or_writable(item) {
            EnforcedBy::Kernel
        } else if !item.is_directory() && item.reach.contains(Rights::STAT) && !could_lose_its_name
        {
            EnforcedBy::KernelReads
        } else {
            EnforcedBy::Agent
        };
    }

    fn is_within_agents(&self, item: &Item) -> bool {
        let parent = self.parent_of(item);
        parent.is_some_and(|parent| parent.enforced_by == EnforcedBy::Agent)
    }

    fn can_be_mounted(&self, item: &Item, resolver: &mut Resolver) -> bool {
        let Some(parent) = item.parent else {
            return true;
        };
        // A second mount of the host's root would bring the half-built view, and the host's `/proc`.
        if matches!(&item.source, Source::Host(source) if source.parent().is_none()) {
            return false;
        }
        if item.placement != Placement::Covers {
            return true;
        }
        // The mount would vanish, and show what it covers, if the user renamed a file onto that.
        let mut holders = std::iter::successors(self.parent_of(item), |it| self.parent_of(it));
        let covers_system = item.is_system() || holders.any(|it| it.is_on_host() && it.is_system());
        let covered = self.on_host(parent, &item.path);
        let covered = covered.and_then(|path| resolver.kind(&path));
        covers_system
            && !matches!(item.source, Source::Link(_) | Source::Copy(_))
            && covered.is_some_and(|kind| kind.is_dir() == item.is_directory())
    }

    /// Whether the item's rights are those of `--read` or of `--write`. In a view, a directory may
    /// lack the [`INCIDENTAL`] ones.
    fn is_read_only_or_writable(&self, item: &Item) -> bool {
        let place = self.authority.at(&item.path);
        let has_exactly = |rights: Rights| {
            item.reach == rights & item.relevant()
                && (!item.is_directory() || place.covers(&rights.into()))
        };
        let has_nearly = |rights: Rights| {
            self.engine == Engine::View
                && item.is_directory()
                && rights.contains(item.reach)
                && INCIDENTAL.contains(rights - item.reach)
                && place.covers(&item.reach.into())
        };
        [Rights::READ_ONLY, Rights::READ_WRITE]
            .into_iter()
            .any(|rights| has_exactly(rights) || has_nearly(rights))
    }

    /// The kernel executes a file of the agent's where it finds one, which a `noexec` mount around
    /// it would refuse. Such a mount is left to the agent too, with all that it holds.
    pub(super) fn leave_holders_of_programs_to_agent(&mut self) {
        let items = &mut self.items;
        for index in 0..items.len() {
            let item = &items[index];
            if item.enforced_by != EnforcedBy::Agent || !item.reach.contains(Rights::EXEC) {
                continue;
            }
            let mut above = item.parent;
            while let Some(holder) = above {
                let holder = &mut items[holder];
                if !holder.is_system() && !holder.reach.contains(Rights::EXEC) {
                    holder.enforced_by = EnforcedBy::Agent;
                }
                above = holder.parent;
            }
        }
        for index in 0..self.items.len() {
            if self.is_within_agents(&self.items[index]) {
                self.items[index].enforced_by = EnforcedBy::Agent;
            }
        }
    }
}
