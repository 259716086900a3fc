//! Each privilege in the language: an act works with it, and is refused without it.

use ancho_policy::Rights;
use ancho_testkit::{Scene, scene};

use crate::{blames, call, gives};

/// A privilege, the others that the act needs, the act, and a shell test of its effect. An act
/// with no effect must give `true`.
pub const ACTS: &[(&str, &str, &str, &str)] = &[
    (
        "+read",
        "+lookup",
        r#"read(lookup(d, "file")) == string->bytes/utf-8("old")"#,
        "",
    ),
    (
        "+write",
        "+lookup",
        r#"write(lookup(d, "file"), "n")"#,
        "grep -qx n file",
    ),
    (
        "+append",
        "+lookup",
        r#"append(lookup(d, "file"), "er")"#,
        "grep -qx older file",
    ),
    ("+stat", "+lookup", r#"size(lookup(d, "file")) == 3"#, ""),
    ("+path", "", r#"path(d) == "$W/d""#, ""),
    (
        "+close",
        "+contents",
        "close(d); sys-error?(contents(d))",
        "",
    ),
    (
        "+link",
        "+lookup, +add-link",
        r#"add-link(d, "new", lookup(d, "file"))"#,
        "test new -ef file",
    ),
    (
        "+add-link",
        "+lookup, +link",
        r#"add-link(d, "new", lookup(d, "file"))"#,
        "test new -ef file",
    ),
    (
        "+unlink",
        "+lookup, +unlink-file",
        r#"unlink-file(d, lookup(d, "file"), "file")"#,
        "! test -e file",
    ),
    (
        "+unlink-file",
        "+lookup, +unlink",
        r#"unlink-file(d, lookup(d, "file"), "file")"#,
        "! test -e file",
    ),
    (
        "+unlink-dir",
        "+lookup, +unlink",
        r#"unlink-dir(d, lookup(d, "sub"), "sub")"#,
        "! test -e sub",
    ),
    (
        "+unlink-symlink",
        "",
        r#"unlink-symlink(d, "link")"#,
        "! test -h link",
    ),
    (
        "+rename",
        "+lookup, +rename-from, +rename-to",
        RENAME,
        "test -f new -a ! -e file",
    ),
    (
        "+rename-from",
        "+lookup, +rename, +rename-to",
        RENAME,
        "test -f new -a ! -e file",
    ),
    (
        "+rename-to",
        "+lookup, +rename, +rename-from",
        RENAME,
        "test -f new -a ! -e file",
    ),
    (
        "+chmod",
        "+lookup",
        r#"chmod(lookup(d, "file"), "701")"#,
        "test $(stat -c %a file) = 701",
    ),
    ("+chown", "+stat", "void?(chown(d, uid(d), false))", ""),
    (
        "+chtimes",
        "+lookup",
        r#"chtimes(lookup(d, "file"), false, 5000000000)"#,
        "test $(stat -c %Y file) = 5",
    ),
    (
        "+chflags",
        "+stat",
        "chflags(d, bitwise-ior(flags(d), 64)); bitwise-and(flags(d), 64) == 64",
        "",
    ),
    (
        "+read-extattr",
        "+write-extattr",
        r#"write-extattr(d, "user.a", "b"); bytes->list(read-extattr(d, "user.a")) == [98]"#,
        "",
    ),
    (
        "+write-extattr",
        "+read-extattr",
        r#"write-extattr(d, "user.a", "b"); list-extattrs(d) == ["user.a"]"#,
        "",
    ),
    ("+lookup", "", r#"dir?(lookup(d, "sub"))"#, ""),
    (
        "+contents",
        "",
        r#"contents(d) == ["file", "link", "sub"]"#,
        "",
    ),
    (
        "+create-file",
        "",
        r#"create-file(d, "new")"#,
        "test -f new -a ! -x new",
    ),
    ("+create-dir", "", r#"create-dir(d, "new")"#, "test -d new"),
    (
        "+add-symlink",
        "",
        r#"add-symlink(d, "new", "file")"#,
        "test -h new",
    ),
    (
        "+read-symlink",
        "",
        r#"read-symlink(d, "link") == "file""#,
        "",
    ),
    ("+chdir", "", "void?(chdir(d))", ""),
];
const RENAME: &str = r#"rename(d, lookup(d, "file"), "file", d, "new")"#;

pub fn fill(t: &Scene) {
    t.sh("rm -rf d; mkdir -p d/sub; printf old >d/file; ln -s file d/link")
        .succeeds();
}

/// Whether a shell test holds in the directory `d`.
pub fn holds(t: &Scene, test: &str) -> bool {
    t.sh(test)
        .current_dir(t.path("d"))
        .output()
        .status
        .success()
}

/// Every privilege of a directory but `missing`.
pub fn all_but(missing: &str) -> String {
    (Rights::DIRECTORY - Rights::from_privilege(&missing[1..]).unwrap()).to_string()
}

#[test]
fn each_file_privilege_allows_its_act_and_no_other_does() {
    let t = scene!();
    for (privilege, others, act, effect) in ACTS {
        let attempt = |privileges: &str| {
            fill(&t);
            call(
                &t,
                &[(
                    "d",
                    &format!("dir/c({})", privileges.trim_end_matches(", ")),
                    r#"open-dir("d")"#,
                )],
                act,
            )
        };
        blames(attempt(&all_but(privilege)), "lib.cap").complains(&format!("needs {privilege},"));
        assert!(
            effect.is_empty() || !holds(&t, effect),
            "{act} had its effect without {privilege}"
        );
        let result = attempt(&format!("{privilege}, {others}")).succeeds();
        assert!(
            if effect.is_empty() {
                result == "true\n"
            } else {
                holds(&t, effect)
            },
            "{act} gave {result}"
        );
    }
}

#[test]
fn each_socket_privilege_is_needed() {
    let t = scene!();
    let body = r#"
        server = create-socket(net, af-inet, sock-stream);
        socket-bind(server, "127.0.0.1", 0);
        socket-listen(server);
        client = create-socket(net, 2, 1);
        socket-connect(client, "127.0.0.1", second(socket-address(server)));
        peer = socket-accept(server);
        idle = socket-poll(peer, 0);
        socket-send(client, "hello");
        close(client);
        [idle, socket-poll(peer, 30), socket-recv(peer), socket-recv(peer)]"#;
    let attempt = |family: u8, kind: u8, rights: Rights| {
        let contract = format!(
            "socket-factory/c(+address-family {family}, +transfer-family {kind}, +permissions {{{rights}}})"
        );
        call(&t, &[("net", &contract, "socket-factory")], body)
    };
    gives(
        attempt(2, 1, Rights::SOCKET),
        r##"[false, true, #"hello", #""]"##,
    );
    for right in Rights::SOCKET {
        blames(attempt(2, 1, Rights::SOCKET - right), "lib.cap")
            .complains(&format!("needs {right},"));
    }
    blames(attempt(10, 1, Rights::SOCKET), "lib.cap").complains("family 2 and type 1");
    blames(attempt(2, 2, Rights::SOCKET), "lib.cap").complains("family 2 and type 1");
}

#[test]
fn listening_does_not_bind_without_the_privilege() {
    let net = (
        "net",
        "socket-factory/c(+permissions {+listen})",
        "socket-factory",
    );
    blames(
        call(&scene!(), &[net], "socket-listen(create-socket(net, 2, 1))"),
        "lib.cap",
    )
    .complains("needs +bind");
}

#[test]
fn pipe_ends_get_what_the_factory_lists() {
    let t = scene!();
    let attempt = |ends: &str| {
        let body = r#"ends = create-pipe(p); write(first(ends), "a"); append(first(ends), "b"); [read(second(ends)), read(second(ends))]"#;
        call(
            &t,
            &[("p", &format!("pipe-factory/c({ends})"), "pipe-factory")],
            body,
        )
    };
    gives(attempt("+first, +second with {+read}"), r##"[#"ab", #""]"##);
    blames(attempt("+first with {+write}, +second"), "lib.cap").complains("needs +append");
    blames(attempt("+first"), "lib.cap").complains("needs +read");
}
