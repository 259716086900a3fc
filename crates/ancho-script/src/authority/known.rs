//! What is known of a value without running anything.

use std::collections::BTreeSet;

use crate::load::Import;
use crate::syntax::Name;

#[derive(Clone, Default)]
pub struct Known {
    /// The capabilities that it may hold, in words.
    pub holds: Vec<String>,
    /// The wallets that it may hold, whose content can still grow.
    pub wallets: Vec<usize>,
    /// The text of a value that holds no authority.
    pub text: Option<String>,
    pub callee: Option<Callee>,
}

#[derive(Clone, Copy)]
pub enum Callee {
    Builtin(Name),
    Import(&'static Import),
}

/// Each of `items` once, in the order in which they first come.
fn distinct<'a, T: Ord + Clone + 'a>(items: impl Iterator<Item = &'a T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.filter(|item| seen.insert(*item)).cloned().collect()
}

impl Known {
    pub fn holding(what: impl Into<String>) -> Known {
        Known {
            holds: vec![what.into()],
            ..Known::default()
        }
    }

    pub fn written(text: String) -> Known {
        Known {
            text: Some(text),
            ..Known::default()
        }
    }

    pub fn union<'a>(parts: impl IntoIterator<Item = &'a Known, IntoIter: Clone>) -> Known {
        let parts = parts.into_iter();
        Known {
            holds: distinct(parts.clone().flat_map(|part| &part.holds)),
            wallets: distinct(parts.flat_map(|part| &part.wallets)),
            ..Known::default()
        }
    }

    /// What the builtin `name` is, before any call.
    pub fn of_builtin(name: Name) -> Known {
        let function = |holds: Option<String>| Known {
            holds: Vec::from_iter(holds),
            callee: Some(Callee::Builtin(name)),
            ..Known::default()
        };
        match name {
            "cwd" => Known::holding("the working directory"),
            "stdin" => Known::holding("standard input"),
            "stdout" => Known::holding("standard output"),
            "stderr" => Known::holding("standard error"),
            "pipe-factory" => Known::holding("the pipe factory"),
            "socket-factory" => Known::holding("the network"),
            "clock" => Known::holding("the clock"),
            "environment" => Known::holding("the environment variables"),
            "open-dir" | "open-file" => {
                function(Some(format!("`{name}`, which opens whatever you can")))
            }
            "system-wallet" => function(Some("`system-wallet`".to_owned())),
            _ => function(None),
        }
    }

    /// Roughly its bytes, which is what a copy costs.
    pub fn size(&self) -> usize {
        let texts = self.holds.iter().chain(&self.text);
        texts
            .map(|text| size_of::<String>() + text.len())
            .sum::<usize>()
            + size_of_val(&*self.wallets)
    }
}
