//! Files that an interpreter finds beside itself, and without which it would be another one.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::{Finder, binary};

const LARGEST_CONFIGURATION: u64 = 64 * 1024;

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

impl Finder<'_> {
    pub(super) fn add_runtime(&mut self, program: &Path) {
        let Some((folder, name)) = program.parent().zip(program.file_name()) else {
            return;
        };
        if folder.ends_with("shims") {
            self.add_manager(&folder.join(".."));
        } else if name.as_encoded_bytes().starts_with(b"python") {
            self.add_virtual_environment(&folder.join(".."));
            self.add_python_library(program);
        }
    }

    /// Adds `root/part` if it exists and no link takes it out of `root`.
    fn add_within(&mut self, root: &Path, part: impl AsRef<Path>) -> bool {
        let path = root.join(part);
        let chains = self
            .resolver
            .existing(root)
            .and_then(|root| Ok((root, self.resolver.existing(&path)?)));
        let is_within = chains
            .is_ok_and(|(root, part)| part.path.starts_with(&root.path) && part.path != root.path);
        self.found.extend(is_within.then_some(path));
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
        let file = binary::open(&root.join("pyvenv.cfg")).into_iter();
        let mut lines = file.flat_map(|file| {
            BufReader::new(file.take(LARGEST_CONFIGURATION))
                .lines()
                .map_while(Result::ok)
        });
        let home = lines.find_map(|line| {
            Some(PathBuf::from(
                line.strip_prefix("home")?.trim().strip_prefix('=')?.trim(),
            ))
        });
        if let Some(home) = home {
            self.add_python_library(&home.join("python3"));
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

    fn add_manager(&mut self, root: &Path) {
        let Some(manager) = MANAGERS
            .iter()
            .find(|manager| root.join(manager.program).is_file())
        else {
            return;
        };
        for part in MANAGER_PARTS {
            self.add_within(root, part);
        }
        if let Some(version) = std::env::var_os(manager.variable) {
            self.environment.suggest(manager.variable, version);
        }
        let mut files = self
            .resolver
            .directory()
            .ancestors()
            .map(|folder| folder.join(manager.file));
        let is_plain = |file: &PathBuf| {
            rustix::fs::lstat(file)
                .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
        };
        self.found.extend(files.find(is_plain));
    }
}
