//! Debian's xz, unchanged, built with its own Capsicum support.

use std::time::Duration;

use ancho_cap::Rights;
use ancho_testkit::{Scene, User, eventually};

use crate::installed::{CRATE, prefix};

/// Fetches Debian's source, builds `xz` alone with the command in the first argument, and leaves it in the working directory.
const BUILD: &str = "
    $FETCH xz-utils && cd xz-utils-*/ &&
    export PKG_CONFIG_PATH=$P/lib/pkgconfig &&
    eval \"$1 --disable-shared --disable-nls --disable-dependency-tracking CFLAGS=-O0\" &&
    make -s -j2 -C src/liblzma && make -s -j2 -C src/xz && cp src/xz/xz ..
";

#[test]
fn xz_round_trips_a_file_in_capability_mode() {
    let t = Scene::new();
    t.define("P", prefix().display());
    t.define("FETCH", format!("{CRATE}/../../scripts/fetch-source"));
    let configure = crate::manual::block("text").trim();
    t.sh(BUILD)
        .args(["sh", configure])
        .user(User::current())
        .timeout(Duration::from_secs(600))
        .succeeds();

    let waiting = t.command("./xz --stdout").spawn();
    let inspect = || ancho_cap::inspect(waiting.pid()).unwrap();
    eventually("xz is in capability mode", || {
        inspect().sandboxed == Some(true)
    });
    let input = inspect().descriptors.remove(0).limit.unwrap().rights();
    assert_eq!(
        input,
        Rights::EVENT | Rights::FCNTL | Rights::LOOKUP | Rights::PREAD
    );

    t.sh("seq 200000 >text && ./xz -c text >text.xz && ./xz -T2 -dc text.xz | cmp - text")
        .succeeds();
    t.sh("xz -dc text.xz | cmp - text").succeeds();
}
