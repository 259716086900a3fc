//! Loads a script and everything that it requires, without running any of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::budget::Budget;
use crate::fault::{Fault, Result};
use crate::resolve::resolve;
use crate::source::{Source, Span};
use crate::syntax::{Dialect, File, Name, Place, Require, Target, parse};
use crate::value::Value;

const STANDARD: [(&str, &str); 4] = [
    ("shill/contracts", include_str!("../modules/contracts.cap")),
    ("shill/filesys", include_str!("../modules/filesys.cap")),
    ("shill/io", include_str!("../modules/io.cap")),
    ("shill/native", include_str!("../modules/native.cap")),
];

/// The names that the paper's figures use without a `require`, and the exports that they stand for.
const PREDEFINED: [(Name, &str, Name); 5] = [
    ("has-ext", "shill/filesys", "has-ext?"),
    ("readonly", "shill/contracts", "read-only/c"),
    ("writeable", "shill/contracts", "writeable/c"),
    ("native-wallet", "shill/native", "native-wallet/c"),
    ("pkg-native", "shill/native", "pkg-native"),
];

/// How long a chain of `require`s may be.
const MAX_CHAIN: usize = 200;

pub struct Module {
    pub source: &'static Source,
    pub file: File,
    pub slot_count: usize,
    /// The modules that run before this one.
    pub requires: Vec<&'static Module>,
    /// Sorted by name.
    pub imports: Vec<&'static Import>,
    /// The code that gives each top-level name its value.
    pub definitions: BTreeMap<Name, Span>,
    /// The value and the contract of each `provide`, once the module has run.
    pub exports: OnceLock<Vec<(Value, Value)>>,
}

/// One export as one importer sees it: the boundary that its contract guards.
pub struct Import {
    /// What the importer calls it.
    pub name: Name,
    pub supplier: &'static Module,
    pub index: usize,
    pub user: &'static Source,
    pub span: Span,
    pub value: OnceLock<Value>,
}

pub struct Loader {
    /// Modules by canonical path or standard name. `None` marks one that is still loading.
    loaded: BTreeMap<PathBuf, Option<&'static Module>>,
    chain: usize,
    budget: Budget,
}

/// What one module imports.
pub struct Imports<'a> {
    loader: &'a mut Loader,
    requires: Vec<&'static Module>,
    names: BTreeMap<Name, Vec<&'static Import>>,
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

impl Loader {
    pub fn new() -> Loader {
        Loader {
            loaded: BTreeMap::new(),
            chain: 0,
            budget: Budget::for_loading(),
        }
    }

    pub fn file(&mut self, path: &Path) -> Result<&'static Module> {
        self.file_from(path, || Source::of_file(path))
    }

    /// The module at `path`, whose text is what `read` gives.
    pub fn file_from(
        &mut self,
        path: &Path,
        read: impl FnOnce() -> Result<&'static Source>,
    ) -> Result<&'static Module> {
        let key = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        // A script that is reached through a link requires the files beside its real self.
        let folder = if path.is_symlink() { &key } else { path }
            .parent()
            .map(Path::to_owned);
        self.load(key, &folder.unwrap_or_default(), read)
    }

    pub fn standard(&mut self, name: &str) -> Result<&'static Module> {
        let name = name.replacen("ancho/", "shill/", 1);
        let Some((_, text)) = STANDARD.iter().find(|(known, _)| *known == name) else {
            return Err(Fault::new(format!("there is no standard module `{name}`"))
                .help("they are shill/contracts, shill/filesys, shill/io and shill/native; a file's name takes quotes"));
        };
        self.load(PathBuf::from(&name), Path::new(""), || {
            Ok(Source::standard(&name, text))
        })
    }

    fn load(
        &mut self,
        key: PathBuf,
        folder: &Path,
        read: impl FnOnce() -> Result<&'static Source>,
    ) -> Result<&'static Module> {
        if let Some(known) = self.loaded.get(&key) {
            return known.ok_or_else(|| Fault::new("these scripts require each other in a circle"));
        }
        if self.chain == MAX_CHAIN {
            return Err(Fault::new(format!(
                "`require`s nest more than {MAX_CHAIN} deep"
            )));
        }
        self.loaded.insert(key.clone(), None);
        self.chain += 1;
        let module = self.compile(read()?, folder)?;
        self.chain -= 1;
        self.loaded.insert(key, Some(module));
        Ok(module)
    }

    fn compile(&mut self, source: &'static Source, folder: &Path) -> Result<&'static Module> {
        let mut file = parse(source)?;
        self.budget.allow_for(source.text.len());
        let mut imports = Imports {
            loader: self,
            requires: Vec::new(),
            names: BTreeMap::new(),
        };
        for require in &file.requires {
            imports
                .require(require, folder)
                .map_err(|fault| fault.at(require.span))?;
        }
        let slot_count = resolve(&mut file, &mut imports)?;
        let Imports {
            requires, names, ..
        } = imports;
        let imports = names.into_values().flatten().collect();
        Ok(Box::leak(Box::new(Module {
            source,
            definitions: file.body.definitions().collect(),
            file,
            slot_count,
            requires,
            imports,
            exports: OnceLock::new(),
        })))
    }

    fn required_file(&mut self, path: &Path) -> Result<&'static Module> {
        // Reading a pipe or a device would consume or block on something that no script was handed.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Fault::new(format!(
                "cannot require {}: it is not a regular file",
                path.display()
            )));
        }
        let module = self.file(path)?;
        if module.file.dialect == Dialect::Ambient {
            return Err(
                Fault::new(format!("{} is an ambient script", module.source.name))
                    .help("only cap scripts can be required"),
            );
        }
        Ok(module)
    }
}

impl Imports<'_> {
    fn require(&mut self, require: &Require, folder: &Path) -> Result<()> {
        let supplier = match &require.target {
            Target::Standard(name) => self.loader.standard(name)?,
            Target::File(path) => self.loader.required_file(&folder.join(path))?,
        };
        self.requires.push(supplier);
        self.spend(
            supplier
                .file
                .provides
                .len()
                .saturating_mul(1 + require.renames.len()),
        )?;
        for (export, alias) in &require.renames {
            let missing = || {
                Fault::new(format!(
                    "{} does not provide `{}`",
                    supplier.source.name, export.name
                ))
            };
            let index = supplier
                .export(export.name)
                .ok_or_else(|| missing().at(export.span))?;
            self.bind(alias.name, supplier, index, require.span)?;
        }
        let renamed: BTreeSet<Name> = require.renames.iter().map(|(it, _)| it.name).collect();
        for (index, provide) in supplier.file.provides.iter().enumerate() {
            if !renamed.contains(provide.variable.name) {
                self.bind(provide.variable.name, supplier, index, require.span)?;
            }
        }
        Ok(())
    }

    /// Takes `steps` from what loading may take.
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.loader.budget.spend(steps)
    }

    fn bind(
        &mut self,
        name: Name,
        supplier: &'static Module,
        index: usize,
        span: Span,
    ) -> Result<()> {
        let known = self.names.entry(name).or_default();
        self.loader.budget.spend(known.len())?;
        if !known
            .iter()
            .any(|import| std::ptr::eq(import.supplier, supplier) && import.index == index)
        {
            known.push(Box::leak(Box::new(Import {
                name,
                supplier,
                index,
                user: span.source,
                span,
                value: OnceLock::new(),
            })));
        }
        Ok(())
    }

    /// The place of the import called `name`. A predefined name loads its module on first use.
    pub fn find(&mut self, name: Name, span: Span) -> Result<Option<Place>> {
        if !self.names.contains_key(name)
            && let Some((_, module, export)) = PREDEFINED.iter().find(|(known, ..)| *known == name)
        {
            let supplier = self.loader.standard(module)?;
            self.requires.push(supplier);
            if let Some(index) = supplier.export(export) {
                self.bind(name, supplier, index, span)?;
            }
        }
        match self.names.get(name).map_or(&[][..], Vec::as_slice) {
            [] => Ok(None),
            [only] => Ok(Some(Place::Global(&only.value))),
            [first, second, ..] => {
                let (first, second) = (&first.supplier.source.name, &second.supplier.source.name);
                Err(
                    Fault::new(format!("both {first} and {second} provide `{name}`")).help(
                        format!("rename one: `require ... with [{name} as another-name]`"),
                    ),
                )
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        self.names.keys().copied()
    }

    /// The standard module that provides `name`.
    pub fn standard_provider(name: Name) -> Option<&'static str> {
        let provide = format!("provide {name} :");
        STANDARD
            .iter()
            .find(|(_, text)| text.contains(&provide))
            .map(|(module, _)| *module)
    }
}
