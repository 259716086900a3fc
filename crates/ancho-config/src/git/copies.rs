//! The folder of the configuration files that ancho writes for a sandbox to read.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, TempDir};

use crate::LoadError;
use crate::paths::real;

/// A private folder, which is made for the first file and removed when this is dropped.
#[derive(Debug, Default)]
pub(super) struct Copies {
    folder: Option<TempDir>,
    count: usize,
}

impl Copies {
    pub(super) fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(TempDir::path)
    }

    /// Writes a new file, and returns its resolved path.
    pub(super) fn add(&mut self, text: &[u8]) -> Result<(PathBuf, File), LoadError> {
        self.write(text).map_err(|cause| {
            LoadError::new(format_args!(
                "cannot write a copy of git's settings: {cause}"
            ))
            .with_help("set TMPDIR to a directory that you can write")
        })
    }

    fn write(&mut self, text: &[u8]) -> io::Result<(PathBuf, File)> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => make_in(&std::env::temp_dir()).or_else(|_| make_in("/dev/shm".as_ref()))?,
        };
        self.count += 1;
        let path = self.folder.insert(folder).path();
        let path = path.join(format!("config-{}", self.count));
        let mut file = File::create_new(&path)?;
        file.write_all(text)?;
        Ok((path, file))
    }
}

fn make_in(parent: &Path) -> io::Result<TempDir> {
    let only_mine = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    Builder::new()
        .prefix(".ancho-git-")
        .permissions(only_mine)
        .tempdir_in(real(parent))
}
