//! The names in scope, and what each function must capture to reach them.
//!
//! A function copies only the values that it names, so it keeps no other descriptor open. Local
//! functions that name each other form a group and reach each other through it: capturing each
//! other would make a cycle that reference counting never frees.

use std::collections::BTreeMap;

use crate::syntax::{Name, Place};

/// Which function definition of which block.
#[derive(Clone, Copy)]
pub struct Member {
    pub block: usize,
    pub index: usize,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub place: Place,
    pub member: Option<Member>,
    pub is_assignable: bool,
}

#[derive(Default)]
struct FunctionScope {
    member: Option<Member>,
    blocks: Vec<BTreeMap<Name, Entry>>,
    /// Where each captured value comes from, and the index of each by its name.
    captures: Vec<Place>,
    captured: BTreeMap<Name, usize>,
    slot_count: usize,
}

#[derive(Default)]
pub struct Scopes {
    /// The functions around the current one, outermost first.
    outer: Vec<FunctionScope>,
    current: FunctionScope,
    /// For each block, the pairs of its functions where one names the other.
    links: Vec<Vec<(usize, usize)>>,
    depth: usize,
}

impl Entry {
    pub fn at(place: Place) -> Entry {
        Entry {
            place,
            member: None,
            is_assignable: false,
        }
    }
}

impl FunctionScope {
    fn entry(&self, name: Name) -> Option<Entry> {
        self.blocks
            .iter()
            .rev()
            .find_map(|block| block.get(name))
            .copied()
    }

    fn capture(&mut self, name: Name, from: Place) -> Place {
        Place::Captured(*self.captured.entry(name).or_insert_with(|| {
            self.captures.push(from);
            self.captures.len() - 1
        }))
    }
}

impl Scopes {
    pub fn enter_function(&mut self, member: Option<Member>) {
        let inner = FunctionScope {
            member,
            ..FunctionScope::default()
        };
        self.outer.push(std::mem::replace(&mut self.current, inner));
    }

    /// Returns what the function captures, and how many slots it needs.
    pub fn leave_function(&mut self) -> (Vec<Place>, usize) {
        let inner = std::mem::replace(&mut self.current, self.outer.pop().unwrap_or_default());
        self.depth -= inner.blocks.len();
        (inner.captures, inner.slot_count)
    }

    /// Returns the new block's number.
    pub fn enter_block(&mut self) -> usize {
        self.current.blocks.push(BTreeMap::new());
        self.depth += 1;
        self.links.push(Vec::new());
        self.links.len() - 1
    }

    pub fn leave_block(&mut self) {
        self.current.blocks.pop();
        self.depth -= 1;
    }

    /// How many blocks are open, in all functions.
    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn slot_count(&self) -> usize {
        self.current.slot_count
    }

    pub fn new_slot(&mut self) -> Place {
        self.current.slot_count += 1;
        Place::Local(self.current.slot_count - 1)
    }

    /// Adds `name` to the innermost block, and tells whether it is new there.
    pub fn declare(&mut self, name: Name, entry: Entry) -> bool {
        self.current
            .blocks
            .last_mut()
            .is_some_and(|block| block.insert(name, entry).is_none())
    }

    pub fn assignable(&self, name: Name) -> Option<Place> {
        self.current
            .entry(name)
            .filter(|entry| entry.is_assignable)
            .map(|entry| entry.place)
    }

    pub fn find(&mut self, name: Name) -> Option<Place> {
        if let Some(entry) = self.current.entry(name) {
            return Some(entry.place);
        }
        let mut levels = self.outer.iter().enumerate().rev();
        let (level, entry) = levels.find_map(|(level, scope)| Some((level, scope.entry(name)?)))?;
        let mut place = entry.place;
        if matches!(place, Place::Global(_)) {
            return Some(place);
        }
        for scope in self.outer[level + 1..]
            .iter_mut()
            .chain([&mut self.current])
        {
            place = match (entry.member, scope.member) {
                (Some(named), Some(naming)) if named.block == naming.block => {
                    self.links[named.block].push((named.index, naming.index));
                    Place::Sibling(named.index)
                }
                _ => scope.capture(name, place),
            };
        }
        Some(place)
    }

    /// The group of each of a block's `count` functions.
    pub fn groups(&self, block: usize, count: usize) -> Vec<usize> {
        let mut groups: Vec<usize> = (0..count).collect();
        for &(named, naming) in &self.links[block] {
            let (kept, merged) = (groups[named], groups[naming]);
            if kept == merged {
                continue;
            }
            for group in groups.iter_mut().filter(|group| **group == merged) {
                *group = kept;
            }
        }
        groups
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        let blocks = self
            .outer
            .iter()
            .chain([&self.current])
            .flat_map(|scope| &scope.blocks);
        blocks.flat_map(|block| block.keys().copied())
    }
}
