//! The shared libraries of a binary, searched for in the loader's order.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::binary::{self, Binary};
use super::effort::{Effort, Excess, MOST_LIBRARIES};
use super::{Finder, cache};

/// The folders of a search list, in which `$ORIGIN` is the folder of the file that holds it.
pub(super) fn folders(
    list: Option<&OsStr>,
    origin: &Path,
    effort: &mut Effort,
) -> Result<Vec<PathBuf>, Excess> {
    let expand = |folder: PathBuf| {
        let text = folder.as_os_str().as_bytes();
        match text
            .strip_prefix(b"$ORIGIN")
            .or(text.strip_prefix(b"${ORIGIN}"))
        {
            Some(rest) => [origin.as_os_str(), OsStr::from_bytes(rest)]
                .join(OsStr::new(""))
                .into(),
            None => folder,
        }
    };
    let folders = list.into_iter().flat_map(std::env::split_paths).map(expand);
    folders
        .map(|folder| effort.spend(folder.as_os_str().len()).map(|()| folder))
        .collect()
}

fn default_folders() -> impl Iterator<Item = PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let names = [multiarch, "lib64".to_owned(), "lib".to_owned()];
    names
        .into_iter()
        .flat_map(|name| ["/", "/usr", "/usr/local"].map(|prefix| Path::new(prefix).join(&name)))
}

/// The search for the libraries of one program.
struct Search<'a> {
    machine: u16,
    cache: Vec<u8>,
    effort: Effort,
    found: &'a mut Vec<PathBuf>,
}

type Library = (PathBuf, Binary);

impl Search<'_> {
    /// The first of `paths` that is a library for this machine.
    fn first(
        &mut self,
        paths: impl IntoIterator<Item = PathBuf>,
    ) -> Result<Option<Library>, Excess> {
        for path in paths {
            self.effort.spend(path.as_os_str().len())?;
            if let Ok(file) = binary::open(&path)
                && let Some(library) = Binary::read(&file, &mut self.effort)?
                && library.is_shared
                && library.machine == self.machine
            {
                self.found.push(path.clone());
                return Ok(Some((path, library)));
            }
        }
        Ok(None)
    }

    fn find<'f>(
        &mut self,
        name: &OsStr,
        origin: &Path,
        search: impl Iterator<Item = &'f PathBuf>,
    ) -> Result<Option<Library>, Excess> {
        if name.as_bytes().contains(&b'/') {
            let paths = folders(Some(name), origin, &mut self.effort)?;
            return self.first(paths);
        }
        let mut found = self.first(search.map(|folder| folder.join(name)))?;
        if found.is_none() {
            // Which of several builds the loader prefers depends on the processor.
            let cached: Vec<_> = cache::lookup(&self.cache, name)
                .map(Path::to_owned)
                .collect();
            for path in cached {
                found = self.first([path])?.or(found);
            }
        }
        match found {
            None => self.first(default_folders().map(|folder| folder.join(name))),
            found => Ok(found),
        }
    }

    /// Finds all that `program` needs but for what has been `seen`, nearest first.
    fn run(
        &mut self,
        program: Library,
        mut seen: BTreeSet<OsString>,
        variable: Option<&OsStr>,
    ) -> Result<(), Excess> {
        let mut queue = VecDeque::from([(program, None)]);
        // The `RPATH` of each file, which holds for its libraries too, and which file needed it.
        let mut rpaths: Vec<(Vec<PathBuf>, Option<usize>)> = Vec::new();
        while let Some(((path, binary), earlier)) = queue.pop_front() {
            let origin = path.parent().unwrap_or(&path);
            let mut list = |list| folders(list, origin, &mut self.effort);
            let uses_rpath = binary.runpath.is_none();
            let own = rpaths.len();
            rpaths.push((
                list(binary.rpath.as_deref().filter(|_| uses_rpath))?,
                earlier,
            ));
            let later = [list(variable)?, list(binary.runpath.as_deref())?];
            for name in &binary.needed {
                if !seen.insert(name.clone()) {
                    continue;
                } else if seen.len() > MOST_LIBRARIES {
                    return Err(Excess::Libraries);
                }
                let line = std::iter::successors(uses_rpath.then_some(own), |it| rpaths[*it].1);
                let search = line
                    .flat_map(|it| &rpaths[it].0)
                    .chain(later.iter().flatten());
                let library = self.find(name, origin, search)?;
                queue.extend(library.map(|library| (library, Some(own))));
            }
        }
        Ok(())
    }
}

impl Finder<'_> {
    /// Adds the loader and the libraries of `program`, if its `file` is ELF and has any.
    pub(super) fn add_libraries(&mut self, program: &Path, file: &File) -> Result<(), Excess> {
        let mut effort = Effort::default();
        let Some(mut binary) = Binary::read(file, &mut effort)? else {
            return Ok(());
        };
        let Some(loader) = binary.interpreter.take().map(PathBuf::from) else {
            return Ok(());
        };
        let seen = loader
            .file_name()
            .map(OsStr::to_owned)
            .into_iter()
            .collect();
        let mut search = Search {
            machine: binary.machine,
            cache: std::fs::read(cache::PATH).unwrap_or_default(),
            effort,
            found: &mut self.found,
        };
        search.first([loader])?;
        search
            .found
            .extend((!search.cache.is_empty()).then(|| cache::PATH.into()));
        // The loader takes the program's origin from its real path, and a library's from its name.
        let real = self.resolver.resolve(program).map(|chain| chain.path);
        let program = (real.unwrap_or(program.to_owned()), binary);
        search.run(program, seen, self.environment.get("LD_LIBRARY_PATH"))
    }
}
