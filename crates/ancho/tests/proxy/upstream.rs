//! ancho's own `https_proxy`, `http_proxy` and `no_proxy`.

use ancho_testkit::{Scene, apply, scene};

use crate::support::{both_engines, in_own_network, needs_own_network};

/// Starts tinyproxy, which wants a password, and sets the variables.
const TINYPROXY: &str = r#"
    printf 'Port 3128\nListen 127.0.0.1\nLogLevel Connect\nLogFile "$O/upstream"\nBasicAuth me pass.word\n' >$O/tinyproxy.conf
    tinyproxy -d -c $O/tinyproxy.conf >/dev/null 2>&1 & trap "kill -9 $!" EXIT
    until ss -Hltn | grep -q :3128; do kill -0 $! || exit; sleep 0.05; done
    export https_proxy=http://me:pass%2Eword@127.0.0.1:3128 HTTP_PROXY=me:pass.word@localhost:3128/
"#;

fn requests(t: &Scene) -> Vec<String> {
    let log = t.read("$O/upstream");
    let lines = log
        .lines()
        .filter_map(|it| it.split_once("Request (")?.1.split_once("): "));
    lines
        .map(|(_, line)| line.trim().replace(" HTTP/1.1", ""))
        .collect()
}

#[apply(both_engines)]
fn granted_names_go_through_the_proxy_which_resolves_them(t: &Scene) {
    needs_own_network!();
    let script = r#"no_proxy=localhost,.example.org $RUN --connect granted.test:443 --connect granted.test:80 \
        --connect api.example.org:443 --connect 203.0.113.2:80 -- sh -c '
        env | grep -ci proxy; getent ahostsv4 granted.test | sed "s/ .*//;q"
        curl -sS https://granted.test http://granted.test/a https://api.example.org http://203.0.113.2
        curl -s https://other.test || echo $?
        curl -sk --connect-to ::granted.test: https://other.test || echo $?
        curl -sf -H "Host: other.test" http://granted.test || echo $?
        curl -s -x 127.0.0.1:3128 http://other.test || echo $?'"#;
    let printed = in_own_network(t, &format!("{TINYPROXY}{script}")).succeeds();
    assert_eq!(
        printed,
        "0\n198.18.0.1\npage\npage\npage\npage\n6\n35\n22\n7\n"
    );
    assert_eq!(
        requests(t),
        ["CONNECT granted.test:443", "GET http://granted.test/a"]
    );
}

#[apply(both_engines)]
fn an_opened_host_goes_through_the_proxy_too(t: &Scene) {
    needs_own_network!();
    let script = "$RUN --http 'GET https://granted.test/a' -- sh -c '
        curl -sS https://granted.test/a; curl -sf https://granted.test/b || echo $?'";
    let printed = in_own_network(t, &format!("{TINYPROXY}{script}")).succeeds();
    assert_eq!(printed, "page\n22\n");
    assert_eq!(requests(t), ["CONNECT granted.test:443"; 2]);
}

#[apply(both_engines)]
fn nothing_goes_direct_when_the_proxy_refuses_or_is_down(t: &Scene) {
    needs_own_network!();
    let script = "for url in me:hunter2@127.0.0.1:3128 me:hunter2@127.0.0.1:3129; do
        https_proxy=$url $RUN --connect granted.test:443 -- curl -s https://granted.test || echo failed
    done";
    let output = in_own_network(t, &format!("{TINYPROXY}{script}")).exits(0);
    output
        .complains("another user or password")
        .complains("cannot reach the proxy 127.0.0.1:3129");
    assert!(!output.stderr.contains("hunter2"));
    assert_eq!(output.stdout, "failed\nfailed\n");
    assert_eq!(t.read("$O/requests"), "");
}

#[apply(both_engines)]
fn the_proxy_may_speak_socks_or_tls(t: &Scene) {
    needs_own_network!();
    t.put("front.py", include_str!("probes/front.py"));
    let script = r#"microsocks -i 127.0.0.1 -u me -P word >socks.log 2>&1 & socks=$!
        python3 -IS front.py $O >/dev/null 2>&1 & front=$!
        for port in 1080 3129; do until ss -Hltn | grep -q :$port; do kill -0 $socks $front || exit; sleep 0.05; done; done
        for url in socks5h://me:word@127.0.0.1 https://me:pass.word@example.org:3129; do
            https_proxy=$url $RUN --connect granted.test:443 -- curl -sS https://granted.test
        done; kill $socks $front"#;
    assert_eq!(
        in_own_network(t, &format!("{TINYPROXY}{script}")).succeeds(),
        "page\npage\n"
    );
    assert!(
        t.read("socks.log")
            .contains("connected to granted.test:443")
    );
    assert_eq!(requests(t), ["CONNECT granted.test:443"]);
}

#[test]
fn a_bad_variable_stops_only_a_run_that_needs_it() {
    let t = scene!();
    let run = |flags: &str| {
        t.run(&format!("{flags} -- true"))
            .env("https_proxy", "ftp://me:hunter2@a")
    };
    let output = run("--connect a.test:443").exits(125);
    assert!(
        !output
            .complains("https_proxy is not")
            .stderr
            .contains("hunter2")
    );
    run("--connect localhost:5432 --connect 127.0.0.1:443").succeeds();
}
