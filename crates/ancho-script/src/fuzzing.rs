//! The entry point of the `script` fuzz target.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::authority::describe;

/// What stands in for the file system.
static FILES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());

pub(crate) fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let file = FILES.lock().unwrap().get(path).cloned();
    file.ok_or(std::io::ErrorKind::NotFound.into())
}

/// Checks a script as `ancho check` does. After it come the files that it can require: a NUL,
/// a line with a name, and the text.
pub fn fuzz(input: &[u8]) {
    let mut parts = input.split(|byte| *byte == 0);
    let main = (PathBuf::from("main"), parts.next().unwrap().to_vec());
    let others = parts.filter_map(|part| {
        let (name, text) = str::from_utf8(part).ok()?.split_once('\n')?;
        Some((name.into(), text.into()))
    });
    *FILES.lock().unwrap() = others.chain([main]).collect();
    // A fuzzer's short inputs need no large stack, and a thread for each would halve its speed.
    let described = crate::load(Path::new("main")).and_then(|program| describe(program.main));
    if let Err(fault) = described {
        assert!(fault.render().starts_with("error"));
    }
}
