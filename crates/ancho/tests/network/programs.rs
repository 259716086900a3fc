//! The programs that people reach the network with.

use ancho_testkit::{Scene, apply, each_engine, variants};

use crate::support::{inside, tcp_server};

#[apply(each_engine)]
fn ssh_and_git_accept_the_owners_of_their_configuration(t: &Scene) {
    let server = tcp_server(t, "A", "127.0.0.1");
    t.sh("git init -q; git remote add box ssh://127.0.0.1:$A/repository")
        .succeeds();
    // The server says hello and hangs up, so reaching it is as far as ssh can get.
    let output = t
        .run("-r $W --connect 127.0.0.1:$A -- git ls-remote box")
        .fails();
    assert_eq!(server.count(), 1, "{output}");
    t.run("-r $W --loopback -- git ls-remote box")
        .fails()
        .complains("Permission denied");
    assert_eq!(server.count(), 1);
}

#[apply(each_engine)]
fn scripts_socket_factory_decides_what_its_program_reaches(t: &Scene) {
    let server = tcp_server(t, "A", "127.0.0.1");
    let main = "#lang shill/ambient\nrequire \"lib.cap\" shill/native;\nmain(system-wallet(), socket-factory, stdout);\n";
    t.put("main.amb", main);
    let fetch = |family: i32, kind: i32, rights: &str| {
        let library = format!(
            r#"#lang shill/cap
provide main : {{
  tools : native-wallet/c,
  net : socket-factory/c(+address-family {family}, +transfer-family {kind}, +permissions {{{rights}}}),
  out : file?
}} -> any;
require shill/contracts shill/native;
main = fun (tools, net, out)
  pkg-native("bash", tools)(["-c", "read -r word </dev/tcp/127.0.0.1/$A; echo $word"], extra = [net], stdout = out);
"#
        );
        t.put("lib.cap", t.expand(&library));
        t.ancho(&format!("script --engine {} main.amb", t.variant.engine))
            .succeeds()
    };
    assert_eq!(fetch(2, 1, "+connect, +send, +recv"), "hello\n0\n");
    assert_eq!(fetch(2, 1, "+bind, +send, +recv"), "\n0\n");
    assert_eq!(fetch(2, 2, "+connect, +send, +recv"), "\n0\n");
    assert_eq!(fetch(10, 1, "+connect, +send, +recv"), "\n0\n");
    assert_eq!(server.count(), 1);
}

fn grants_hold_under_ptrace(t: &Scene) {
    let (_granted, other) = (
        tcp_server(t, "A", "127.0.0.1"),
        tcp_server(t, "B", "127.0.0.1"),
    );
    let script = "
attempt(fetch, ('localhost', $A)); attempt(fetch, ('localhost', $B))
attempt(visit, serve('/tmp/own')); attempt(visit, serve(('127.0.0.1', 0)))";
    let output = inside(t, "--connect localhost:$A --loopback", script).succeeds();
    assert_eq!(
        (output.as_str(), other.count()),
        ("hello EACCES own own ", 0)
    );
}
const PTRACE: &[&str] = &["--intercept", "ptrace"];
variants!(grants_hold_under_ptrace:
    view = Variant::new("view", PTRACE),
    agent = Variant::new("agent", PTRACE).on(Host::Container),
);
