//! What every sandbox has, whatever is granted.

use std::path::{Path, PathBuf};

use ancho_policy::{Engine, Rights};
use rustix::fs::FileType;

use super::Surroundings;
use crate::plan::survey::{DEVICE, Request, Source, Survey};
use crate::plan::system;

/// What the engine puts in the tree, unless the policy puts something else at the same path.
pub(super) fn own_requests(
    survey: &Survey,
    surroundings: &Surroundings<'_>,
) -> Vec<(PathBuf, Request)> {
    let directory = |source, rights| Request::system(source, FileType::Directory, rights);
    let host = |path: &Path| Source::Host(path.to_owned());
    let device = |path: &Path| Request::system(host(path), FileType::CharacterDevice, DEVICE);
    let mut own: Vec<(PathBuf, Request)> = Vec::new();
    let mut add = |path: &Path, request| {
        if survey.map_over(path).is_none() {
            own.push((path.to_owned(), request));
        }
    };
    // Not even a grant of the root shows the host's devices.
    ["/", "/dev"]
        .iter()
        .for_each(|path| add(path.as_ref(), Request::scaffold()));
    system::DEVICE_LINKS
        .iter()
        .for_each(|(path, text)| add(path.as_ref(), Request::link(text)));
    add(
        "/proc".as_ref(),
        directory(Source::Proc, Rights::READ_ONLY - Rights::EXEC),
    );
    add("/dev/pts".as_ref(), directory(Source::Ptys, DEVICE));
    let (shared_memory, pty_factory) = (Path::new("/dev/shm"), Path::new("/dev/ptmx"));
    match surroundings.temporary {
        Some(temporary) => [temporary, shared_memory]
            .iter()
            .for_each(|path| add(path, directory(host(path), Rights::READ_WRITE))),
        None => ["/tmp".as_ref(), shared_memory]
            .iter()
            .for_each(|path| add(path, directory(Source::Private, Rights::READ_WRITE))),
    }
    let in_view = surroundings.engine == Engine::View;
    add(
        pty_factory,
        if in_view || pty_factory.is_symlink() {
            Request::link("pts/ptmx")
        } else {
            device(pty_factory)
        },
    );
    // `ttyname` searches `/dev` for a terminal that is not in `/dev/pts`.
    surroundings
        .terminal
        .into_iter()
        .filter(|_| in_view)
        .for_each(|terminal| add("/dev/console".as_ref(), device(terminal)));
    if !surroundings.bare {
        ssh_includes(in_view)
            .into_iter()
            .for_each(|(path, request)| add(&path, request));
    }
    own
}

/// A user namespace shows root's files as nobody's, so a view gets copies that the user owns.
fn ssh_includes(in_view: bool) -> Vec<(PathBuf, Request)> {
    let files = std::fs::read_dir(system::SSH_INCLUDES)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let request = |path: PathBuf| {
        let source = match in_view {
            true => Source::Copy(std::fs::read(&path).ok()?),
            false => Source::Host(path.canonicalize().ok()?),
        };
        Some((
            path,
            Request::system(
                source,
                FileType::RegularFile,
                Rights::READ_ONLY - Rights::EXEC,
            ),
        ))
    };
    let mut requests: Vec<_> = files
        .filter(|path| path.is_file())
        .filter_map(request)
        .collect();
    if in_view && !requests.is_empty() {
        requests.push((system::SSH_INCLUDES.into(), Request::scaffold()));
    }
    requests
}
