//! Files that an interpreter finds beside itself, and without which it would be another one.

use std::path::{Path, PathBuf};

use ancho_plan::{Environment, Resolver};

use crate::source::{open_regular, read_text};

/// A version manager whose shims choose an interpreter at run time.
struct Manager {
    /// Its program, from its root.
    program: &'static str,
    /// The variable, and the file in the working directory or above, that choose the version.
    variable: &'static str,
    file: &'static str,
}

const MANAGERS: [Manager; 3] = [
    Manager {
        program: "libexec/pyenv",
        variable: "PYENV_VERSION",
        file: ".python-version",
    },
    Manager {
        program: "libexec/rbenv",
        variable: "RBENV_VERSION",
        file: ".ruby-version",
    },
    Manager {
        program: "libexec/nodenv",
        variable: "NODENV_VERSION",
        file: ".node-version",
    },
];
const MANAGER_PARTS: [&str; 8] = [
    "bin", "libexec", "plugins", "shims", "version", "versions", "pyenv.d", "rbenv.d",
];

fn is_python(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b"python")
}

/// The virtual environment of which `program` is the interpreter, if any.
pub(super) fn virtual_environment(program: &Path) -> Option<PathBuf> {
    let root = program.parent()?.join("..");
    Some(root).filter(|root| is_python(program) && root.join("pyvenv.cfg").is_file())
}

/// The files and folders that `program` needs, if it is Python or a version manager's shim. Adds
/// the variable that chooses a shim's version to `environment`.
pub(super) fn files(
    program: &Path,
    resolver: &mut Resolver,
    environment: &mut Environment,
) -> Vec<PathBuf> {
    let mut runtime = Runtime {
        resolver,
        found: Vec::new(),
    };
    if let Some(shims) = program.parent().filter(|folder| folder.ends_with("shims")) {
        runtime.add_manager(&shims.join(".."), environment);
    } else if is_python(program) {
        if let Some(root) = virtual_environment(program) {
            runtime.add_virtual_environment(&root);
        }
        runtime.add_python_library(program);
    }
    runtime.found
}

struct Runtime<'a> {
    resolver: &'a mut Resolver,
    found: Vec<PathBuf>,
}

impl Runtime<'_> {
    /// Adds `root/part` if it exists and no link takes it out of `root`. Returns whether it did.
    fn add_within(&mut self, root: &Path, part: impl AsRef<Path>) -> bool {
        let path = root.join(part);
        let (Ok(root), Ok(part)) = (self.resolver.existing(root), self.resolver.existing(&path))
        else {
            return false;
        };
        let is_within = part.path.starts_with(&root.path) && part.path != root.path;
        if is_within {
            self.found.push(path);
        }
        is_within
    }

    fn add_virtual_environment(&mut self, root: &Path) {
        if !self.add_within(root, "pyvenv.cfg") {
            return;
        }
        for part in ["lib", "lib64"] {
            self.add_within(root, part);
        }
        // With a copied interpreter, only this says where the standard library is.
        let text = open_regular(&root.join("pyvenv.cfg")).and_then(read_text);
        let text = text.unwrap_or_default();
        let mut settings = text.lines().filter_map(|line| line.split_once('='));
        if let Some((_, home)) = settings.find(|(name, _)| name.trim() == "home") {
            self.add_python_library(&Path::new(home.trim()).join("python3"));
        }
    }

    fn add_python_library(&mut self, interpreter: &Path) {
        let Ok(real) = self.resolver.existing(interpreter) else {
            return;
        };
        let Some((prefix, name)) = real.path.ancestors().nth(2).zip(real.path.file_name()) else {
            return;
        };
        for folder in ["lib", "lib64"].map(|lib| Path::new(lib).join(name)) {
            if prefix.join(&folder).join("os.py").is_file() {
                self.add_within(prefix, folder);
            }
        }
    }

    fn add_manager(&mut self, root: &Path, environment: &mut Environment) {
        let Some(manager) = MANAGERS.iter().find(|it| root.join(it.program).is_file()) else {
            return;
        };
        for part in MANAGER_PARTS {
            self.add_within(root, part);
        }
        if let Some(version) = std::env::var_os(manager.variable) {
            environment.suggest(manager.variable, version);
        }
        let folders = self.resolver.directory().ancestors();
        let mut files = folders.map(|folder| folder.join(manager.file));
        let is_regular = |file: &PathBuf| file.symlink_metadata().is_ok_and(|it| it.is_file());
        self.found.extend(files.find(is_regular));
    }
}
