//! Which real paths a policy lets a sandbox change.

use std::path::{Path, PathBuf};

use ancho_explain::watch::text::plain;
use ancho_plan::Resolver;
use ancho_plan::maps::on_host;
use ancho_plan::requests::{Origin, Requests, Source};
use ancho_policy::{Map, Policy, Rights};
use rustix::fs::{FileType, OFlags};

use crate::{Error, Result, Review, files};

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
                    return Err(Error::refused(message).with_help(
                        "grant it with -r, and with -w the directories that may change",
                    ));
                }
                granted.writable.push(path.clone());
            }
        }
        granted.writable.sort();
        granted.maps = requests.maps;
        Ok(granted)
    }
}

/// Keeps a link that an earlier run of `review` has made from choosing what `policy` grants. The
/// policy was checked against the real files, where the link is not. A tool's grant is dropped, as
/// it is for a real link that a sandbox could have made, and any other is refused.
pub(crate) fn avoid_held_links(policy: &mut Policy, review: &Review) -> Result<()> {
    let mut resolver = Resolver::here()?;
    resolver.copies.clone_from(&policy.copies);
    let mut resolve = |path: &Path| resolver.resolve(path).map_or(path.into(), |it| it.path);
    let maps = Vec::from_iter(policy.maps.iter().map(|map| Map {
        inside: resolve(&map.inside),
        outside: resolve(&map.outside),
    }));
    let is_held = |link: &Path, text: &Path| {
        let real = || files::open(&review.host, link, OFlags::PATH).and_then(files::link_text);
        review.record.locate(link).is_some() && !real().is_ok_and(|it| it == text)
    };
    let mut check = |maps: &[Map], path: &Path| {
        // The planner grants nothing for a path that cannot be resolved.
        let resolved = resolver.resolve_through(maps, path);
        for (link, text) in resolved.into_iter().flat_map(|it| it.links) {
            if is_held(&on_host(maps, &link), &text) {
                let (path, link) = (plain(path), plain(&link));
                return Err(Error::refused(format!(
                    "cannot grant {path}: an earlier run of this review has made the link {link}"
                ))
                .with_help("if you mean what it leads to, name that"));
            }
        }
        Ok(())
    };
    for map in &policy.maps {
        check(&[], &map.outside)?;
    }
    let grants = &mut policy.grants;
    grants.retain(|it| !(it.optional && it.additive) || check(&maps, &it.path).is_ok());
    grants.iter().try_for_each(|it| check(&maps, &it.path))
}

fn is_of_devices(directory: &Path) -> bool {
    directory.starts_with("/dev") && !directory.starts_with("/dev/shm")
}
