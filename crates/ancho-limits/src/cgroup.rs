//! A cgroup for one run, where a tree of them has been delegated to the user.
//!
//! A cgroup that holds processes cannot give controllers to its children, so the run's is made
//! beside ancho's own, in their parent.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ancho_policy::Limits;

pub(crate) const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "ancho-run-";
/// The program's process must live until it is confined. The meter enforces a lower limit.
const LEAST_MEMORY: u64 = 16 << 20;

/// Dropping this removes the cgroup, which must be empty by then.
#[derive(Debug)]
pub(crate) struct Cgroup {
    path: PathBuf,
}

impl Cgroup {
    pub(crate) fn make(limits: &Limits, may_make: impl FnOnce(&Path) -> bool) -> Option<Cgroup> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let own = own().filter(|own| has_room_beside(own))?;
        let parent = own.parent()?;
        remove_abandoned(parent);
        let (process, count) = (std::process::id(), COUNT.fetch_add(1, Relaxed));
        let path = parent.join(format!("{PREFIX}{process}-{count}"));
        if !may_make(&path) {
            return None;
        }
        fs::create_dir(&path).ok()?;
        let cgroup = Cgroup { path };
        cgroup.limit(limits).ok()?;
        Some(cgroup)
    }

    fn limit(&self, limits: &Limits) -> io::Result<()> {
        let set = |name, value: String| fs::write(self.path.join(name), value);
        let most = |most: Option<u64>| most.map_or("max".to_owned(), |most| most.to_string());
        let memory = limits.memory.map(|size| size.0.max(LEAST_MEMORY));
        set("memory.max", most(memory))?;
        set("pids.max", most(limits.processes.map(|it| it.get().into())))?;
        if memory.is_some() && self.path.join("memory.swap.max").exists() {
            set("memory.swap.max", most(Some(0)))?;
        }
        Ok(())
    }

    /// `cgroup.procs` for writing, `cpu.stat` and `memory.events`.
    pub(crate) fn open_files(&self) -> io::Result<[OwnedFd; 3]> {
        let members = self.path.join("cgroup.procs");
        Ok([
            File::options().write(true).open(members)?.into(),
            File::open(self.path.join("cpu.stat"))?.into(),
            File::open(self.path.join("memory.events"))?.into(),
        ])
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

/// Whether a cgroup would enforce any of `limits`.
pub(crate) fn is_wanted(limits: &Limits) -> bool {
    limits.cpu.is_some() || limits.memory.is_some() || limits.processes.is_some()
}

/// This process's cgroup of version 2, unless that is the root.
pub(crate) fn own() -> Option<PathBuf> {
    let listing = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = listing.lines().find_map(|line| line.strip_prefix("0::/"));
    Some(Path::new(ROOT).join(own.filter(|path| !path.is_empty())?))
}

/// Whether a run may have a cgroup beside `own`, and would shed no limit there.
pub(crate) fn has_room_beside(own: &Path) -> bool {
    own.parent().is_some_and(is_delegated) && limits_of(own).next().is_none()
}

/// Whether systemd says that it has delegated `cgroup`.
fn is_marked(cgroup: &Path) -> bool {
    let mut mark = [0];
    rustix::fs::getxattr(cgroup, "user.delegate", &mut mark) == Ok(1) && mark == *b"1"
}

/// Root owns every cgroup, and a user's service manager owns its slices, so that alone says little.
pub(crate) fn is_delegated(cgroup: &Path) -> bool {
    let user = rustix::process::geteuid();
    let members = cgroup.join("cgroup.procs").metadata();
    let name = cgroup.file_name().unwrap_or_default().to_string_lossy();
    let is_managed = name.ends_with(".slice") || name.starts_with("user@");
    members.is_ok_and(|file| file.uid() == user.as_raw())
        && !is_managed
        && (is_marked(cgroup) || !user.is_root())
}

/// The names of the limits that a run would shed by leaving `cgroup`.
pub(crate) fn limits_of(cgroup: &Path) -> impl Iterator<Item = &'static str> {
    let names = [
        "cpu.max",
        "cpuset.cpus",
        "cpuset.mems",
        "io.max",
        "memory.high",
        "memory.max",
        "memory.swap.max",
        "pids.max",
    ];
    names.into_iter().filter(move |name| {
        let setting = fs::read_to_string(cgroup.join(name)).unwrap_or_default();
        setting
            .split_whitespace()
            .next()
            .is_some_and(|first| first != "max")
    })
}

/// Removes the empty cgroups of runs that were killed together with their janitor.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let host = name
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
        if host.is_some_and(|(host, _)| !Path::new("/proc").join(host).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
