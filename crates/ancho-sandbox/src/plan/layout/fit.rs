//! How much of each item the kernel can enforce alone.

use std::path::Path;

use ancho_policy::{Place, Rights};
use rustix::fs::FileType;

use super::{Holder, Item, Layout};
use crate::plan::survey::Source;

/// The rights to change what is known of a file, in which Landlock has no say, in two groups.
/// Programs use the first all the time.
pub(in crate::plan) const MODE_AND_TIMES: Rights = Rights::CHMOD.union(Rights::CHTIMES);
pub(in crate::plan) const ATTRIBUTES: Rights = Rights::CHOWN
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

/// How closely mounts and Landlock can say what is allowed on an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::plan) enum Fit {
    /// It is read-only, or fully writable. In a view, a directory may lack the [`INCIDENTAL`] rights.
    Exact,
    /// The kernel can show the file, and the agent must make every change to it.
    Shown,
    /// Not at all. The agent makes every call that names it.
    Served,
}

/// Whether the sandbox may create or replace `item`, though not its neighbours in a `directory`
/// with those rights.
pub(super) fn is_slot(item: &Item, directory: Rights) -> bool {
    let is_replaceable =
        item.kind == Some(FileType::RegularFile) && item.reach.contains(Rights::FILE);
    let follows_its_directory = item.holder == Holder::Same
        && directory.contains(Rights::CREATE_FILE | Rights::UNLINK_FILE);
    item.kind.is_none() || is_replaceable && !follows_its_directory
}

impl Layout {
    /// The fit of a new `item` at `place`, in a `directory` with those rights.
    pub(super) fn fit_of(&self, item: &Item, place: &Place<'_>, directory: Rights) -> Fit {
        let could_lose_its_name = directory.intersects(Rights::UNLINK_FILE | Rights::RENAME_FROM)
            && (item.reach).intersects(Rights::UNLINK | Rights::LINK | Rights::RENAME);
        // A mount would go on showing the old socket after its server has restarted.
        let is_socket = item.kind == Some(FileType::Socket) && !item.is_system;
        if item.is_slot || is_socket || self.is_in_served(item) || !self.can_be_mounted(item) {
            Fit::Served
        } else if item.is_system || self.is_exact(item, place) {
            Fit::Exact
        } else if !item.is_directory() && item.reach.contains(Rights::STAT) && !could_lose_its_name
        {
            Fit::Shown
        } else {
            Fit::Served
        }
    }

    fn is_in_served(&self, item: &Item) -> bool {
        item.parent.map(|parent| self.items[parent].fit) == Some(Fit::Served)
    }

    pub(super) fn can_be_mounted(&self, item: &Item) -> bool {
        // A second mount of the host's root would bring the half-built view, and the host's `/proc`.
        let is_second_root = item.parent.is_some()
            && matches!(&item.source, Source::Host(source) if source.parent().is_none());
        let covered = || self.on_host(item.parent?, &item.path);
        !is_second_root
            && (item.holder != Holder::Covered || covered().is_some_and(|it| fits_over(&it, item)))
    }

    fn is_exact(&self, item: &Item, place: &Place<'_>) -> bool {
        let is_plain = |rights: Rights| {
            item.reach == rights & item.relevant()
                && (!item.is_directory() || place.covers(&rights.into()))
        };
        let is_nearly = |rights: Rights| {
            self.is_view
                && item.is_directory()
                && rights.contains(item.reach)
                && INCIDENTAL.contains(rights - item.reach)
                && place.covers(&item.reach.into())
        };
        [Rights::READ_ONLY, Rights::READ_WRITE]
            .into_iter()
            .any(|rights| is_plain(rights) || is_nearly(rights))
    }

    /// The kernel executes a served file where it finds one, which a mount without execute
    /// permission would refuse.
    pub(super) fn serve_what_holds_served_programs(&mut self) {
        let items = &mut self.items;
        for index in 0..items.len() {
            let is_program = items[index].reach.contains(Rights::EXEC);
            let mut above = items[index].parent;
            while let Some(holder) = above.filter(|_| is_program && items[index].fit == Fit::Served)
            {
                let holder = &mut items[holder];
                if !holder.is_system && !holder.reach.contains(Rights::EXEC) {
                    holder.fit = Fit::Served;
                }
                above = holder.parent;
            }
        }
        for index in 0..self.items.len() {
            if self.is_in_served(&self.items[index]) {
                self.items[index].fit = Fit::Served;
            }
        }
    }
}

/// Whether the kernel can mount `item` on the host's `covered`.
fn fits_over(covered: &Path, item: &Item) -> bool {
    let kind = rustix::fs::lstat(covered).map(|stat| FileType::from_raw_mode(stat.st_mode));
    !matches!(item.source, Source::Link(_) | Source::Copy(_))
        && kind.is_ok_and(|kind| kind.is_dir() == item.is_directory())
}
