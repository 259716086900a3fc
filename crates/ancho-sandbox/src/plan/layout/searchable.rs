//! Trees that are neither read-only nor fully writable, but in which anything may be looked up.
//!
//! Serving one takes every lookup of every process, wherever it leads. As a mount it takes none.
//! The agent works in that mount too, so no descriptor that it hands over leads out of the view.

use ancho_policy::Rights;

use super::{Fit, Holder, Item, Layout};
use crate::plan::survey::Source;

/// The rights that take a file from one tree to another, which no call does between two mounts.
const MOVING: Rights = Rights::LINK
    .union(Rights::ADD_LINK)
    .union(Rights::RENAME)
    .union(Rights::RENAME_FROM)
    .union(Rights::RENAME_TO);

impl Layout {
    /// Makes every served item [`Fit::Searchable`], or none: one that is left takes every lookup.
    pub(super) fn mount_what_is_searchable(&mut self) {
        let mut served = self.items.iter().filter(|item| item.fit == Fit::Served);
        if self.is_view
            && !self.keeps_all
            && served.all(|item| self.is_searchable(item))
            && !self.moves_between_trees()
        {
            let served = self.items.iter_mut().filter(|item| item.fit == Fit::Served);
            served.for_each(|item| item.fit = Fit::Searchable);
        }
    }

    /// Whether all of a searchable `item` may be read and listed.
    pub(in crate::plan) fn is_readable_throughout(&self, item: &Item) -> bool {
        self.holds_throughout(item, Rights::READ) && self.holds_throughout(item, Rights::CONTENTS)
    }

    /// Whether Landlock can say what may be read and listed of a searchable `item`.
    ///
    /// If that is not everything, a rule that lets a scaffold be listed would reach the item. So
    /// the agent opens scaffolds, and sees only the opens that have `O_DIRECTORY`. That will do
    /// for a command that is promised nothing but its grants.
    pub(in crate::plan) fn leaves_reading_to_landlock(&self, item: &Item) -> bool {
        // A rule of its own would not pass to a file that takes its name.
        let parent = item.parent.map(|parent| &self.items[parent]);
        let parent = parent.filter(|parent| parent.fit == Fit::Searchable);
        let is_all_or_none = |right: Rights, brought_by: Rights| {
            (parent.into_iter().chain([item])).all(|it| self.holds_throughout(it, right))
                || !(item.reach | item.above).intersects(brought_by)
        };
        (self.is_exact_command || self.is_readable_throughout(item))
            && is_all_or_none(Rights::READ, Rights::READ | Rights::EXEC)
            && is_all_or_none(Rights::CONTENTS, Rights::CONTENTS)
    }

    /// Whether one rule on the view's root can allow listing every directory.
    pub(in crate::plan) fn lists_everything(&self) -> bool {
        let mut searchable = self.items.iter().filter(|item| item.fit == Fit::Searchable);
        searchable.all(|item| self.holds_throughout(item, Rights::CONTENTS))
    }

    /// The item above, if it is served too. The two would be one mount.
    fn served_parent(&self, item: &Item) -> Option<&Item> {
        let parent = item.parent.map(|parent| &self.items[parent]);
        parent.filter(|parent| parent.fit == Fit::Served)
    }

    fn is_searchable(&self, item: &Item) -> bool {
        let has_a_place = match self.served_parent(item) {
            Some(_) => item.holder == Holder::Same,
            None => item.is_directory() && item.parent.is_some() && self.can_be_mounted(item),
        };
        has_a_place
            && matches!(item.source, Source::Host(_))
            && !item.is_system
            && !item.is_slot
            && !item.reach.contains(Rights::EXEC)
            && self.holds_throughout(item, Rights::STAT)
            && (!item.is_directory() || self.treats_links_alike(item))
    }

    /// A mount follows all of its links, or none.
    fn treats_links_alike(&self, directory: &Item) -> bool {
        let follows = |item: &Item| item.reach.contains(Rights::READ_SYMLINK);
        let parent = self.served_parent(directory);
        parent.is_none_or(|parent| follows(parent) == follows(directory))
            && (!follows(directory) || self.holds_throughout(directory, Rights::READ_SYMLINK))
    }

    /// Whether more than one of the trees and files that the agent finds on the host has a right
    /// to move or link.
    fn moves_between_trees(&self) -> bool {
        let moves = |item: &&Item| item.fit != Fit::Exact && item.reach.intersects(MOVING);
        let mut tops = self.items.iter().filter(moves).filter_map(|item| {
            let top = std::iter::successors(Some(item), |item| self.served_parent(item)).last();
            top.map(|top| &top.path)
        });
        tops.next()
            .is_some_and(|first| tops.any(|top| top != first))
    }
}
