//! Finds the modules that a script requires, and binds their exports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::read::read_source;
use super::resolve::resolve;
use super::{Builtins, Import, Module, Program};
use crate::budget::Budget;
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};
use crate::syntax::{Dialect, Name, Place, Require, Target, parse};

const STANDARD: [(&str, &str); 5] = [
    (
        "shill/contracts",
        include_str!("../../modules/contracts.cap"),
    ),
    ("shill/filesys", include_str!("../../modules/filesys.cap")),
    ("shill/io", include_str!("../../modules/io.cap")),
    ("shill/native", include_str!("../../modules/native.cap")),
    ("shill/tree", include_str!("../../modules/tree.cap")),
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

pub struct Loader {
    /// Modules by canonical path or standard name. `None` marks one that is still loading.
    loaded: BTreeMap<PathBuf, Option<&'static Module>>,
    modules: Vec<&'static Module>,
    global_count: usize,
    chain: usize,
    pub budget: Budget,
    pub builtins: Builtins,
}

/// What one module imports.
pub struct Imports<'a> {
    pub loader: &'a mut Loader,
    names: BTreeMap<Name, Vec<&'static Import>>,
}

/// Loads the script at `path`.
pub fn program(path: &Path, builtins: Builtins) -> Result<Program> {
    let mut loader = Loader {
        loaded: BTreeMap::new(),
        modules: Vec::new(),
        global_count: 0,
        chain: 0,
        budget: Budget::for_loading(),
        builtins,
    };
    Ok(Program {
        main: loader.file(path)?,
        modules: loader.modules,
        global_count: loader.global_count,
    })
}

impl Loader {
    pub fn new_global(&mut self) -> usize {
        self.global_count += 1;
        self.global_count - 1
    }

    fn file(&mut self, path: &Path) -> Result<&'static Module> {
        let key = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        // A script that is reached through a link requires the files beside its real self.
        let folder = if path.is_symlink() { &key } else { path }
            .parent()
            .map(Path::to_owned);
        self.load(key, &folder.unwrap_or_default(), || read_source(path))
    }

    fn standard(&mut self, name: &str) -> Result<&'static Module> {
        let name = name.replacen("ancho/", "shill/", 1);
        let Some((_, text)) = STANDARD.iter().find(|(known, _)| *known == name) else {
            return Err(Fault::new(format!("there is no standard module `{name}`"))
                .help("they are shill/contracts, shill/filesys, shill/io, shill/native and shill/tree; a file's name takes quotes"));
        };
        self.load(PathBuf::from(&name), Path::new(""), || {
            Ok(Source::leak(name.clone(), text.to_string(), true))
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
        self.modules.push(module);
        Ok(module)
    }

    fn compile(&mut self, source: &'static Source, folder: &Path) -> Result<&'static Module> {
        let mut file = parse(source)?;
        self.budget.allow_for(source.text.len());
        let mut imports = Imports {
            loader: self,
            names: BTreeMap::new(),
        };
        for require in &file.requires {
            imports
                .require(require, folder)
                .map_err(|fault| fault.at(require.span))?;
        }
        let slot_count = resolve(&mut file, &mut imports)?;
        let imports = imports.names.into_values().flatten().collect();
        Ok(Box::leak(Box::new(Module {
            source,
            definitions: file.body.definitions().collect(),
            file,
            slot_count,
            index: self.modules.len(),
            imports,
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
        let steps = supplier.file.provides.len() * (1 + require.renames.len());
        self.loader.budget.spend(steps)?;
        for (export, alias) in &require.renames {
            let Some(index) = supplier.export(export.name) else {
                let message = format!(
                    "{} does not provide `{}`",
                    supplier.source.name, export.name
                );
                return Err(Fault::new(message).at(export.span));
            };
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

    fn bind(
        &mut self,
        name: Name,
        supplier: &'static Module,
        index: usize,
        span: Span,
    ) -> Result<()> {
        let known = self.names.entry(name).or_default();
        self.loader.budget.spend(known.len())?;
        let is_same = |it: &&Import| (it.supplier.index, it.index) == (supplier.index, index);
        if !known.iter().any(is_same) {
            known.push(Box::leak(Box::new(Import {
                name,
                supplier,
                index,
                span,
                global: self.loader.new_global(),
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
            if let Some(index) = supplier.export(export) {
                self.bind(name, supplier, index, span)?;
            }
        }
        match self.names.get(name).map_or(&[][..], Vec::as_slice) {
            [] => Ok(None),
            [only] => Ok(Some(Place::Global(only.global))),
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
