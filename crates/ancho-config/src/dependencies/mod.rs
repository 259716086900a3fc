//! The files that a program needs in order to start, found without running it.
//!
//! What a program names here is granted to it, and it may be hostile. So an interpreter must be
//! executable, a library must be a shared object, a runtime's folder must be where it belongs, and
//! none may be a private file of the user's that only the program asks for.

mod bounds;
mod elf;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod libraries;
mod loader_cache;
mod refusal;
mod runtime;
mod search;
mod trust;

use std::path::{Path, PathBuf};

use ancho_plan::{Environment, Error, Resolver};

pub use self::search::Finder;
pub(crate) use self::trust::{is_public, python_prefix};

/// The files and folders that `program` asks to read: itself, its interpreters, its libraries and
/// the loader's cache. The paths may hold symbolic links, and nothing checks whose files they are.
pub fn of(program: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut resolver = Resolver::here()?;
    let mut environment = Environment::new(&Default::default())?;
    let mut finder = Finder::new(None, &mut resolver, &mut environment, &[]);
    finder.add_command(program.as_os_str(), Path::new(""))?;
    Ok(finder.found)
}
