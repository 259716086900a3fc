//! What an engine puts in every sandbox, whatever is granted.

use std::path::{Path, PathBuf};

use ancho_policy::{Engine, Rights};
use rustix::fs::FileType;

use super::Setting;
use crate::Resolver;
use crate::requests::system::{DATA, DEVICE};
use crate::requests::{Request, Source};

/// `ssh` refuses a file here that neither root nor the user owns.
const SSH_INCLUDES: &str = "/etc/ssh/ssh_config.d";

const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// The engine's own requests. Any that the policy makes for the same path takes their place.
pub(super) fn requests(setting: &Setting, resolver: &mut Resolver) -> Vec<(PathBuf, Request)> {
    let directory = |source, rights| Request::system(source, FileType::Directory, rights);
    let host = |path: &Path| Source::Host(path.to_owned());
    let device = |path: &Path| Request::system(host(path), FileType::CharacterDevice, DEVICE);
    let in_view = setting.engine == Engine::View;

    let mut own: Vec<(PathBuf, Request)> = vec![
        ("/".into(), Request::scaffold()),
        // Not even a grant of the root shows the host's devices.
        ("/dev".into(), Request::scaffold()),
        ("/dev/pts".into(), directory(Source::Ptys, DEVICE)),
        ("/proc".into(), directory(Source::Proc, DATA)),
    ];
    own.extend(DEVICE_LINKS.map(|(path, text)| (path.into(), Request::link(text, false))));
    if let Some(temporary) = &setting.temporary {
        for path in [temporary, Path::new("/dev/shm")] {
            own.push((path.into(), directory(host(path), Rights::READ_WRITE)));
        }
    } else {
        for path in ["/tmp", "/dev/shm"] {
            own.push((path.into(), directory(Source::Private, Rights::READ_WRITE)));
        }
    }
    let ptmx = Path::new("/dev/ptmx");
    if in_view || resolver.kind(ptmx) == Some(FileType::Symlink) {
        own.push((ptmx.into(), Request::link("pts/ptmx", false)));
    } else {
        own.push((ptmx.into(), device(ptmx)));
    }
    // `ttyname` searches `/dev` for a terminal that is not in `/dev/pts`.
    if in_view && let Some(terminal) = &setting.terminal {
        own.push(("/dev/console".into(), device(terminal)));
    }
    if !setting.is_bare {
        own.extend(ssh_includes(in_view, resolver));
    }
    own
}

/// A user namespace shows root's files as nobody's, so a view gets copies that the user owns.
fn ssh_includes(in_view: bool, resolver: &mut Resolver) -> Vec<(PathBuf, Request)> {
    let directory = Path::new(SSH_INCLUDES);
    let mut requests = Vec::new();
    for name in resolver.files().list(directory).unwrap_or_default() {
        let path = directory.join(name);
        let found = match resolver.resolve(&path) {
            Ok(found) if found.kind == Some(FileType::RegularFile) => found.path,
            _ => continue,
        };
        let source = if !in_view {
            Source::Host(found)
        } else if let Some(content) = resolver.files().read(&found) {
            Source::Copy(content)
        } else {
            continue;
        };
        requests.push((path, Request::system(source, FileType::RegularFile, DATA)));
    }
    if in_view && !requests.is_empty() {
        requests.push((directory.into(), Request::scaffold()));
    }
    requests
}
