//! The sandbox's tree under one engine: what is at each path, and how much of it the kernel can
//! enforce alone.

mod fit;
mod own;

use std::path::{Path, PathBuf};

use ancho_policy::{Authority, Engine, Grant, Rights};
use rustix::fs::FileType;

pub(super) use self::fit::{ATTRIBUTES, Fit, MODE_AND_TIMES};
use self::own::own_requests;
use super::survey::{Request, Source, Survey};
use crate::maps::rebased;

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

    /// Whether it is a device, or a directory of them, that the policy grants.
    pub(super) fn has_devices(&self) -> bool {
        let Source::Host(source) = &self.source else {
            return false;
        };
        !self.is_system
            && match self.kind {
                Some(FileType::CharacterDevice | FileType::BlockDevice) => true,
                Some(FileType::Directory) => {
                    source.starts_with("/dev") && !source.starts_with("/dev/shm")
                }
                _ => false,
            }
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

/// The last request for each path, with every directory directly before all that is beneath it.
/// That is the order of `Path`, whose comparison is several times slower than that of bytes.
fn in_tree_order<'a>(
    requests: impl Iterator<Item = (&'a PathBuf, &'a Request)>,
) -> Vec<(&'a Path, &'a Request)> {
    let mut requests: Vec<_> = requests.map(|(path, it)| (path.as_path(), it)).collect();
    requests.reverse();
    requests.sort_by_cached_key(|(path, _)| {
        let bytes = path.as_os_str().as_encoded_bytes().iter();
        Vec::from_iter(bytes.map(|byte| if *byte == b'/' { 0 } else { *byte }))
    });
    requests.dedup_by_key(|(path, _)| path.as_os_str());
    requests
}

impl Layout {
    pub(super) fn new(survey: &Survey, surroundings: &Surroundings<'_>) -> Layout {
        let own = own_requests(survey, surroundings);
        let pin = |text: &PathBuf| Request {
            replaces: true,
            ..Request::link(text)
        };
        let pins: Vec<_> = survey
            .pinned
            .iter()
            .map(|(path, text)| (path, pin(text)))
            .collect();
        let own = own.iter().map(|(path, request)| (path, request));
        let pinned = pins.iter().map(|(path, request)| (*path, request));
        // Any other request for the working directory takes the place of this one.
        let start = (surroundings.directory.to_owned(), Request::scaffold());
        let unmapped = survey.map_over(&start.0).is_none();
        let first = unmapped.then_some((&start.0, &start.1)).into_iter();
        let requests = in_tree_order(first.chain(own).chain(&survey.requests).chain(pinned));
        let mut layout = Layout {
            items: Vec::with_capacity(2 * requests.len()),
            authority: Authority::default(),
            keeps_all: survey.keeps_all,
            is_view: surroundings.engine == Engine::View,
        };
        for (path, request) in requests {
            let is_only_a_pin =
                survey.pinned.contains_key(path) && !survey.requests.contains_key(path);
            let is_only_the_start = std::ptr::eq(request, &start.1);
            layout.add(path, request, is_only_a_pin || is_only_the_start);
        }
        survey
            .denials
            .iter()
            .for_each(|pattern| layout.authority.deny(pattern));
        layout.serve_what_holds_served_programs();
        layout
    }

    /// Whether `rights` hold on `item` and on all that is beneath it, short of other items.
    pub(super) fn holds_throughout(&self, item: &Item, rights: Rights) -> bool {
        match item.is_directory() {
            true => (self.authority.at(&item.path)).covers(&(Rights::LOOKUP | rights).into()),
            false => item.reach.contains(rights & Rights::FILE),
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
        if !item.is_directory() {
            item.reach = place.rights();
        }
        item.reach &= item.relevant();
        let directory = self.authority.at(path.parent().unwrap_or(path)).rights();
        item.is_slot = fit::is_slot(&item, directory);
        item.fit = self.fit_of(&item, &place, directory);
        self.items.push(item);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_in_the_order_of_paths_and_the_last_for_each_wins() {
        let paths = [
            "/a-b",
            "/a/b",
            "/",
            "/a",
            "/a b",
            "/a/b",
            "/a/\u{e9}",
            "/ab",
        ]
        .map(PathBuf::from);
        let requests = [0, 1, 2, 3, 4, 5, 6, 7].map(|index| Request::link(index.to_string()));
        let pairs = || paths.iter().zip(&requests);
        let mut expected = std::collections::BTreeMap::new();
        expected.extend(pairs().map(|(path, it)| (path.as_path(), &it.source)));
        let found = in_tree_order(pairs())
            .into_iter()
            .map(|(path, it)| (path, &it.source));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    }
}
