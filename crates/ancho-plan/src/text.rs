//! Text for messages and for the kernel.

use std::path::Path;

pub use ancho_errors::text::{c_string, describe, nearest, shown};

use crate::host::FileSystem;

/// Asks after the entry beside `path` that is most like it.
pub fn near_miss(files: &dyn FileSystem, path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    let entries = files.list(&Path::new(".").join(path.parent()?)).ok()?;
    let others = entries.iter().filter_map(|other| other.to_str());
    let near = nearest(name, others.filter(|other| *other != name))?;
    Some(format!(
        "did you mean {}?",
        shown(path.with_file_name(near))
    ))
}
