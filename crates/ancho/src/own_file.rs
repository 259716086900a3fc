//! The files that ancho writes about a run. The program must not be able to forge one, and an
//! earlier sandbox may have left a link in its place, to have ancho overwrite the link's target.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use ancho_policy::{Engine, Grant, Pattern, Policy, Rights};
use ancho_sandbox::watch::text::plain;
use rustix::fs::{Mode, OFlags};

use crate::failure::Failure;
use crate::util::real;

/// Opens or makes `path` to add to it, and narrows `policy` so that the program can do nothing
/// with it.
pub fn append_hidden(path: &Path, policy: &mut Policy) -> io::Result<File> {
    let file = append(path)?;
    if let Ok(real) = path.canonicalize()
        && (real.is_file() || !real.starts_with("/dev"))
    {
        policy.denials.extend([path, &real].map(Pattern::literal));
    }
    Ok(file)
}

/// Empties or makes `path`, and narrows `policy` so that the program can at most read it. That
/// spares the run a denial, which would send every open through the agent.
pub fn create_read_only(path: &Path, policy: &mut Policy) -> io::Result<File> {
    if is_held_by_caller(path) || !is_within_reach(path, policy) {
        let file = append(path)?;
        if !is_held_by_caller(path) && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        return Ok(file);
    }
    // What an earlier run left here must neither stop this one nor pass for its result.
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    // Grants of one path are united, and a map gives a second name.
    let (file, mut maps) = (real(path), policy.maps.iter());
    if policy.grants.iter().any(|grant| real(&grant.path) == file)
        || maps.any(|map| file.starts_with(real(&map.outside)))
    {
        return append_hidden(path, policy);
    }
    policy.grants.push(Grant::read(path));
    append(path)
}

/// That the `kind` of file at `path` cannot be written.
pub fn failure(kind: &str, path: &Path, cause: &io::Error) -> Failure {
    let help = "name a file of its own, in a directory that you can write";
    Failure::unwritable(&format!("the {kind} {}", plain(path)), cause, help)
}

/// Opens `path` for appending, and refuses a link.
fn append(path: &Path) -> io::Result<File> {
    let mut flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC | OFlags::NOCTTY;
    let is_held = is_held_by_caller(path);
    if !is_held {
        flags |= OFlags::CREATE | OFlags::NOFOLLOW;
    }
    // A FIFO that was left there must not hold up the start.
    let file = match rustix::fs::open(path, flags | OFlags::NONBLOCK, Mode::from(0o666)) {
        Err(_) if !is_held && path.is_symlink() => {
            return Err(io::Error::other("it is a symbolic link"));
        }
        opened => File::from(opened?),
    };
    rustix::fs::fcntl_setfl(&file, flags)?;
    let found = file.metadata()?;
    if !is_held && found.is_file() && found.nlink() > 1 {
        return Err(io::Error::other("it has another name too"));
    }
    Ok(file)
}

/// Whether `path` is such as `/dev/stdout`: the caller has opened it, and chosen who else holds it.
fn is_held_by_caller(path: &Path) -> bool {
    let is_special = path.starts_with("/proc") || path.starts_with("/dev");
    let leaves = path.components().any(|part| part == Component::ParentDir);
    is_special && !leaves && !path.starts_with("/dev/shm")
}

/// Whether the program could change `path`, or a folder or link on the way to it.
fn is_within_reach(path: &Path, policy: &Policy) -> bool {
    let grants = policy.grants.iter();
    let writable = grants.filter(|grant| !Rights::READ_ONLY.contains(grant.privileges.reach()));
    let mapped = policy.maps.iter().map(|map| map.outside.as_path());
    let shared = (policy.engine == Some(Engine::Lean)).then_some(Path::new("/dev/shm"));
    let roots = writable.map(|grant| grant.path.as_path());
    let roots: Vec<PathBuf> = roots.chain(mapped).chain(shared).map(real).collect();
    let whole = std::path::absolute(path).unwrap_or_default();
    let mut way = whole.ancestors().map(real);
    way.any(|step| roots.iter().any(|root| step.starts_with(root)))
}
