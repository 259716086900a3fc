//! A name grant means that name. `granted.test` and `api.example.org` share an address.

use ancho_testkit::{Scene, apply, each_engine};

use crate::support::{Site, both_engines, in_own_network, needs_own_network};

#[apply(each_engine)]
fn of_two_names_on_one_address_only_the_granted_one_answers(t: &Scene) {
    needs_own_network!();
    let script = r#"
        try='for scheme in https http; do for host in granted.test api.example.org 203.0.113.1; do
            curl -skf --connect-to ::granted.test: $scheme://$host || echo $?; done; done'
        sh -c "$try"; : >$O/queries; : >$O/requests
        $RUN --explain --connect granted.test:443 --connect granted.test:80 -- sh -c "$try""#;
    let output = in_own_network(t, script).output();
    assert_eq!(
        output.stdout,
        "page\n".repeat(6) + "page\n35\n35\npage\n22\n22\n",
        "{output}"
    );
    assert_eq!(t.read("$O/requests").lines().count(), 2);
    output
        .complains("--connect api.example.org:443")
        .complains("--connect 203.0.113.1:80");
    // A name is checked before it is resolved.
    assert!(!t.read("$O/queries").contains("example.org"));
}

#[apply(both_engines)]
fn the_proxy_dials_the_name_that_the_client_asks_for(t: &Scene) {
    needs_own_network!();
    let script = "$RUN --connect granted.test:443 --connect example.org:443 -- \
        curl -sS -w '%{remote_ip}' --connect-to ::granted.test: https://example.org";
    assert_eq!(in_own_network(t, script).succeeds(), "page\n203.0.113.1");
    assert_eq!(t.read("$O/requests"), "203.0.113.3\n");
}

#[apply(both_engines)]
fn an_address_grant_is_direct_and_a_nested_name_grant_is_checked(t: &Scene) {
    needs_own_network!();
    let script = r#"
        try='curl -sk --connect-to ::granted.test: https://api.example.org || echo $?'
        $RUN --connect granted.test:443 --connect 203.0.113.1:443 -- sh -c "$try"
        for outer in '*:443' '*.test:443'; do $RUN --connect "$outer" -- \
            $ANCHO run --connect granted.test:443 -- sh -c "curl -sS https://granted.test; $try"
        done"#;
    assert_eq!(
        in_own_network(t, script).succeeds(),
        "page\npage\n35\npage\n35\n"
    );
}

#[apply(both_engines)]
fn each_request_on_a_kept_connection_must_name_a_granted_host(t: &Scene) {
    let site = Site::start(t);
    let script = "it = plain($P)
for host in 'API.test.:$P', 'shared.test', 'api.test': status(it, head('GET /', host=host))
status(plain($P), head('GET http://shared.test/'))
status(plain($P), head('GET /', 'Host: shared.test'))
status(plain($P), head('CONNECT api.test:22'))
status(plain($P), b'SSH-2.0-OpenSSH\\r\\n')";
    let printed = site
        .python("--http '* http://api.test:$P'", script)
        .succeeds();
    assert_eq!(printed, "200 403 200 400 400 403 400 ");
    assert_eq!(site.seen("line"), ["GET /", "GET /"]);
}

#[apply(both_engines)]
fn a_host_with_no_rule_is_not_opened(t: &Scene) {
    let site = Site::start(t);
    let flags = "--http 'GET https://api.test:$S' --connect other.test:$S";
    let script = "for it in secure($S), secure($S, 'other.test', '127.0.0.2'):
    print(it.getpeercert()['issuer'][0][0][1].split()[0])";
    assert_eq!(site.python(flags, script).succeeds(), "ancho\nroot\n");
}
