//! Immutable linked lists.

use super::{Shared, Value};

#[derive(Clone, Default)]
pub struct List(Option<Shared<Pair>>);

struct Pair {
    head: Value,
    tail: List,
    length: usize,
}

impl List {
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |pair| pair.length)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn prepend(self, head: Value) -> List {
        let length = self.len() + 1;
        List(Some(Shared::new(Pair {
            head,
            tail: self,
            length,
        })))
    }

    pub fn prepend_all(self, items: Vec<Value>) -> List {
        items.into_iter().rfold(self, List::prepend)
    }

    pub fn split(&self) -> Option<(&Value, &List)> {
        self.0.as_ref().map(|pair| (&pair.head, &pair.tail))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Value> {
        std::iter::successors(self.split(), |(_, tail)| tail.split()).map(|(head, _)| head)
    }

    pub fn to_vec(&self) -> Vec<Value> {
        self.iter().cloned().collect()
    }
}

impl FromIterator<Value> for List {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> List {
        List::default().prepend_all(items.into_iter().collect())
    }
}
