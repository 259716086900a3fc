//! `--http`.

use ancho_testkit::{Scene, Terminal, apply, each_engine, each_engine_and_lean};

use crate::support::{Site, both_engines};

const DOCS: &str = "--http 'GET,HEAD https://api.test:$S/docs/**'";

#[apply(each_engine_and_lean)]
fn only_the_given_methods_and_paths_reach_the_server(t: &Scene) {
    let site = Site::start(t);
    let script = "for version in --http1.1 --http2; do
        curl -sS $version https://api.test:$S/docs/a?q=/..
        curl -sf $version https://api.test:$S/key || echo $?
        curl -s $version -d data -w '%{http_code}\n' https://api.test:$S/docs/a
    done";
    let each = t.expand(
        "page\n22\nancho: POST https://api.test:$S/docs/a is not allowed
  the sandbox has --http 'GET,HEAD https://api.test:$S/docs/**'
  help: add --http 'POST https://api.test:$S/docs/a'\n403\n",
    );
    // A grant of the same host lifts no rule.
    let flags = format!("{DOCS} --connect api.test:$S --connect '*:$S'");
    assert_eq!(site.sh(&flags, script).succeeds(), each.repeat(2));
    assert_eq!(site.seen("line"), ["GET /docs/a?q=/.."; 2]);
    assert_eq!(site.seen("version"), ["1.1", "2.0"]);
}

#[apply(both_engines)]
fn a_refused_upload_gets_its_answer(t: &Scene) {
    let site = Site::start(t);
    let script = "head -c 2000000 /dev/zero |
        curl -sS --http2 --data-binary @- -o /dev/null -w '%{http_code}' https://api.test:$S/docs/a";
    assert_eq!(site.sh(DOCS, script).succeeds(), "403");
    assert!(site.seen("line").is_empty());
}

#[apply(both_engines)]
fn no_spelling_of_a_path_or_a_method_gets_past_a_rule(t: &Scene) {
    let site = Site::start(t);
    let script = "it = secure($S)
for path in '/docs/../key', '/docs/%2e%2e/key', '/docs//key', '/docs/@scope%2Fname', '/docs/@scope%2fname':
    status(it, head('GET ' + path))
for header in 'X-HTTP-Method-Override: delete', 'X-Original-URL: /key': status(it, head('GET /docs/a', header))";
    assert_eq!(site.python_outside(script).succeeds(), "200 ".repeat(7));
    site.forget();
    assert_eq!(
        site.python(DOCS, script).succeeds(),
        "403 403 403 200 200 403 403 "
    );
    assert_eq!(
        site.seen("line"),
        ["GET /docs/@scope%2Fname", "GET /docs/@scope%2fname"]
    );
}

#[apply(both_engines)]
fn a_rule_on_an_address_holds_under_any_name(t: &Scene) {
    let site = Site::start(t);
    let flags = "--http 'GET http://127.0.0.1:$P/a' --http 'GET https://127.0.0.1:$S/a'";
    let script = "for host in '127.0.0.1', 'api.test', 'unknown.test':
    for path in '/a', '/b': status(plain($P), head('GET ' + path, host=host))
for path in '/a', '/b': status(secure($S, '127.0.0.1'), head('GET ' + path, host='127.0.0.1'))
status(plain($P), b'GET /b\\r\\n')";
    assert_eq!(
        site.python(flags, script).succeeds(),
        "200 403 ".repeat(4) + "400 "
    );
    assert_eq!(site.seen("line"), ["GET /a"; 4]);
}

#[apply(both_engines)]
fn no_request_is_smuggled_and_no_upgrade_escapes(t: &Scene) {
    let site = Site::start(t);
    let script = "hidden = head('DELETE /key')
status(plain($P), head('POST /a', 'Content-Length: 0', f'Content-Length: {len(hidden)}') + hidden)
status(plain($P), head('POST /a', 'Transfer-Encoding: gzip, chunked') + b'0\\r\\n\\r\\n' + hidden)
it = plain($P)
it.sendall(head('POST /a', f'Content-Length: {5 + len(hidden)}', 'Transfer-Encoding: chunked') + b'0\\r\\n\\r\\n' + hidden)
it.shutdown(socket.SHUT_WR); it.makefile('rb').read()
status(plain($P), head('GET /a', f'Content-Length: {len(hidden)}') + hidden)
it = plain($P)
status(it, head('GET /a', 'Connection: Upgrade, HTTP2-Settings', 'Upgrade: h2c', 'HTTP2-Settings: AA'))
status(it, hidden)";
    let printed = site.python("--http 'GET,POST http://api.test:$P/a'", script);
    assert_eq!(printed.succeeds(), "400 400 200 200 403 ");
    assert_eq!(site.seen("line"), ["POST /a", "GET /a", "GET /a"]);
    // The server has one length, reads nothing after a body that it may ignore, and is asked for no upgrade.
    assert_eq!(site.seen("content-length")[0], "-");
    assert_eq!(site.seen("connection")[1], "close");
    assert_eq!(site.seen("upgrade"), ["-"; 3]);
}

#[apply(both_engines)]
fn a_malformed_or_oversized_request_gets_an_error(t: &Scene) {
    let site = Site::start(t);
    let script = "for request in (
    head('GET /docs/a', 'X: ' + 'x' * 200_000), head('GET /docs/' + 'a' * 200_000),
    head('GET /docs/a', *['X: x'] * 300), head('GET /docs/a', 'no colon'), b'\\0\\1\\2',
    head('GET /docs/a', host='a@api.test'), head('GET /docs/a'),
): status(secure($S), request)
status(plain($S), b'\\x16\\3\\1\\xff\\xff' + bytes(100))";
    let printed = site.python(DOCS, script).succeeds();
    assert_eq!(printed, "431 431 431 400 400 400 200 400 ");
    assert_eq!(site.seen("line"), ["GET /docs/a"]);
}

#[apply(both_engines)]
fn a_refusal_is_explained_logged_and_learned(t: &Scene) {
    let site = Site::start(t);
    let script =
        "curl -s https://api.test:$S/docs/a; curl -sf -d x https://api.test:$S/new?private";
    let output = site
        .sh(&format!("{DOCS} --explain --log $O/log"), script)
        .fails();
    let rule = t.expand("POST https://api.test:$S/new");
    output
        .complains(&format!("send {rule}"))
        .complains(&format!("--http '{rule}'"));
    let log = t.read("$O/log");
    let logged = |event: &str, url: &str| {
        let mut lines = log
            .lines()
            .map(|it| it.parse::<serde_json::Value>().unwrap());
        lines
            .any(|it| it["event"] == event && it["url"] == t.expand(url) && it["process"] == "curl")
    };
    assert!(logged("deny", "https://api.test:$S/new"), "{log}");
    assert!(logged("allow", "https://api.test:$S/docs/a"), "{log}");

    let learn = "learn -o $O/p.toml --http 'GET http://localhost:$P/a' -- curl -sf -d x http://localhost:$P/b";
    t.ancho(learn).fails().complains("refused POST");
    assert_eq!(site.seen("line"), ["GET /docs/a"]);
    let replay = t.run("-p $O/p.toml -- curl -sf -d x http://localhost:$P/b");
    assert_eq!(replay.succeeds(), "page\n");
    t.run("-p $O/p.toml -- curl -sf http://localhost:$P/c")
        .exits(22);
}

#[apply(each_engine)]
fn a_nested_run_is_held_to_the_outer_rules(t: &Scene) {
    let site = Site::start(t);
    let inner = "$ANCHO run --env KEY --connect localhost:$S -- sh -c";
    let script =
        r#"curl -sS -H "x-key: $KEY" https://localhost:$S/docs/a; curl -sf https://localhost:$S/b"#;
    let nested = site.run(&format!(
        "--http 'GET https://localhost:$S/docs/*' --secret KEY@localhost -- {inner}"
    ));
    assert_eq!(nested.arg(t.expand(script)).exits(22).stdout, "page\n");
    assert_eq!(site.seen("x-key"), [crate::support::KEY]);
    let own_rule = site.run(&format!(
        "--connect localhost:$S -- $ANCHO run {DOCS} -- true"
    ));
    own_rule.exits(125).complains("outermost");
}

#[apply(both_engines)]
fn a_person_may_allow_a_request_once(t: &Scene) {
    let site = Site::start(t);
    let client = "for _ in 1 2; do exec 3<>/dev/tcp/127.0.0.1/$P
        printf 'GET /b HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3; done";
    t.put("client", t.expand(client));
    let script = "$RUN --ask -r . --http 'GET http://127.0.0.1:$P/a' -- bash client";
    let mut terminal = Terminal::start(t, script);
    for (answer, shown) in [("o", "page"), ("n", "is not allowed")] {
        terminal.expect(&t.expand("--http 'GET http://127.0.0.1:$P/b'"));
        terminal.expect("[o/a/n]:");
        terminal.press(&format!("{answer}\r"));
        terminal.expect(shown);
    }
    terminal.finish();
    assert_eq!(site.seen("line"), ["GET /b"]);
}
