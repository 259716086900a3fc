//! Functions with what they captured, and the variables of a running one.

use std::ops::Range;
use std::sync::OnceLock;

use super::{Shared, Value};
use crate::fault::{Fault, Result};
use crate::syntax::{Function, Place};

#[derive(Clone)]
enum Slot {
    Unset,
    Set(Value),
    /// A variable that was captured before it was set.
    Promised(Shared<OnceLock<Value>>),
}

struct Member {
    code: &'static Function,
    captured: Vec<Slot>,
}

/// Functions of one block that name each other. Each is filled in when its definition runs.
#[derive(Clone)]
pub struct Group(Shared<Vec<OnceLock<Member>>>);

#[derive(Clone)]
pub struct Closure {
    group: Group,
    index: usize,
}

pub struct Frame<'a> {
    slots: Vec<Slot>,
    running: Option<&'a Closure>,
    globals: Globals,
}

/// The imports and top-level names of every module.
pub type Globals = &'static [OnceLock<Value>];

impl Slot {
    fn get(&self) -> Option<Value> {
        match self {
            Slot::Unset => None,
            Slot::Set(value) => Some(value.clone()),
            Slot::Promised(promise) => promise.get().cloned(),
        }
    }
}

impl Group {
    pub fn new(size: usize) -> Group {
        Group(Shared::new((0..size).map(|_| OnceLock::new()).collect()))
    }
}

impl Closure {
    pub fn is(&self, other: &Closure) -> bool {
        self.group.0.is(&other.group.0) && self.index == other.index
    }

    fn member(&self) -> Option<&Member> {
        self.group.0[self.index].get()
    }

    pub fn code(&self) -> Result<&'static Function> {
        let code = self.member().map(|member| member.code);
        code.ok_or_else(|| Fault::new("this function is used before it is set"))
    }

    fn sibling(&self, index: usize) -> Value {
        Value::Closure(Closure {
            group: self.group.clone(),
            index,
        })
    }
}

impl<'a> Frame<'a> {
    pub fn new(slot_count: usize, running: Option<&'a Closure>, globals: Globals) -> Frame<'a> {
        Frame {
            slots: vec![Slot::Unset; slot_count],
            running,
            globals,
        }
    }

    fn captured(&self, index: usize) -> Option<&Slot> {
        self.running?.member()?.captured.get(index)
    }

    /// The value of a variable, unless it is not set yet.
    pub fn get(&self, place: Place) -> Option<Value> {
        match place {
            Place::Local(index) => self.slots[index].get(),
            Place::Captured(index) => self.captured(index)?.get(),
            Place::Sibling(index) => Some(self.running?.sibling(index)),
            Place::Global(index) => self.globals[index].get().cloned(),
            Place::Builtin(index) => Some(Value::Builtin(index)),
            Place::Unresolved => None,
        }
    }

    pub fn set(&mut self, place: Place, value: Value) {
        match place {
            Place::Global(index) => _ = self.globals[index].set(value),
            Place::Local(index) => {
                if let Slot::Promised(promise) = &self.slots[index] {
                    _ = promise.set(value.clone());
                }
                self.slots[index] = Slot::Set(value);
            }
            _ => unreachable!("only locals and globals are defined"),
        }
    }

    /// Drops the values in `slots`, which closes their descriptors.
    pub fn clear(&mut self, slots: &Range<usize>) {
        self.slots[slots.clone()].fill(Slot::Unset);
    }

    /// Makes `code` a function, as member `index` of `group`.
    pub fn enclose(&mut self, code: &'static Function, group: Group, index: usize) -> Value {
        let captured = code
            .captures
            .iter()
            .map(|place| self.capture(*place))
            .collect();
        group.0[index].get_or_init(|| Member { code, captured });
        Value::Closure(Closure { group, index })
    }

    fn capture(&mut self, place: Place) -> Slot {
        match place {
            Place::Local(index) => {
                if matches!(self.slots[index], Slot::Unset) {
                    self.slots[index] = Slot::Promised(Shared::new(OnceLock::new()));
                }
                self.slots[index].clone()
            }
            Place::Captured(index) => self.captured(index).cloned().unwrap_or(Slot::Unset),
            _ => self.get(place).map_or(Slot::Unset, Slot::Set),
        }
    }
}
