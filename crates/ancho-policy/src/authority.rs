//! The decision function: which rights hold at a path.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::pattern::Segment;
use crate::{Grant, Pattern, Privileges, Rights};

/// Grants and denials over absolute paths that hold no symbolic link and no `..`.
#[derive(Clone, Debug, Default)]
pub struct Authority {
    root: Node,
    denials: Vec<Vec<Segment>>,
    /// The pattern that each denial was made from.
    patterns: Vec<Pattern>,
}

/// A path that is granted, or that leads to a grant.
#[derive(Clone, Debug, Default)]
struct Node {
    children: BTreeMap<OsString, Node>,
    granted: Vec<Privileges>,
    replaces: bool,
    /// How far the denials had matched at the path that this one shows.
    aliased: Vec<Progress>,
    /// Whether it and all beneath it are the system, if that changes here.
    is_system: Option<bool>,
}

/// A denial's index, and how many of its segments have matched.
type Progress = (usize, usize);

/// What an [`Authority`] says of one path.
#[derive(Clone, Debug)]
pub struct Place<'a> {
    authority: &'a Authority,
    node: Option<&'a Node>,
    /// One entry for each grant that reaches here: each derives on its own.
    held: Vec<Privileges>,
    progress: Vec<Progress>,
    denied: bool,
    in_system: bool,
    /// Whether the denials that cover this path are all masks.
    only_masks: bool,
}

/// The names in `path`, without `/`, `.` and `..`.
pub(crate) fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    let parts = path.as_os_str().as_bytes().split(|byte| *byte == b'/');
    parts
        .filter(|part| !matches!(*part, b"" | b"." | b".."))
        .map(OsStr::from_bytes)
}

impl Authority {
    /// Adds a grant. Grants of one path are united.
    pub fn grant(&mut self, grant: &Grant) {
        let node = self.node(&grant.path);
        if node.granted.last() != Some(&grant.privileges) {
            node.granted.push(grant.privileges.clone());
        }
        node.replaces |= !grant.additive;
    }

    /// Adds a denial, which wins over every grant.
    pub fn deny(&mut self, pattern: &Pattern) {
        self.denials.push(pattern.segments());
        self.patterns.push(pattern.clone());
    }

    /// Says that `inside` shows what is at `outside`, so that the denials added so far hold under
    /// both names.
    pub fn alias(&mut self, inside: &Path, outside: &Path) {
        let place = self.at(outside);
        let (is_denied, is_masked, progress) = (place.denied, place.is_masked(), place.progress);
        if is_masked {
            self.deny(&Pattern::literal(inside).masking());
        } else if is_denied {
            self.deny(&Pattern::literal(inside));
        }
        self.node(inside).aliased = progress;
    }

    /// Says whether `path` is the system, in which a pattern that starts with `**` matches nothing.
    pub fn set_system(&mut self, path: &Path, is_system: bool) {
        if self.at(path).in_system != is_system {
            self.node(path).is_system = Some(is_system);
        }
    }

    fn node(&mut self, path: &Path) -> &mut Node {
        names(path).fold(&mut self.root, |node, name| {
            node.children.entry(name.to_owned()).or_default()
        })
    }

    /// Every grant, parents first.
    pub fn grants(&self) -> Vec<Grant> {
        let (mut grants, mut rest) = (Vec::new(), vec![(Path::new("/").to_owned(), &self.root)]);
        while let Some((path, node)) = rest.pop() {
            grants.extend(node.granted.iter().map(|privileges| Grant {
                additive: !node.replaces,
                ..Grant::new(&path, privileges.clone())
            }));
            let children = node.children.iter().rev();
            rest.extend(children.map(|(name, child)| (path.join(name), child)));
        }
        grants
    }

    /// Decides `path`.
    pub fn at(&self, path: &Path) -> Place<'_> {
        let mut place = Place {
            authority: self,
            node: Some(&self.root),
            held: self.root.granted.clone(),
            progress: Vec::new(),
            denied: false,
            in_system: false,
            only_masks: true,
        };
        for denial in 0..self.denials.len() {
            place.advance((denial, 0));
        }
        for name in names(path) {
            if place.is_settled() {
                break;
            }
            place.enter(name);
        }
        place
    }
}

impl Place<'_> {
    /// Whether everything beneath this path has the same rights, so that the walk can stop.
    fn is_settled(&self) -> bool {
        let lasts = |held: &Privileges| held.is_uniform() && held.rights().contains(Rights::LOOKUP);
        self.node.is_none() && self.progress.is_empty() && self.held.iter().all(lasts)
    }

    /// Moves to the entry `name` of this directory.
    pub fn enter(&mut self, name: &OsStr) {
        self.held.retain_mut(|held| {
            if held.is_uniform() {
                return held.rights().contains(Rights::LOOKUP);
            }
            match held.derive(Rights::LOOKUP) {
                Some(derived) => *held = derived.clone(),
                None => return false,
            }
            true
        });
        self.node = self.node.and_then(|node| node.children.get(name));
        if let Some(node) = self.node {
            self.in_system = node.is_system.unwrap_or(self.in_system);
            if node.replaces {
                self.held.clear();
            }
            for granted in &node.granted {
                self.add(granted);
            }
        }
        let denials = &self.authority.denials;
        for (denial, matched) in std::mem::take(&mut self.progress) {
            let left = denials[denial].len() - matched;
            match &denials[denial][matched] {
                _ if self.authority.patterns[denial].spares(name, left) => {}
                Segment::AnyDepth => self.advance((denial, matched)),
                segment if segment.matches(name) => self.advance((denial, matched + 1)),
                _ => {}
            }
        }
        if let Some(node) = self.node {
            for progress in &node.aliased {
                self.advance(*progress);
            }
        }
    }

    /// Records that a denial has matched this far. `**` may also match no name at all.
    fn advance(&mut self, progress @ (denial, matched): Progress) {
        let Some(next) = self.authority.denials[denial].get(matched) else {
            if !self.is_spared_by(denial) {
                self.denied = true;
                self.only_masks &= self.authority.patterns[denial].is_mask();
            }
            return;
        };
        if let Err(index) = self.progress.binary_search(&progress) {
            self.progress.insert(index, progress);
            if matches!(next, Segment::AnyDepth) {
                self.advance((denial, matched + 1));
            }
        }
    }

    fn is_spared_by(&self, denial: usize) -> bool {
        self.in_system && self.authority.patterns[denial].spares_system
    }

    /// Adds privileges that do not come from a grant, such as those that a file gets when it is created.
    pub fn add(&mut self, privileges: &Privileges) {
        if !self.covers(privileges) {
            self.held.push(privileges.clone());
        }
    }

    /// The privileges of each grant that reaches here, whatever is denied.
    pub fn held(&self) -> &[Privileges] {
        &self.held
    }

    /// Whether one grant here allows all that `privileges` does.
    pub fn covers(&self, privileges: &Privileges) -> bool {
        self.held.iter().any(|held| held.covers(privileges))
    }

    /// The rights here. A denial leaves only [`Rights::LOOK`].
    pub fn rights(&self) -> Rights {
        let granted: Rights = self.held.iter().map(Privileges::rights).collect();
        if self.denied {
            granted & Rights::LOOK
        } else {
            granted
        }
    }

    /// Every right that the grants which reach here give, here or at any depth.
    pub fn reach(&self) -> Rights {
        self.held.iter().map(Privileges::reach).collect()
    }

    /// Whether a denial covers this path.
    pub fn is_denied(&self) -> bool {
        self.denied
    }

    /// Whether a denial covers this path, or could cover one beneath it.
    pub fn may_hold_denied(&self) -> bool {
        let may_match = |it: &Progress| !self.is_spared_by(it.0) || self.leads_to_grant();
        self.denied || self.progress.iter().any(may_match)
    }

    /// Whether masks, and no other denial, cover this path. It counts as denied too.
    pub fn is_masked(&self) -> bool {
        self.denied && self.only_masks
    }

    /// Whether this path is granted by name, or leads to one that is. Such a path can be seen
    /// and passed through, and cannot be moved.
    pub fn is_named(&self) -> bool {
        self.node.is_some()
    }

    /// Whether a grant is named beneath this path.
    pub fn leads_to_grant(&self) -> bool {
        self.node.is_some_and(|node| !node.children.is_empty())
    }

    /// Whether the sandbox may know that this path exists.
    pub fn is_visible(&self) -> bool {
        self.is_named() || !self.rights().is_empty()
    }

    /// Whether a denial spells out this path on its way down. A symbolic link here would make the
    /// denied path name something that the sandbox can change.
    pub fn leads_to_denial(&self) -> bool {
        self.progress.iter().any(|&(denial, matched)| {
            let around = &self.authority.denials[denial][matched.saturating_sub(1)..=matched];
            matches!(around, [Segment::Name(..), Segment::Name(..)])
        })
    }

    /// The privileges of what is created in this directory with `right`, which is
    /// [`Rights::CREATE_FILE`] or [`Rights::CREATE_DIR`]. Of several modifiers the widest
    /// decides, and those that cannot be compared are never merged.
    pub fn created(&self, right: Rights) -> Option<&Privileges> {
        let offered = self.held.iter().filter_map(|held| held.derive(right));
        offered.reduce(|best, next| if next.covers(best) { next } else { best })
    }

    /// Whether an object would gain nothing by getting the name `to`: no right, and for a
    /// directory, no change in which of its entries are denied.
    pub fn gains_nothing_at(&self, to: &Place<'_>, is_directory: bool) -> bool {
        if !is_directory {
            return self.rights().contains(to.rights() & Rights::FILE);
        }
        self.progress == to.progress && to.held.iter().all(|held| self.covers(held))
    }
}
