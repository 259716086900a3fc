//! The ways of running a job: bare, under each engine, and under bubblewrap.

use std::path::Path;

use ancho_testkit::{Host, Scene};

/// The label of the unconfined run.
pub const BARE: &str = "bare";
pub const BUBBLEWRAP: &str = "bubblewrap";

/// A row's label, and the words that go before a job to run it with `$W` writable.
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

/// [`bare_and_ancho`], and bubblewrap if the host allows its namespaces.
pub fn all(t: &Scene, flags: &str) -> Vec<Sandbox> {
    let mut all = bare_and_ancho(flags);
    if Host::allows_views() {
        all.push((BUBBLEWRAP, bubblewrap(t)));
    }
    all
}

/// bubblewrap with the parts of the system that a view shows.
fn bubblewrap(t: &Scene) -> String {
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
    line + " --proc /proc --dev /dev --tmpfs /tmp --bind $W $W --"
}
