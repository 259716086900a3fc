//! Resolves paths on the host, whether they exist or not.

use std::path::{Component, Path, PathBuf};

/// How many symbolic links the kernel follows in one path.
const MOST_LINKS: usize = 40;

/// Where a path leads.
pub(crate) struct Resolved {
    /// Absolute, with no symbolic link, `.` or `..`. It may not exist.
    pub(crate) path: PathBuf,
    /// The symbolic links that were followed.
    pub(crate) links: Vec<PathBuf>,
}

impl Resolved {
    pub(crate) fn new(path: &Path) -> Resolved {
        let mut resolved = Resolved {
            path: PathBuf::new(),
            links: Vec::new(),
        };
        if path.is_relative() {
            resolved.path = std::env::current_dir().unwrap_or_default();
        }
        resolved.follow(path);
        resolved
    }

    fn follow(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.path.pop();
                }
                name => {
                    self.path.push(name);
                    if self.links.len() < MOST_LINKS
                        && let Ok(target) = self.path.read_link()
                    {
                        self.links.push(self.path.clone());
                        self.path.pop();
                        self.follow(&target);
                    }
                }
            }
        }
    }
}

/// `path` made absolute, with every symbolic link followed. It may not exist.
pub(crate) fn real(path: &Path) -> PathBuf {
    Resolved::new(path).path
}

/// Whether the resolved `folder` is `/`, the home folder or a folder above that.
pub fn holds_home(folder: &Path) -> bool {
    let home = ancho_nss::home().filter(|home| home.is_absolute());
    folder == Path::new("/") || home.is_some_and(|home| real(&home).starts_with(folder))
}
