//! The shared libraries of a binary, searched for in the loader's order.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::binary::{self, Binary};
use super::{Finder, cache};

/// Past this many libraries, or places to look for one, the rest must be granted by hand.
const MOST_LIBRARIES: usize = 2048;
const MOST_FOLDERS: usize = 256;
/// And past this many bytes of names read, kept or tried, which bounds both time and memory.
const MOST_EFFORT: usize = 64 << 20;

/// What `names` cost. A short one still takes a system call.
fn effort(names: &[impl AsRef<OsStr>]) -> usize {
    names.iter().map(|name| name.as_ref().len().max(256)).sum()
}

fn library_at(path: &Path, machine: u16) -> Option<Binary> {
    Binary::read(&binary::open(path).ok()?)
        .filter(|library| library.is_shared && library.machine == machine)
}

/// The folders of a search list, in which `$ORIGIN` is the folder of the file that holds it.
pub(super) fn folders(list: Option<&OsStr>, origin: &Path) -> Vec<PathBuf> {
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
    list.into_iter()
        .flat_map(std::env::split_paths)
        .take(MOST_FOLDERS)
        .map(expand)
        .collect()
}

fn default_folders() -> impl Iterator<Item = PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let names = [multiarch, "lib64".to_owned(), "lib".to_owned()];
    names
        .into_iter()
        .flat_map(|name| ["/", "/usr", "/usr/local"].map(|prefix| Path::new(prefix).join(&name)))
}

impl Finder<'_> {
    pub(super) fn add_libraries(&mut self, program: &Path, binary: Binary) {
        let machine = binary.machine;
        let Some(loader) = binary.interpreter.as_deref().map(Path::new) else {
            return;
        };
        self.found
            .extend(library_at(loader, machine).map(|_| loader.to_owned()));
        let cache = std::fs::read(cache::PATH).unwrap_or_default();
        self.found
            .extend((!cache.is_empty()).then(|| cache::PATH.into()));
        let mut seen: BTreeSet<_> = loader
            .file_name()
            .map(OsStr::to_owned)
            .into_iter()
            .collect();
        // The loader takes the program's origin from its real path, and a library's from its name.
        let program = self
            .resolver
            .resolve(program)
            .map_or(program.to_owned(), |chain| chain.path);
        let mut queue = VecDeque::from([(program, binary, Vec::new())]);
        let mut spent = 0;
        while let Some((path, binary, inherited)) = queue.pop_front() {
            let origin = path.parent().unwrap_or(&path);
            let own = folders(
                binary.rpath.as_deref().filter(|_| binary.runpath.is_none()),
                origin,
            );
            let rpath: Vec<PathBuf> = own
                .into_iter()
                .chain(inherited)
                .take(MOST_FOLDERS)
                .collect();
            let mut search = if binary.runpath.is_none() {
                rpath.clone()
            } else {
                Vec::new()
            };
            search.extend(folders(self.environment.get("LD_LIBRARY_PATH"), origin));
            search.extend(folders(binary.runpath.as_deref(), origin));
            for name in binary.needed {
                if seen.len() == MOST_LIBRARIES || spent > MOST_EFFORT {
                    return;
                } else if !seen.insert(name.clone()) {
                    continue;
                }
                spent += effort(&search) + search.len() * name.len();
                if let Some((path, library)) =
                    self.add_library(&name, origin, &search, &cache, machine)
                {
                    spent += effort(&library.needed) + effort(&rpath);
                    queue.push_back((path, library, rpath.clone()));
                }
            }
        }
    }

    fn add_library(
        &mut self,
        name: &OsStr,
        origin: &Path,
        search: &[PathBuf],
        cache: &[u8],
        machine: u16,
    ) -> Option<(PathBuf, Binary)> {
        let usable = |path: PathBuf| library_at(&path, machine).map(|library| (path, library));
        let found = if name.as_bytes().contains(&b'/') {
            folders(Some(name), origin).into_iter().find_map(usable)
        } else if let Some(found) = search
            .iter()
            .map(|folder| folder.join(name))
            .find_map(usable)
        {
            Some(found)
        } else {
            // Which of several builds the loader prefers depends on the processor.
            let mut cached: Vec<_> = cache::lookup(cache, name)
                .map(Path::to_owned)
                .filter_map(usable)
                .collect();
            let last = cached.pop();
            self.found.extend(cached.into_iter().map(|(path, _)| path));
            last.or_else(|| {
                default_folders()
                    .map(|folder| folder.join(name))
                    .find_map(usable)
            })
        }?;
        self.found.push(found.0.clone());
        Some(found)
    }
}
