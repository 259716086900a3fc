//! `example.org`, in a network of the test's own.

use ancho_testkit::Scene;

/// Skips a test on a host that cannot make that network.
macro_rules! needs_own_network {
    () => {
        if !ancho_testkit::Host::allows_views() {
            ancho_testkit::skip!("this host allows no user and network namespaces");
        }
    };
}
pub(crate) use needs_own_network;

/// Runs `script` there, and gives what it prints. The web server sends the files of `$O/site`, and
/// `page` for any other path.
#[track_caller]
pub fn online(t: &Scene, script: &str) -> String {
    let world = t.command("unshare -Urmn python3 -ISc");
    let world = world.arg(include_str!("../network/probes/world.py"));
    let script = format!("set -e; cd {}\n{script}", t.w.display());
    crate::prepared(t, world.arg(script).current_dir(&t.o)).succeeds()
}
