//! The sandbox's tree under one engine: what is at each path, and who enforces its rights.

mod defaults;
mod enforcement;
mod item;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ancho_policy::{Authority, Engine, Grant, Rights};
use rustix::fs::FileType;

pub(crate) use self::enforcement::{ATTRIBUTES, MODE_AND_TIMES};
pub use self::item::{EnforcedBy, Item, Placement};
use crate::Resolver;
use crate::maps::{map_over, rebased};
use crate::requests::{Origin, Request, Requests, Source};

/// What a layout depends on besides the requests.
#[derive(Clone, Debug)]
pub struct Setting {
    pub(crate) engine: Engine,
    /// The program's working directory.
    pub(crate) directory: PathBuf,
    /// The terminal among the program's descriptors.
    pub(crate) terminal: Option<PathBuf>,
    /// The `lean` engine's `TMPDIR`, to make in the scratch directory.
    pub temporary: Option<PathBuf>,
    pub(crate) is_bare: bool,
    /// The user's groups that the engine cannot map.
    pub(crate) unmapped_groups: Vec<u32>,
}

/// The paths of a sandbox, and the rights at each.
#[derive(Debug)]
pub struct Layout {
    /// Parents first. The first is the root.
    pub items: Vec<Item>,
    pub(crate) authority: Authority,
    pub(crate) engine: Engine,
}

/// A layout that is being made.
struct Builder<'a> {
    layout: Layout,
    setting: &'a Setting,
    is_nested: bool,
    resolver: &'a mut Resolver,
}

impl Layout {
    /// Lays `requests` out, with what the engine adds.
    pub fn new(requests: &Requests, setting: &Setting, resolver: &mut Resolver) -> Layout {
        // Of the requests for one path the last counts. Each says whether it is incidental: wanted
        // only where it covers nothing.
        let mut wanted: BTreeMap<&Path, (&Request, bool)> = BTreeMap::new();
        let start = Request::scaffold();
        wanted.insert(&setting.directory, (&start, true));
        let defaults = defaults::requests(setting, resolver);
        wanted.extend(defaults.iter().map(|(path, it)| (&**path, (it, false))));
        wanted.retain(|path, _| map_over(&requests.maps, path).is_none());
        for (path, request) in &requests.by_path {
            wanted.insert(path, (request, request.origin == Origin::Protection));
        }
        let pinned = requests.pinned.values();
        let pins: Vec<_> = pinned.map(|text| Request::link(text, true)).collect();
        for (path, pin) in requests.pinned.keys().zip(&pins) {
            wanted.insert(path, (pin, !requests.by_path.contains_key(path)));
        }

        let mut builder = Builder {
            layout: Layout {
                items: Vec::new(),
                authority: Authority::default(),
                engine: setting.engine,
            },
            setting,
            is_nested: requests.is_nested,
            resolver,
        };
        // In the order of `Path`, each directory comes directly before all that is beneath it.
        for (path, (request, is_incidental)) in wanted {
            builder.add(path, request, is_incidental);
        }
        let mut layout = builder.layout;
        for pattern in &requests.denials {
            layout.authority.deny(pattern);
        }
        layout.leave_holders_of_programs_to_agent();
        layout
    }

    /// The nearest item at or above `path`.
    pub(crate) fn holder_of(&self, path: &Path) -> Option<&Item> {
        self.items.iter().rfind(|it| path.starts_with(&it.path))
    }

    pub(crate) fn parent_of(&self, item: &Item) -> Option<&Item> {
        item.parent.map(|index| &self.items[index])
    }

    /// What the host has at `path`, going by the item `parent`.
    fn on_host(&self, parent: usize, path: &Path) -> Option<PathBuf> {
        let parent = &self.items[parent];
        match &parent.source {
            Source::Host(source) => Some(rebased(path, &parent.path, source)),
            _ => None,
        }
    }

    /// Whether the items so far already give all that `request` asks for, and no more than it allows.
    fn already_gives(&self, path: &Path, request: &Request) -> bool {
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
}

impl Builder<'_> {
    /// Adds a request, unless it changes nothing.
    fn add(&mut self, path: &Path, request: &Request, is_incidental: bool) {
        let items = &self.layout.items;
        let mut line = std::iter::successors(items.len().checked_sub(1), |at| items[*at].parent);
        let Some(parent) = line.find(|at| path.starts_with(&items[*at].path)) else {
            return self.push(path, request, None, Placement::Made);
        };
        if !items[parent].is_directory()
            || matches!(items[parent].source, Source::Proc | Source::Ptys)
        {
            return;
        }
        let is_same = match (self.layout.on_host(parent, path), &request.source) {
            (Some(real), Source::Host(source)) => real == *source,
            (Some(real), Source::Link(text)) => self.resolver.is_link(&real, text),
            (Some(real), Source::Scaffold) => is_incidental && self.is_directory(&real),
            _ => false,
        };
        let is_needless = if is_same {
            (is_incidental || !self.is_nested) && self.layout.already_gives(path, request)
        } else {
            is_incidental && request.source != Source::Scaffold
        };
        if is_needless {
            return;
        }
        let parent = self.add_way(parent, path);
        let placement = match self.layout.items[parent].source {
            Source::Host(_) if is_same => Placement::Same,
            Source::Host(_) => Placement::Covers,
            _ => Placement::Made,
        };
        self.push(path, request, Some(parent), placement);
    }

    fn is_directory(&mut self, on_host: &Path) -> bool {
        self.resolver.kind(on_host) == Some(FileType::Directory)
    }

    /// Adds the directories between the item `parent` and `path`, and returns the last. In a
    /// writable directory they are items so that they cannot be renamed.
    fn add_way(&mut self, mut parent: usize, path: &Path) -> usize {
        let top = &self.layout.items[parent].path;
        let way: Vec<&Path> = path
            .ancestors()
            .skip(1)
            .take_while(|it| it != top)
            .collect();
        for directory in way.into_iter().rev() {
            let (request, placement) = match self.layout.on_host(parent, directory) {
                Some(real) if self.is_directory(&real) => {
                    let request = Request {
                        source: Source::Host(real),
                        kind: Some(FileType::Directory),
                        privileges: Vec::new(),
                        replaces: false,
                        origin: Origin::Tool,
                    };
                    (request, Placement::Same)
                }
                Some(_) => (Request::scaffold(), Placement::Covers),
                None => (Request::scaffold(), Placement::Made),
            };
            self.push(directory, &request, Some(parent), placement);
            parent = self.layout.items.len() - 1;
        }
        parent
    }

    fn push(
        &mut self,
        path: &Path,
        request: &Request,
        parent: Option<usize>,
        placement: Placement,
    ) {
        let layout = &mut self.layout;
        for privileges in &request.privileges {
            let mut grant = Grant::new(path, privileges.clone());
            // Rights on one tree say nothing of another that is put within it.
            grant.additive = !request.replaces && placement == Placement::Same;
            layout.authority.grant(&grant);
        }
        let place = layout.authority.at(path);
        let holder = parent.map(|parent| &layout.items[parent]);
        let mut item = Item {
            path: path.to_owned(),
            source: request.source.clone(),
            kind: request.kind,
            origin: request.origin,
            placement,
            enforced_by: EnforcedBy::Kernel,
            is_slot: false,
            has_unmapped_group: false,
            reach: place.reach(),
            above: holder.map(|it| it.above | it.reach).unwrap_or_default(),
            parent,
        };
        if !item.is_directory() {
            item.reach = place.rights();
        }
        item.reach &= item.relevant();
        if let Source::Host(source) = &item.source {
            let groups = &self.setting.unmapped_groups;
            let is_unmapped = || {
                let entry = self.resolver.files().entry(source);
                entry.is_ok_and(|entry| groups.contains(&entry.group))
            };
            item.has_unmapped_group = holder.is_some_and(|it| it.has_unmapped_group)
                || !item.is_system() && item.is_writable() && is_unmapped();
        }
        layout.choose_enforcement(&mut item, self.resolver);
        layout.items.push(item);
    }
}
