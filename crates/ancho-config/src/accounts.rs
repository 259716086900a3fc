//! An `/etc/passwd` and `/etc/group` for a user whom only a directory service knows.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use ancho_plan::Error;
use ancho_plan::requests::{Origin, Request, Requests, Source};
use ancho_plan::text::shown;
use ancho_policy::Rights;
use rustix::fs::FileType;

/// The path and content of each file to show in place of the host's.
#[derive(Debug, Default)]
pub struct Accounts(Vec<(PathBuf, Vec<u8>)>);

fn copy_of(path: &Path, directory: &Path) -> PathBuf {
    directory.join(path.file_name().unwrap_or_default())
}

impl Accounts {
    /// The files that lack the user, among those that a sandbox gets unasked.
    pub fn missing_from(requests: &Requests) -> Accounts {
        let mut files = ancho_nss::account_files();
        files.retain(|(path, _)| requests.by_path.contains_key(path) && requests.is_default(path));
        Accounts(files)
    }

    /// Has `requests` show the copies in `directory`, read-only, and says whether there are any.
    pub fn show(&self, requests: &mut Requests, directory: &Path) -> bool {
        for (path, _) in &self.0 {
            let request = Request {
                source: Source::Host(copy_of(path, directory)),
                kind: Some(FileType::RegularFile),
                privileges: vec![Rights::READ_ONLY.into()],
                replaces: false,
                origin: Origin::Tool,
            };
            requests.by_path.insert(path.clone(), request);
        }
        !self.0.is_empty()
    }

    /// Makes the copies in `directory`.
    pub fn write(&self, directory: &Path) -> Result<(), Error> {
        for (path, content) in &self.0 {
            let copy = copy_of(path, directory);
            let written = File::create_new(&copy).and_then(|mut file| file.write_all(content));
            written
                .map_err(|cause| Error::cannot(format_args!("write {}", shown(&copy)), cause))?;
        }
        Ok(())
    }
}
