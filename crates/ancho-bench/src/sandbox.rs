//! The ways of running a job: bare, under each engine, and under bubblewrap and sandlock.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use ancho_testkit::{Host, Scene, stage};

/// The label of the unconfined run.
pub const BARE: &str = "bare";
pub const BUBBLEWRAP: &str = "bubblewrap";
pub const SANDLOCK: &str = "sandlock";

/// What sandlock lets a job read. It has no default, and a view shows less of `/etc` and `/dev`.
const SYSTEM: [&str; 8] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/proc", "/dev",
];

/// A column's label, and the words that go before a job to run it with `$W` writable.
pub type Sandbox = (&'static str, String);

/// The engines that this host can run.
pub fn engines() -> &'static [&'static str] {
    if Host::allows_views() {
        &["view", "agent"]
    } else {
        &["agent"]
    }
}

/// The bare run, and each engine with these further flags.
pub fn bare_and_ancho(flags: &str) -> Vec<Sandbox> {
    let mut all = vec![(BARE, String::new())];
    for engine in engines() {
        let prefix = format!("$ANCHO run --engine {engine} -w $W {flags} --");
        all.push((engine, prefix));
    }
    all
}

/// [`bare_and_ancho`], and each peer that this host can run.
pub fn all(t: &Scene, flags: &str) -> Vec<Sandbox> {
    let mut all = bare_and_ancho(flags);
    all.extend(bubblewrap(t));
    all.extend(sandlock(""));
    all
}

/// The bare run, and each sandbox that can hold changes back and drop them.
pub fn dry_runs() -> Vec<Sandbox> {
    let mut all = bare_and_ancho("--dry-run");
    all.extend(sandlock("--dry-run --workdir $W"));
    all
}

/// The bare run, and a sandbox of each engine that stays up until this is dropped.
pub struct Started<'a> {
    t: &'a Scene,
    names: Vec<String>,
    pub sandboxes: Vec<Sandbox>,
}

impl<'a> Started<'a> {
    pub fn new(t: &'a Scene, flags: &str) -> Started<'a> {
        let mut started = Started {
            t,
            names: Vec::new(),
            sandboxes: vec![(BARE, String::new())],
        };
        for engine in engines() {
            let name = format!("bench-{}-{engine}", std::process::id());
            t.ancho(&format!("start {name} --engine {engine} {flags}"))
                .succeeds();
            let prefix = format!("$ANCHO exec {name} --");
            started.sandboxes.push((engine, prefix));
            started.names.push(name);
        }
        started
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        for name in &self.names {
            self.t.ancho(&format!("stop {name}")).output();
        }
    }
}

/// Where this process's `PATH` has a program.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&path).map(|folder| folder.join(name));
    candidates.find(|candidate| candidate.is_file())
}

pub fn versions_of_peers() -> String {
    let version = |program, name| match Command::new(program).arg("--version").output() {
        Ok(output) => String::from_utf8_lossy(&output.stdout).trim().to_owned(),
        Err(_) => format!("no {name}"),
    };
    [version("bwrap", BUBBLEWRAP), version(SANDLOCK, SANDLOCK)].join(" and ")
}

/// The folders that sandlock lets a job read.
pub fn system() -> Vec<&'static str> {
    let exists = |folder: &&str| Path::new(folder).exists();
    SYSTEM.into_iter().filter(exists).collect()
}

/// sandlock with these further flags, if it is installed.
pub fn sandlock(flags: &str) -> Option<Sandbox> {
    let program = stage(find_program(SANDLOCK)?);
    let (program, system) = (program.display(), system().join(" -r "));
    let prefix = format!("{program} run -r {system} -w /dev/null -w /tmp -w $W {flags} --");
    Some((SANDLOCK, prefix))
}

/// bubblewrap with the parts of the system that a view shows, if the host allows its namespaces.
pub fn bubblewrap(t: &Scene) -> Option<Sandbox> {
    if !Host::allows_views() {
        return None;
    }
    let mut line = "/usr/bin/bwrap --unshare-all --die-with-parent --ro-bind /usr /usr".to_owned();
    for folder in ["/bin", "/sbin", "/lib", "/lib64"] {
        line += &match Path::new(folder).read_link() {
            Ok(target) => format!(" --symlink {} {folder}", target.display()),
            Err(_) => format!(" --ro-bind-try {folder} {folder}"),
        };
    }
    let mounts = t.ancho("run --engine view -- cat /proc/self/mounts");
    for mount in mounts.succeeds().lines() {
        let point = mount.split(' ').nth(1).unwrap_or_default();
        if point.starts_with("/etc/") || point.starts_with("/sys/") {
            line += &format!(" --ro-bind-try {point} {point}");
        }
    }
    line += " --proc /proc --dev /dev --tmpfs /tmp --bind $W $W --";
    Some((BUBBLEWRAP, line))
}
