//! What a program needs in order to start, found without running it.
//!
//! The program is not trusted, and what it names here is granted to it. So an interpreter must be
//! executable, a library must be a shared object, and a runtime's folder must be where it belongs.

mod binary;
pub(crate) mod cache;
mod effort;
#[cfg(fuzzing)]
mod fuzzing;
mod libraries;
mod runtime;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_agent::Shebang;
use ancho_policy::Map;
use ancho_sys::Errno;
use rustix::fs::{Access, FileType};

#[cfg(fuzzing)]
pub use self::fuzzing::fuzz;
use crate::{Error, ErrorKind};
use ancho_plan::Environment;
use ancho_plan::Resolver;
use ancho_plan::maps::on_host;
use ancho_plan::text::shown;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// How many interpreters, `env` among them, may lead from a script to a binary.
const MOST_INTERPRETERS: usize = 8;

/// The files and folders that `program` needs to read: itself, its interpreters, its libraries
/// and the loader's cache. The paths may hold symbolic links.
pub fn of(program: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut resolver = Resolver::here()?;
    let mut environment = Environment::new(&Default::default())?;
    let mut finder = Finder::new(&mut resolver, &mut environment, &[]);
    finder.add_program(program, 0)?;
    Ok(finder.found)
}

/// Collects the needs of one program.
pub(crate) struct Finder<'a> {
    resolver: &'a mut Resolver,
    environment: &'a mut Environment,
    maps: &'a [Map],
    /// Whether libraries are looked for.
    pub(crate) wants_libraries: bool,
    /// The host paths that are needed.
    pub(crate) found: Vec<PathBuf>,
}

impl<'a> Finder<'a> {
    pub(crate) fn new(
        resolver: &'a mut Resolver,
        environment: &'a mut Environment,
        maps: &'a [Map],
    ) -> Finder<'a> {
        Finder {
            resolver,
            environment,
            maps,
            wants_libraries: true,
            found: Vec::new(),
        }
    }

    /// Finds the program `name` as a shell in `directory` would, adds its needs, and returns the
    /// path to execute.
    pub(crate) fn add_command(&mut self, name: &OsStr, directory: &Path) -> Result<PathBuf, Error> {
        let program = self.search(name, directory).ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!("cannot run {}: command not found", shown(name)),
            )
            .with_help("check the name and PATH; write ./NAME for a program in this folder")
        })?;
        self.add_program(&directory.join(&program), 0)?;
        Ok(program)
    }

    fn search(&self, name: &OsStr, directory: &Path) -> Option<PathBuf> {
        if name.as_bytes().contains(&b'/') {
            return Some(name.into());
        }
        let path = self
            .environment
            .get("PATH")
            .unwrap_or(DEFAULT_PATH.as_ref());
        let on_host = |candidate: &PathBuf| on_host(self.maps, &directory.join(candidate));
        let files = || {
            std::env::split_paths(path)
                .map(|folder| folder.join(name))
                .filter(|file| on_host(file).is_file())
        };
        files()
            .find(|file| rustix::fs::access(on_host(file), Access::EXEC_OK).is_ok())
            .or_else(|| files().next())
    }

    /// `path` for a message, from the working directory if it is beneath that.
    fn shown(&self, path: &Path) -> String {
        let within = path.strip_prefix(self.resolver.directory());
        shown(within.map_or(path.to_owned(), |name| Path::new(".").join(name)))
    }

    fn add_program(&mut self, path: &Path, depth: usize) -> Result<(), Error> {
        let cannot = |errno| {
            let (what, kind) = match depth {
                0 if errno == Errno::NOENT => ("run", ErrorKind::NotFound),
                0 => ("run", ErrorKind::NotExecutable),
                _ => ("run the interpreter", ErrorKind::NotExecutable),
            };
            Error::cannot(format_args!("{what} {}", self.shown(path)), errno)
                .of_kind(kind)
                .with_help(remedy(path, errno))
        };
        if depth > MOST_INTERPRETERS {
            let message = format!(
                "cannot run the interpreter {}: a script may go through {MOST_INTERPRETERS} of them",
                self.shown(path)
            );
            return Err(Error::new(ErrorKind::NotExecutable, message)
                .with_help("check that no #! line leads back to its own script"));
        }
        let host = on_host(self.maps, path);
        let checked =
            rustix::fs::stat(&host).and_then(|stat| match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => rustix::fs::access(&host, Access::EXEC_OK),
                FileType::Directory => Err(Errno::ISDIR),
                _ => Err(Errno::ACCESS),
            });
        checked.map_err(cannot)?;
        let before = self.found.len();
        self.found.push(host.clone());
        self.add_runtime(&host);
        self.add_contents(&host, depth)?;
        // What is mapped is there already, and need not show under its own name as well.
        if host != path {
            let own = self.found.split_off(before).into_iter();
            self.found.extend(
                own.filter(|need| !self.maps.iter().any(|map| need.starts_with(&map.outside))),
            );
        }
        Ok(())
    }

    fn add_contents(&mut self, program: &Path, depth: usize) -> Result<(), Error> {
        // A file that may be executed and not read must bring its own needs.
        let Ok(file) = binary::open(program) else {
            return Ok(());
        };
        let Some(Shebang {
            interpreter,
            argument,
        }) = Shebang::read(&file)
        else {
            if !self.wants_libraries {
                return Ok(());
            }
            return self.add_libraries(program, &file).map_err(|excess| {
                Error::refused(format!("cannot run {}: {excess}", self.shown(program))).with_help(
                    "if you trust it that far, grant its files with -r and run it as `env PROGRAM`",
                )
            });
        };
        let directory = self.resolver.directory().to_owned();
        let interpreter = directory.join(OsStr::from_bytes(&interpreter));
        self.add_program(&interpreter, depth + 1)?;
        let command = argument
            .filter(|_| interpreter.ends_with("env"))
            .and_then(|line| command_of_env(&line));
        match command {
            Some(name) => match self.search(&name, &directory) {
                Some(program) => self.add_program(&directory.join(program), depth + 1),
                None if name.as_bytes().ends_with(b"\r") => {
                    self.add_program(Path::new(&name), depth + 1)
                }
                None => Ok(()),
            },
            None => Ok(()),
        }
    }
}

fn remedy(program: &Path, errno: Errno) -> &'static str {
    match errno {
        _ if program.as_os_str().as_bytes().ends_with(b"\r") => {
            "the script's lines end in CRLF; save it with Unix line endings"
        }
        Errno::ACCESS => {
            "it must be a regular file with execute permission (chmod +x), in a folder that you can enter"
        }
        _ => "check the path",
    }
}

/// The command in the argument of `#!/usr/bin/env`.
fn command_of_env(line: &[u8]) -> Option<OsString> {
    let mut words = line
        .split(|byte| b" \t".contains(byte))
        .filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        match word
            .strip_prefix(b"-S")
            .or(word.strip_prefix(b"--split-string="))
            .unwrap_or(word)
        {
            b"-u" | b"-C" => drop(words.next()),
            word if word.is_empty() || word.starts_with(b"-") || word.contains(&b'=') => {}
            word => return Some(OsStr::from_bytes(word).to_owned()),
        }
    }
    None
}
