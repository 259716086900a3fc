//! The entry point of the `loader` fuzz target.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use ancho_formats::Shebang;
use rustix::fs::{MemfdFlags, memfd_create};

use super::bounds::Effort;
use super::elf::Binary;
use super::search::command_of_env;
use super::{libraries, loader_cache};

/// Reads `input` as a script, as an ELF file and as the loader's cache. Opens nothing that it names.
pub fn fuzz_loader(input: &[u8]) {
    let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(input).unwrap();
    if let Some(line) = Shebang::read(&file).and_then(|shebang| shebang.argument) {
        command_of_env(&line);
    }
    let effort = &mut Effort::default();
    let binary = Binary::read(&file, effort)
        .ok()
        .flatten()
        .unwrap_or_default();
    for list in [binary.rpath, binary.runpath] {
        let _ = libraries::folders(
            list.as_deref(),
            Path::new("/origin"),
            Path::new("lib"),
            effort,
        );
    }
    let needed = binary.needed.iter().map(OsStr::new);
    for name in needed.take(4).chain([OsStr::new("libc.so.6")]) {
        for path in loader_cache::lookup(input, name) {
            assert!(path.as_os_str().len() < input.len());
        }
    }
}
