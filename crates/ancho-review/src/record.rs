//! `review.json`, which says what a review holds.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Raised when a stored review would be misread by an older ancho.
pub(crate) const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) version: u32,
    /// Where the first run was started.
    #[serde(with = "bytes")]
    pub(crate) directory: PathBuf,
    /// The latest run's command, for a person to read.
    pub(crate) command: String,
    /// When the latest run began, in nanoseconds since the epoch.
    pub(crate) started: i64,
    /// Whether the changes are to be dropped when the run ends, however it ends.
    pub(crate) is_dry: bool,
    pub(crate) roots: Vec<Root>,
}

/// A real file or directory whose changes are held back. It need not exist.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Root {
    #[serde(with = "bytes")]
    pub(crate) path: PathBuf,
    pub(crate) layer: Layer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Layer {
    /// Every file, changed or not.
    Copy,
    /// The upper directory of an overlay that was mounted with `userxattr`.
    Overlay,
}

impl Record {
    /// The layer that holds the real `path`, and where it has that file within the review's directory.
    pub(crate) fn locate(&self, path: &Path) -> Option<(Layer, PathBuf)> {
        let mut roots = self.roots.iter().enumerate();
        let (index, root) = roots.find(|(_, root)| path.starts_with(&root.path))?;
        let rest = path.strip_prefix(root.path.parent()?).ok()?;
        Some((root.layer, Path::new(&index.to_string()).join(rest)))
    }
}

/// A path as a JSON string. It need not be UTF-8, so it is percent-encoded.
pub(crate) mod bytes {
    use super::*;

    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    pub(crate) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&percent_encode(path.as_os_str().as_bytes(), ESCAPED))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        let text = String::deserialize(from)?;
        Ok(OsString::from_vec(percent_decode_str(&text).collect()).into())
    }
}
