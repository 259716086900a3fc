//! The README's first command, on a real project: Debian's source of bzip2.

use std::time::Duration;

use ancho_testkit::*;

const LONG: Duration = Duration::from_secs(300);

fn make_builds_bzip2(t: &Scene) {
    let fetch = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/fetch-source");
    let fetch = t.sh(r#"cd $O && "$0" bzip2 && chmod -R a+rX ."#).arg(fetch);
    fetch.user(User::current()).timeout(LONG).succeeds();
    t.sh("cp -R $O/bzip2-*/. . && git init -q").succeeds();

    let build = t.run("-w . -- make").timeout(LONG).exits(0);
    assert!(!build.stderr.contains("ancho"), "{build}");

    let round_trip =
        "seq 100000 >text && LD_LIBRARY_PATH=. ./bzip2 -c text | /bin/bunzip2 | cmp - text";
    t.sh(round_trip).succeeds();
}
variants!(make_builds_bzip2: view = Variant::VIEW, agent = Variant::AGENT);
