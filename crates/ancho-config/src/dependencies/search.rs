//! Finds a program as a shell would, and follows its `#!` lines to a binary.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_formats::Shebang;
use ancho_plan::maps::on_host;
use ancho_plan::text::shown;
use ancho_plan::{Environment, Error, ErrorKind, Resolver};
use ancho_policy::{Map, Policy};
use rustix::fs::{Access, FileType};
use rustix::io::Errno;

use super::refusal::Refusal;
use super::trust::{Admitted, Author, Private, Trust};
use super::{libraries, runtime};
use crate::source::open_regular;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// How many interpreters, `env` among them, may lead from a script to a binary.
const MOST_INTERPRETERS: usize = 8;

/// Collects the files that one program needs.
pub struct Finder<'a> {
    resolver: &'a mut Resolver,
    environment: &'a mut Environment,
    maps: &'a [Map],
    trust: Trust<'a>,
    /// Whether libraries are looked for.
    pub wants_libraries: bool,
    /// The host's paths that are needed.
    pub found: Vec<PathBuf>,
}

impl<'a> Finder<'a> {
    /// A finder for a sandbox with these resolved `maps`. It refuses a private file that `policy`
    /// does not grant. Without a policy it refuses nothing, and the caller must choose what to grant.
    pub fn new(
        policy: Option<&'a Policy>,
        resolver: &'a mut Resolver,
        environment: &'a mut Environment,
        maps: &'a [Map],
    ) -> Finder<'a> {
        Finder {
            trust: Trust::new(policy, maps, environment, resolver),
            resolver,
            environment,
            maps,
            wants_libraries: true,
            found: Vec::new(),
        }
    }

    /// Finds the program `name` as a shell in `directory` would, adds what it needs, and returns
    /// the path to execute.
    pub fn add_command(&mut self, name: &OsStr, directory: &Path) -> Result<PathBuf, Error> {
        let program = self.search(name, directory).ok_or_else(|| {
            let message = format!("cannot run {}: command not found", shown(name));
            Error::new(ErrorKind::NotFound, message)
                .with_help("check the name and PATH; write ./NAME for a program in this directory")
        })?;
        let path = directory.join(&program);
        let host = self.executable(&path, 0)?;
        let admitted = self
            .trust
            .admit_program(&host, !is_path(name), self.resolver);
        let added = admitted.map_err(Refusal::Private);
        match added.and_then(|admitted| self.add_program(&path, admitted, 0)) {
            Ok(()) => Ok(program),
            Err(refusal) => Err(self.explain(&path, refusal)),
        }
    }

    fn search(&mut self, name: &OsStr, directory: &Path) -> Option<PathBuf> {
        if is_path(name) {
            return Some(name.into());
        }
        let path = self.environment.get("PATH");
        let folders = std::env::split_paths(path.unwrap_or(DEFAULT_PATH.as_ref()));
        let mut first = None;
        for candidate in Vec::from_iter(folders.map(|folder| folder.join(name))) {
            let file = self.copy_of(&on_host(self.maps, &directory.join(&candidate)));
            if !file.is_file() {
                continue;
            } else if rustix::fs::access(&file, Access::EXEC_OK).is_ok() {
                return Some(candidate);
            }
            first.get_or_insert(candidate);
        }
        first
    }

    /// The file that the sandbox gets for the host's `path`: the same, unless `--review` has copied it.
    fn copy_of(&mut self, path: &Path) -> PathBuf {
        if self.resolver.copies.is_empty() {
            return path.to_owned();
        }
        match self.resolver.resolve(path) {
            Ok(found) => on_host(&self.resolver.copies, &found.path),
            Err(_) => path.to_owned(),
        }
    }

    /// The host's path for `path`, if that is a file which can be executed.
    fn executable(&mut self, path: &Path, depth: usize) -> Result<PathBuf, Error> {
        let host = on_host(self.maps, path);
        let file = self.copy_of(&host);
        let kind = rustix::fs::stat(&file).map(|stat| FileType::from_raw_mode(stat.st_mode));
        let checked = kind.and_then(|kind| match kind {
            FileType::RegularFile => rustix::fs::access(&file, Access::EXEC_OK),
            FileType::Directory => Err(Errno::ISDIR),
            _ => Err(Errno::ACCESS),
        });
        let Err(errno) = checked else {
            return Ok(host);
        };
        let (what, kind) = match depth {
            0 if errno == Errno::NOENT => ("run", ErrorKind::NotFound),
            0 => ("run", ErrorKind::NotExecutable),
            _ => ("run the interpreter", ErrorKind::NotExecutable),
        };
        let error = Error::cannot(format_args!("{what} {}", self.shown(path)), errno);
        Err(error.of_kind(kind).with_help(remedy(path, errno)))
    }

    fn add_interpreter(&mut self, path: &Path, by: Author, depth: usize) -> Result<(), Refusal> {
        if depth > MOST_INTERPRETERS {
            let message = format!(
                "cannot run the interpreter {}: a script may go through {MOST_INTERPRETERS} of them",
                self.shown(path)
            );
            let help = "check that no #! line leads back to its own script";
            let error = Error::new(ErrorKind::NotExecutable, message).with_help(help);
            return Err(error.into());
        }
        let host = self.executable(path, depth)?;
        let admitted = self.trust.admit(&host, by, self.resolver)?;
        self.add_program(path, admitted, depth)
    }

    fn add_program(
        &mut self,
        path: &Path,
        admitted: Admitted,
        depth: usize,
    ) -> Result<(), Refusal> {
        let host = on_host(self.maps, path);
        let first = self.found.len();
        self.found.push(host.clone());
        if let Some(root) = runtime::virtual_environment(&host) {
            // The interpreter may be public though the packages beside it are not.
            let marker = root.join("pyvenv.cfg");
            if self
                .trust
                .admit(&marker, admitted.chosen_by, self.resolver)
                .is_err()
            {
                return Err(Private(crate::paths::real(&root)).into());
            }
        }
        let files = runtime::files(&host, self.resolver, self.environment);
        self.found.extend(files);
        self.add_what_is_named(&host, admitted.written_by, depth)?;
        // What is mapped is there already, and need not show under its own name as well.
        if host != path {
            let mut own = self.found.split_off(first);
            own.retain(|file| !self.maps.iter().any(|map| file.starts_with(&map.outside)));
            self.found.extend(own);
        }
        Ok(())
    }

    /// Adds the interpreter of a script, or the libraries of a binary, that `author` wrote.
    fn add_what_is_named(
        &mut self,
        program: &Path,
        author: Author,
        depth: usize,
    ) -> Result<(), Refusal> {
        // For a program that can be executed and not read, the policy must grant what it needs.
        let Ok(file) = open_regular(&self.copy_of(program)) else {
            return Ok(());
        };
        let Some(shebang) = Shebang::read(&file) else {
            if self.wants_libraries {
                let search = libraries::Search::new(&mut self.trust, self.resolver);
                let variable = self.environment.get("LD_LIBRARY_PATH");
                self.found
                    .extend(search.run(program, &file, author, variable)?);
            }
            return Ok(());
        };
        let directory = self.resolver.directory().to_owned();
        let interpreter = directory.join(OsStr::from_bytes(&shebang.interpreter));
        self.add_interpreter(&interpreter, author, depth + 1)?;
        let argument = shebang.argument.filter(|_| interpreter.ends_with("env"));
        let Some(name) = argument.and_then(|line| command_of_env(&line)) else {
            return Ok(());
        };
        let named_by = if is_path(&name) { author } else { Author::User };
        match self.search(&name, &directory) {
            Some(program) => self.add_interpreter(&directory.join(program), named_by, depth + 1),
            // This fails, with a better message than `env` would give.
            None if name.as_bytes().ends_with(b"\r") => {
                self.add_interpreter(Path::new(&name), author, depth + 1)
            }
            None => Ok(()),
        }
    }

    fn explain(&self, program: &Path, refusal: Refusal) -> Error {
        let program = self.shown(program);
        match refusal {
            Refusal::Error(error) => error,
            Refusal::Excess(excess) => Error::refused(format!("cannot run {program}: {excess}"))
                .with_help(
                    "if you trust it that far, grant its files with -r and run it as `env PROGRAM`",
                ),
            Refusal::Private(Private(path)) => {
                let path = shown(path);
                let message = format!(
                    "cannot run {program}: it needs {path}, which is not granted, public or in PATH"
                );
                Error::refused(message).with_help(format!("if it may read that, add -r {path}"))
            }
        }
    }

    /// `path` for a message, from the working directory if it is beneath that.
    fn shown(&self, path: &Path) -> String {
        let within = path.strip_prefix(self.resolver.directory());
        shown(within.map_or(path.to_owned(), |name| Path::new(".").join(name)))
    }
}

/// Whether a shell would take the command `name` as a path, without a search.
fn is_path(name: &OsStr) -> bool {
    name.as_bytes().contains(&b'/')
}

fn remedy(program: &Path, errno: Errno) -> &'static str {
    match errno {
        _ if program.as_os_str().as_bytes().ends_with(b"\r") => {
            "the script's lines end in CRLF; save it with Unix line endings"
        }
        Errno::ACCESS => {
            "it must be a regular file with execute permission (chmod +x), in a directory that you can enter"
        }
        _ => "check the path",
    }
}

/// The command in the argument of `#!/usr/bin/env`.
pub(super) fn command_of_env(line: &[u8]) -> Option<OsString> {
    let mut words = line
        .split(|byte| b" \t".contains(byte))
        .filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        match word
            .strip_prefix(b"-S")
            .or(word.strip_prefix(b"--split-string="))
            .unwrap_or(word)
        {
            b"-u" | b"-C" => {
                words.next();
            }
            word if word.is_empty() || word.starts_with(b"-") || word.contains(&b'=') => {}
            word => return Some(OsStr::from_bytes(word).to_owned()),
        }
    }
    None
}
