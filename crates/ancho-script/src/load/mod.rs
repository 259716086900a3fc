//! Loads a script and everything that it requires, without running any of it.

mod builtins;
mod loader;
mod read;
mod resolve;
mod scopes;

use std::collections::BTreeMap;

use crate::source::{Source, Span};
use crate::syntax::{File, Name, Provide};
pub use builtins::{Audience, Builtins};
pub use loader::program;

pub struct Program {
    pub main: &'static Module,
    /// Every module, each after those that it requires.
    pub modules: Vec<&'static Module>,
    pub global_count: usize,
}

pub struct Module {
    pub source: &'static Source,
    pub file: File,
    pub slot_count: usize,
    /// Its position in [`Program::modules`].
    pub index: usize,
    /// Sorted by name.
    pub imports: Vec<&'static Import>,
    /// The code that gives each top-level name its value.
    pub definitions: BTreeMap<Name, Span>,
}

/// One export as one importer sees it: the boundary that its contract guards.
pub struct Import {
    /// What the importer calls it.
    pub name: Name,
    pub supplier: &'static Module,
    pub index: usize,
    /// The `require` in the importer.
    pub span: Span,
    /// The global that holds the export behind its contract.
    pub global: usize,
}

impl Module {
    pub fn import(&self, name: &str) -> Option<&'static Import> {
        let first = self.imports.partition_point(|import| import.name < name);
        let found = self.imports.get(first).copied();
        found.filter(|import| import.name == name)
    }

    pub fn export(&self, name: &str) -> Option<usize> {
        self.file
            .provides
            .iter()
            .position(|provide| provide.variable.name == name)
    }
}

impl Import {
    pub fn provide(&self) -> &'static Provide {
        &self.supplier.file.provides[self.index]
    }
}
