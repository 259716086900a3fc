//! The sandbox's tree under one engine: what is at each path, and how much of it the kernel can
//! enforce alone.

mod own;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ancho_policy::{Authority, Engine, Grant, Rights};
use rustix::fs::FileType;

use self::own::own_requests;
use super::survey::{Request, Source, Survey, rebased};

/// The rights to change what is known of a file, in which Landlock has no say.
pub(super) const METADATA: Rights = Rights::CHMOD
    .union(Rights::CHOWN)
    .union(Rights::CHTIMES)
    .union(Rights::CHFLAGS)
    .union(Rights::WRITE_EXTATTR);
/// The rights that a view can withhold while the kernel makes every lookup, open and change of a
/// name: by trapping a few other calls, by a mount's flag, or because no call takes them.
const INCIDENTAL: Rights = METADATA
    .union(Rights::READ_EXTATTR)
    .union(Rights::CHDIR)
    .union(Rights::EXEC)
    .union(Rights::PATH)
    .union(Rights::CLOSE);

/// How closely mounts and Landlock can say what is allowed on an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    /// It is read-only, or fully writable. In a view, a directory may lack the [`INCIDENTAL`] rights.
    Exact,
    /// The kernel can show the file, and the agent must make every change to it.
    Shown,
    /// Not at all. The agent makes every call that names it.
    Served,
}

/// What holds an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holder {
    /// A scaffold or a private directory, in which the item's name has to be made.
    Made,
    /// A host directory, in which the item is what has that name anyway.
    Same,
    /// A host directory, whose own entry of that name the item covers.
    Covered,
}

/// One path of the tree.
#[derive(Debug)]
pub(super) struct Item {
    pub(super) path: PathBuf,
    pub(super) source: Source,
    /// `None` for a file that does not exist yet.
    pub(super) kind: Option<FileType>,
    pub(super) is_system: bool,
    pub(super) holder: Holder,
    pub(super) fit: Fit,
    /// Whether the sandbox may create or replace this file, though not its neighbours.
    pub(super) is_slot: bool,
    /// Every right that holds here or beneath.
    pub(super) reach: Rights,
    /// The rights of the items above. Landlock's rules only add, so it allows these here too.
    pub(super) above: Rights,
    /// The index of the nearest item above.
    pub(super) parent: Option<usize>,
}

impl Item {
    pub(super) fn is_directory(&self) -> bool {
        self.kind == Some(FileType::Directory)
    }

    pub(super) fn is_writable(&self) -> bool {
        !Rights::READ_ONLY.contains(self.reach)
    }

    /// The rights that can matter to an item of this type.
    pub(super) fn relevant(&self) -> Rights {
        match self.kind {
            Some(FileType::Directory) => Rights::READ_WRITE,
            _ => Rights::FILE,
        }
    }
}

#[derive(Debug)]
pub(super) struct Layout {
    /// Parents first. The first is the root.
    pub(super) items: Vec<Item>,
    pub(super) authority: Authority,
    keeps_all: bool,
    is_view: bool,
}

/// What a layout needs to know besides the policy.
pub(super) struct Surroundings<'a> {
    pub(super) engine: Engine,
    pub(super) directory: &'a Path,
    /// The terminal among the program's descriptors.
    pub(super) terminal: Option<&'a Path>,
    /// The `lean` engine's `TMPDIR`.
    pub(super) temporary: Option<&'a Path>,
    pub(super) bare: bool,
}

impl Layout {
    pub(super) fn new(survey: &Survey, surroundings: &Surroundings<'_>) -> Layout {
        let own = own_requests(survey, surroundings);
        let mut requests: BTreeMap<&Path, &Request> = own
            .iter()
            .map(|(path, request)| (path.as_path(), request))
            .collect();
        requests.extend(
            survey
                .requests
                .iter()
                .map(|(path, request)| (path.as_path(), request)),
        );
        let pins: Vec<_> = survey
            .pinned
            .iter()
            .map(|(path, text)| {
                (
                    path,
                    Request {
                        replaces: true,
                        ..Request::link(text)
                    },
                )
            })
            .collect();
        requests.extend(pins.iter().map(|(path, request)| (path.as_path(), request)));
        let mut layout = Layout {
            items: Vec::with_capacity(2 * requests.len()),
            authority: Authority::default(),
            keeps_all: survey.keeps_all,
            is_view: surroundings.engine == Engine::View,
        };
        for (path, request) in requests {
            let is_only_a_pin =
                survey.pinned.contains_key(path) && !survey.requests.contains_key(path);
            layout.add(
                path,
                request,
                is_only_a_pin
                    || path == surroundings.directory && request.source == Source::Scaffold,
            );
        }
        survey
            .denials
            .iter()
            .for_each(|pattern| layout.authority.deny(pattern));
        layout.serve_what_holds_served_programs();
        layout
    }

    /// The kernel executes a served file where it finds one, which a mount without execute
    /// permission would refuse.
    fn serve_what_holds_served_programs(&mut self) {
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
        for index in 0..items.len() {
            if items[index].parent.map(|parent| items[parent].fit) == Some(Fit::Served) {
                items[index].fit = Fit::Served;
            }
        }
    }

    /// The nearest item above `path`, which sorts after every item so far.
    fn parent_of(&self, path: &Path) -> Option<usize> {
        let mut line = std::iter::successors(self.items.len().checked_sub(1), |index| {
            self.items[*index].parent
        });
        line.find(|index| path.starts_with(&self.items[*index].path))
    }

    /// What the host has at `path`, going by the item `parent`.
    fn on_host(&self, parent: usize, path: &Path) -> Option<PathBuf> {
        match &self.items[parent] {
            Item {
                source: Source::Host(source),
                path: start,
                ..
            } => Some(rebased(path, start, source)),
            _ => None,
        }
    }

    /// Adds a request, unless it changes nothing. One that is `incidental` never covers anything.
    fn add(&mut self, path: &Path, request: &Request, incidental: bool) {
        let Some(parent) = self.parent_of(path) else {
            return self.push(path, request, None, Holder::Made);
        };
        let on_host = self.on_host(parent, path);
        let is_same = on_host
            .as_ref()
            .is_some_and(|on_host| match &request.source {
                Source::Host(source) => source == on_host,
                Source::Link(text) => std::fs::read_link(on_host).is_ok_and(|there| there == *text),
                Source::Scaffold => incidental && on_host.is_dir(),
                _ => false,
            });
        let is_closed = !self.items[parent].is_directory()
            || matches!(self.items[parent].source, Source::Proc | Source::Ptys);
        if is_closed
            || is_same && (incidental || !self.keeps_all) && self.changes_nothing(path, request)
            || !is_same && incidental && request.source != Source::Scaffold
        {
            return;
        }
        let parent = self.add_way(parent, path);
        let holder = match self.items[parent].source {
            Source::Host(_) if is_same => Holder::Same,
            Source::Host(_) => Holder::Covered,
            _ => Holder::Made,
        };
        self.push(path, request, Some(parent), holder);
    }

    fn changes_nothing(&self, path: &Path, request: &Request) -> bool {
        let place = self.authority.at(path);
        let directory = self.authority.at(path.parent().unwrap_or(path));
        match request.source {
            Source::Link(_) => {
                place.is_visible()
                    && (!request.replaces || Rights::READ_ONLY.contains(directory.reach()))
            }
            Source::Scaffold => place.is_visible(),
            _ => {
                let is_given = |held| request.privileges.iter().any(|given| given.covers(held));
                request.privileges.iter().all(|given| place.covers(given))
                    && (!request.replaces || place.held().iter().all(is_given))
                    && (request.kind.is_some() || directory.rights().contains(Rights::CREATE_FILE))
            }
        }
    }

    /// Adds the directories between the item `parent` and `path`, and returns the last. In a
    /// writable directory they are items so that they stay in place.
    fn add_way(&mut self, mut parent: usize, path: &Path) -> usize {
        let way: Vec<&Path> = path
            .ancestors()
            .skip(1)
            .take_while(|directory| *directory != self.items[parent].path)
            .collect();
        for directory in way.into_iter().rev() {
            let (request, holder) = match self.on_host(parent, directory) {
                Some(real)
                    if rustix::fs::lstat(&real)
                        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir()) =>
                {
                    (
                        Request {
                            privileges: Vec::new(),
                            is_system: false,
                            ..Request::system(
                                Source::Host(real),
                                FileType::Directory,
                                Rights::empty(),
                            )
                        },
                        Holder::Same,
                    )
                }
                Some(_) => (Request::scaffold(), Holder::Covered),
                None => (Request::scaffold(), Holder::Made),
            };
            self.push(directory, &request, Some(parent), holder);
            parent = self.items.len() - 1;
        }
        parent
    }

    fn push(&mut self, path: &Path, request: &Request, parent: Option<usize>, holder: Holder) {
        for privileges in &request.privileges {
            let grant = Grant::new(path, privileges.clone());
            // Rights on one tree say nothing of another that is put within it.
            self.authority
                .grant(&if request.replaces || holder != Holder::Same {
                    grant
                } else {
                    grant.additive()
                });
        }
        let place = self.authority.at(path);
        let holding = parent.map(|parent| &self.items[parent]);
        let mut item = Item {
            path: path.to_owned(),
            source: request.source.clone(),
            kind: request.kind,
            is_system: request.is_system,
            holder,
            fit: Fit::Exact,
            is_slot: false,
            reach: place.reach(),
            above: holding
                .map(|item| item.above | item.reach)
                .unwrap_or_default(),
            parent,
        };
        item.reach = if item.is_directory() {
            item.reach
        } else {
            place.rights()
        } & item.relevant();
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
        let is_exact = item.is_system
            || [Rights::READ_ONLY, Rights::READ_WRITE]
                .into_iter()
                .any(|rights| is_plain(rights) || is_nearly(rights));
        let directory = self.authority.at(path.parent().unwrap_or(path)).rights();
        let is_replaceable =
            item.kind == Some(FileType::RegularFile) && item.reach.contains(Rights::FILE);
        let follows_its_directory =
            holder == Holder::Same && directory.contains(Rights::CREATE_FILE | Rights::UNLINK_FILE);
        item.is_slot = item.kind.is_none() || is_replaceable && !follows_its_directory;
        let has_no_place = holder == Holder::Covered
            && !parent
                .and_then(|parent| self.on_host(parent, path))
                .is_some_and(|covered| fits_over(&covered, &item));
        let could_lose_its_name = directory.intersects(Rights::UNLINK_FILE | Rights::RENAME_FROM)
            && item
                .reach
                .intersects(Rights::UNLINK | Rights::LINK | Rights::RENAME);
        item.fit = if item.is_slot
            || has_no_place
            || holding.is_some_and(|item| item.fit == Fit::Served)
        {
            Fit::Served
        } else if is_exact {
            Fit::Exact
        } else if !item.is_directory() && item.reach.contains(Rights::STAT) && !could_lose_its_name
        {
            Fit::Shown
        } else {
            Fit::Served
        };
        self.items.push(item);
    }
}

/// Whether the kernel can mount `item` on the host's `covered`.
fn fits_over(covered: &Path, item: &Item) -> bool {
    let kind = rustix::fs::lstat(covered).map(|stat| FileType::from_raw_mode(stat.st_mode));
    !matches!(item.source, Source::Link(_) | Source::Copy(_))
        && kind.is_ok_and(|kind| kind.is_dir() == item.is_directory())
}
