//! Network flags that cannot be used.

use ancho_testkit::scene;

#[test]
fn bad_flag_is_explained_and_starts_nothing() {
    let t = scene!();
    for (flag, complaint) in [
        ("--connect example.org", "example.org:443"),
        ("--connect gopher://example.org", "no usual port"),
        ("--connect example.org:70000", "not a port"),
        ("--connect ::1:80", "brackets"),
        ("--connect 10.0.0.256:80", "not a host"),
        ("--connect $O/socket", "unix:"),
        ("--connect unix:$O/absent", "absent"),
        ("--connect unix:$O", "not a socket"),
        ("--listen 10.0.0.0/8:80", "not one address"),
        ("--socks *:1080", "one host"),
        ("--socket-filter '2,6 0 0 0'", "number of instructions"),
        ("--socket-filter '1,48 0 0 8'", "ends with a return"),
    ] {
        t.run(&format!("-w $W {flag} -- touch marker"))
            .exits(125)
            .complains(complaint);
        assert!(!t.exists("marker"));
    }
}
