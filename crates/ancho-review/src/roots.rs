//! Which real paths a policy lets a sandbox change.

use std::path::{Path, PathBuf};

use ancho_explain::watch::text::plain;
use ancho_plan::Resolver;
use ancho_plan::maps::on_host;
use ancho_plan::requests::{Origin, Requests, Source};
use ancho_policy::{Map, Policy, Rights};
use rustix::fs::FileType;

use crate::{Error, Result};

/// The host's side of a policy's grants, resolved.
#[derive(Default)]
pub(crate) struct Granted {
    /// The files and directories that can be changed or made, parents first.
    pub(crate) writable: Vec<PathBuf>,
    /// What is granted by name and must stay the real thing: sockets, FIFOs, devices, and what
    /// ancho keeps for itself.
    pub(crate) direct: Vec<PathBuf>,
    /// Every path that is granted at all.
    pub(crate) visible: Vec<PathBuf>,
    pub(crate) maps: Vec<Map>,
}

impl Granted {
    /// Resolves `policy`. Nothing beneath the folders `own` is held back.
    pub(crate) fn of(policy: &Policy, own: &[PathBuf]) -> Result<Granted> {
        // A grant may name what only an earlier run has made in a copy.
        let mut resolver = Resolver::here()?;
        resolver.copies.clone_from(&policy.copies);
        let requests = Requests::resolve(policy, &[], &mut resolver)?;
        let original = |copy: &Map| Map {
            inside: copy.outside.clone(),
            outside: copy.inside.clone(),
        };
        let originals: Vec<Map> = policy.copies.iter().map(original).collect();
        let mut granted = Granted::default();
        for request in requests.by_path.values() {
            let Source::Host(path) = &request.source else {
                continue;
            };
            if request.origin == Origin::System {
                continue;
            }
            let path = &on_host(&originals, path);
            granted.visible.push(path.clone());
            let has_content = match request.kind {
                None | Some(FileType::RegularFile) => true,
                Some(FileType::Directory) => !is_of_devices(path),
                Some(_) => false,
            };
            let mut privileges = request.privileges.iter();
            if !has_content || own.iter().any(|folder| path.starts_with(folder)) {
                granted.direct.push(path.clone());
            } else if privileges.any(|it| !Rights::READ_ONLY.contains(it.reach())) {
                if path.parent().is_none() || path.starts_with("/sys") {
                    let message = format!("cannot hold back the changes to {}", plain(path));
                    return Err(Error::refused(message)
                        .with_help("grant it with -r, and with -w the folders that may change"));
                }
                granted.writable.push(path.clone());
            }
        }
        granted.writable.sort();
        granted.maps = requests.maps;
        Ok(granted)
    }
}

fn is_of_devices(directory: &Path) -> bool {
    directory.starts_with("/dev") && !directory.starts_with("/dev/shm")
}
