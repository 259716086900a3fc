//! The shared libraries of a binary, searched for in the loader's order.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ancho_plan::Resolver;
use ancho_policy::LONGEST_PATH;

use super::bounds::{Effort, Excess, MOST_LIBRARIES};
use super::elf::Binary;
use super::loader_cache;
use super::refusal::Refusal;
use super::trust::{Author, Trust};
use crate::source::open_regular;

/// What `$PLATFORM` may be. On many of Intel's processors, glibc says `haswell`.
const PLATFORMS: [&str; 2] = [std::env::consts::ARCH, "haswell"];

/// The folders of a search list. `$ORIGIN` is the folder of the file that holds the list, and `$LIB`
/// is `lib`, as [`lib_of`] gives it.
pub(super) fn folders(
    list: Option<&OsStr>,
    origin: &Path,
    lib: &Path,
    effort: &mut Effort,
) -> Result<Vec<PathBuf>, Excess> {
    let mut folders = Vec::new();
    for folder in list.into_iter().flat_map(std::env::split_paths) {
        let varies = folder.to_string_lossy().contains("PLATFORM");
        for platform in PLATFORMS
            .iter()
            .take(if varies { PLATFORMS.len() } else { 1 })
        {
            let tokens = [
                ("ORIGIN", origin),
                ("LIB", lib),
                ("PLATFORM", platform.as_ref()),
            ];
            folders.push(with_tokens(folder.as_os_str().as_bytes(), &tokens, effort)?);
        }
    }
    Ok(folders)
}

/// `text` with the value of each of `tokens` in place of its `$NAME` and `${NAME}`.
fn with_tokens(
    text: &[u8],
    tokens: &[(&str, &Path)],
    effort: &mut Effort,
) -> Result<PathBuf, Excess> {
    let mut pieces = text.split(|byte| *byte == b'$');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let token = tokens.iter().find_map(|(name, value)| {
            let braced = piece.strip_prefix(format!("{{{name}}}").as_bytes());
            let rest = braced.or(piece.strip_prefix(name.as_bytes()))?;
            Some([value.as_os_str().as_bytes(), rest])
        });
        path.extend(token.unwrap_or([b"$", piece]).concat());
        if path.len() > LONGEST_PATH {
            break;
        }
    }
    effort.spend(path.len())?;
    Ok(OsString::from_vec(path).into())
}

/// What `$LIB` is to the resolved `loader`: its own folder, from `lib` or `lib64` on.
fn lib_of(loader: &Path) -> PathBuf {
    let folder = loader.parent().unwrap_or(loader);
    let is_lib = |name: &OsStr| name.as_bytes().starts_with(b"lib");
    let above = folder
        .ancestors()
        .find(|it| it.file_name().is_some_and(is_lib));
    let lib = above.and_then(|it| folder.strip_prefix(it.parent()?).ok());
    lib.unwrap_or(Path::new("lib")).to_owned()
}

fn default_folders() -> impl Iterator<Item = PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let names = [multiarch, "lib64".to_owned(), "lib".to_owned()];
    names
        .into_iter()
        .flat_map(|name| ["/", "/usr", "/usr/local"].map(|prefix| Path::new(prefix).join(&name)))
}

/// A path that the loader will try, and who named it.
type Candidate = (PathBuf, Author);

/// A file that the loader will load.
struct Object {
    path: PathBuf,
    binary: Binary,
    author: Author,
}

/// The search for the libraries of one program.
pub(super) struct Search<'a, 'p> {
    trust: &'a mut Trust<'p>,
    resolver: &'a mut Resolver,
    machine: u16,
    /// The value of `$LIB`.
    lib: PathBuf,
    cache: Vec<u8>,
    effort: Effort,
    found: Vec<PathBuf>,
}

impl<'a, 'p> Search<'a, 'p> {
    pub(super) fn new(trust: &'a mut Trust<'p>, resolver: &'a mut Resolver) -> Self {
        Search {
            trust,
            resolver,
            machine: 0,
            lib: PathBuf::new(),
            cache: Vec::new(),
            effort: Effort::default(),
            found: Vec::new(),
        }
    }

    /// The loader, its cache and the libraries of `program`, if its `file` is ELF and has a loader.
    /// `variable` is `LD_LIBRARY_PATH`.
    pub(super) fn run(
        mut self,
        program: &Path,
        file: &File,
        author: Author,
        variable: Option<&OsStr>,
    ) -> Result<Vec<PathBuf>, Refusal> {
        let Some(mut binary) = Binary::read(file, &mut self.effort)? else {
            return Ok(Vec::new());
        };
        let Some(loader) = binary.interpreter.take().map(PathBuf::from) else {
            return Ok(Vec::new());
        };
        let seen = BTreeSet::from_iter(loader.file_name().map(OsStr::to_owned));
        self.machine = binary.machine;
        if let Ok(found) = self.resolver.resolve(&loader) {
            self.lib = lib_of(&found.path);
        }
        self.add_first([(loader, author)])?;
        if let Ok(cache) = std::fs::read(loader_cache::PATH) {
            self.cache = cache;
            self.found.push(loader_cache::PATH.into());
        }
        // The loader takes the program's origin from its real path, and a library's from its name.
        let real = self.resolver.resolve(program).map(|found| found.path);
        let program = Object {
            path: real.unwrap_or(program.to_owned()),
            binary,
            author,
        };
        self.add_needed(program, seen, variable)?;
        Ok(self.found)
    }

    /// Adds the first of `candidates` that is a library for this machine. If that one is private
    /// the search fails, since the program would otherwise load another library than it does outside.
    fn add_first(
        &mut self,
        candidates: impl IntoIterator<Item = Candidate>,
    ) -> Result<Option<Object>, Refusal> {
        for (path, mut named_by) in candidates {
            self.effort.spend(path.as_os_str().len())?;
            if let Ok(file) = open_regular(&path)
                && let Some(binary) = Binary::read(&file, &mut self.effort)?
                && binary.is_shared
                && binary.machine == self.machine
            {
                let name = path.file_name().unwrap_or_default();
                if named_by != Author::User
                    && loader_cache::lookup(&self.cache, name).any(|cached| cached == path)
                {
                    named_by = Author::User;
                }
                let author = self.trust.admit(&path, named_by, self.resolver)?.written_by;
                self.found.push(path.clone());
                return Ok(Some(Object {
                    path,
                    binary,
                    author,
                }));
            }
        }
        Ok(None)
    }

    /// Adds the library `name` from `folders`, the loader's cache or the default folders.
    fn add_by_name<'f>(
        &mut self,
        name: &OsStr,
        folders: impl Iterator<Item = &'f Candidate>,
    ) -> Result<Option<Object>, Refusal> {
        let mut found = self.add_first(folders.map(|(folder, by)| (folder.join(name), *by)))?;
        if found.is_none() {
            // Which of several builds the loader prefers depends on the processor.
            let cached = loader_cache::lookup(&self.cache, name).map(Path::to_owned);
            for path in cached.collect::<Vec<_>>() {
                found = self.add_first([(path, Author::User)])?.or(found);
            }
        }
        if found.is_none() {
            found = self.add_first(default_folders().map(|it| (it.join(name), Author::User)))?;
        }
        Ok(found)
    }

    /// The paths in `list`, which `by` wrote, as they are for the file at `path`.
    fn candidates(
        &mut self,
        list: Option<&OsStr>,
        path: &Path,
        by: Author,
    ) -> Result<Vec<Candidate>, Excess> {
        let origin = path.parent().unwrap_or(path);
        let folders = folders(list, origin, &self.lib, &mut self.effort)?;
        Ok(folders.into_iter().map(|folder| (folder, by)).collect())
    }

    /// Adds every library that `program` needs, nearest first, except the names already `seen`.
    fn add_needed(
        &mut self,
        program: Object,
        mut seen: BTreeSet<OsString>,
        variable: Option<&OsStr>,
    ) -> Result<(), Refusal> {
        let mut queue = VecDeque::from([(program, None)]);
        // The `RPATH` of each file, which holds for its libraries too, and which file needed it.
        let mut rpaths: Vec<(Vec<Candidate>, Option<usize>)> = Vec::new();
        while let Some((object, needed_by)) = queue.pop_front() {
            let (path, binary, author) = (&object.path, &object.binary, object.author);
            let uses_rpath = binary.runpath.is_none();
            let rpath = binary.rpath.as_deref().filter(|_| uses_rpath);
            let own = rpaths.len();
            rpaths.push((self.candidates(rpath, path, author)?, needed_by));
            let mut after_rpaths = self.candidates(variable, path, Author::User)?;
            after_rpaths.extend(self.candidates(binary.runpath.as_deref(), path, author)?);
            for name in &binary.needed {
                if !seen.insert(name.clone()) {
                    continue;
                }
                if seen.len() > MOST_LIBRARIES {
                    return Err(Excess::Libraries.into());
                }
                let library = if name.as_bytes().contains(&b'/') {
                    let candidates = self.candidates(Some(name), path, author)?;
                    self.add_first(candidates)?
                } else {
                    let first = Some(own).filter(|_| uses_rpath);
                    let ancestry = std::iter::successors(first, |index| rpaths[*index].1);
                    let inherited = ancestry.flat_map(|index| &rpaths[index].0);
                    self.add_by_name(name, inherited.chain(&after_rpaths))?
                };
                if let Some(library) = library {
                    queue.push_back((library, Some(own)));
                }
            }
        }
        Ok(())
    }
}
