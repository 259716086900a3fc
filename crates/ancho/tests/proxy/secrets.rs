//! `--secret`.

use ancho_testkit::{Scene, apply, each_engine, each_engine_and_lean, scene};

use crate::support::{KEY, Site, both_engines, in_own_network, needs_own_network};

const FLAGS: &str = "--secret KEY@api.test --connect api.test:$S --connect api.test:$P";

#[apply(both_engines)]
fn the_value_goes_only_into_the_headers_for_its_host(t: &Scene) {
    let site = Site::start(t);
    let script = r#"echo $KEY
        for url in https://api.test:$S http://api.test:$P https://shared.test:$S http://other.test:$P; do
            curl -sS -H "x-key: <$KEY>" -u "me:$KEY" -d "$KEY" "$url/a?$KEY" >/dev/null
        done"#;
    let flags = format!("{FLAGS} --connect shared.test:$S --connect other.test:$P");
    let printed = site.sh(&flags, script).succeeds();
    let placeholder = printed.trim();
    assert!(placeholder.starts_with("ancho-"), "{printed}");
    let expected = [KEY, KEY, placeholder, placeholder];
    assert_eq!(site.seen("x-key"), expected.map(|it| format!("<{it}>")));
    let basic = |key| {
        t.sh(&format!("printf 'Basic '; printf me:{key} | base64 -w0"))
            .succeeds()
    };
    assert_eq!(site.seen("authorization"), expected.map(basic));
    assert_eq!(site.seen("line")[0], format!("POST /a?{placeholder}"));
}

#[apply(each_engine)]
fn a_url_and_a_host_header_that_differ_take_the_value_nowhere(t: &Scene) {
    let site = Site::start(t);
    let script = "key = 'x-key: ' + KEY
status(secure($S), head('GET /', key, host='shared.test'))
status(secure($S), head('GET https://shared.test/', key))
status(plain($P), head('GET http://api.test/', key, host='shared.test'))
status(secure($S, 'other.test', '127.0.0.2'), head('GET /', key))
status(plain($P, '127.0.0.2'), head('GET /', key))";
    let flags = format!("{FLAGS} --connect other.test:$S --connect other.test:$P");
    assert_eq!(
        site.python(&flags, script).succeeds(),
        "403 400 400 200 200 "
    );
    assert_eq!(site.seen("address"), ["127.0.0.2"; 2]);
    assert!(!t.read("$O/requests").contains(KEY));
}

#[apply(both_engines)]
fn an_answer_that_echoes_the_value_shows_the_placeholder(t: &Scene) {
    let site = Site::start(t);
    let script = "import base64
def show(text): print(text.replace(KEY, 'PLACEHOLDER'))
it, key = secure($S), 'x-key: ' + KEY
echo = ask(it, head('GET /echo', key)); show(echo.headers['x-echo'] + echo.read().decode())
show(ask(it, head('GET /gzip', key, 'Accept-Encoding: gzip')).read().decode())
halves = ask(it, head('GET /halves', key)); start = halves.read(1)
ask(secure($S), head('GET /next')); show((start + halves.read()).decode())
login = 'Basic ' + base64.b64encode(b'me:' + KEY.encode()).decode()
print(ask(it, head('GET /echo', 'Authorization: ' + login)).read().decode() == f'<{login}>')
show(ask(it, head('GET /encoded', key)).read().decode().split()[0])
status(it, head('GET /brotli', key))
websocket(secure($S), key)";
    let expected = "PLACEHOLDER<PLACEHOLDER>\n<PLACEHOLDER>\n<PLACEHOLDER>\nTrue\nPLACEHOLDER\n502 PLACEHOLDER|sk-l|ping\n";
    // The placeholder of a short value is longer than it.
    for value in [KEY, "sk-live-0123"] {
        site.forget();
        assert_eq!(
            site.python(FLAGS, script).env("KEY", value).succeeds(),
            expected
        );
        assert_eq!(site.seen("x-key")[0], value);
        assert_eq!(site.seen("accept-encoding")[1], "identity");
    }
    let script =
        r#"curl -sS -H "x-key: $KEY" https://api.test:$S/encoded | cut -d' ' -f2 | base64 -d"#;
    let decoded = site.sh(FLAGS, script).succeeds();
    assert!(
        decoded.contains("ncho-") && !decoded.contains(&KEY[4..12]),
        "{decoded}"
    );
}

#[apply(each_engine_and_lean)]
fn the_value_is_in_no_process_file_or_record_of_the_sandbox(t: &Scene) {
    let site = Site::start(t);
    let script = r#"curl -sS -H "x-key: $KEY" https://api.test:$S/echo; env
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline "$SSL_CERT_FILE" 2>&1 | tr -cd '[:print:]'"#;
    let flags = format!("{FLAGS} --env KEY --explain --log $O/log --report $O/report");
    let output = site.sh(&flags, script).exits(0);
    assert_eq!(site.seen("x-key"), [KEY]);
    t.put("p.toml", "secret = 'KEY@api.test'");
    let checked = t.ancho("check p.toml").env("KEY", KEY).succeeds();
    assert!(checked.contains("KEY@api.test"), "{checked}");
    for text in [
        output.stdout,
        output.stderr,
        checked,
        t.read("$O/log"),
        t.read("$O/report"),
    ] {
        assert!(
            !text.contains(KEY) && !text.contains("PRIVATE KEY"),
            "{text}"
        );
    }
}

#[apply(both_engines)]
fn a_server_that_the_user_does_not_trust_gets_nothing(t: &Scene) {
    let site = Site::start(t);
    let script = r#"curl -sk -H "x-key: $KEY" -w %{http_code} https://api.test:$S"#;
    let printed = site
        .sh(FLAGS, script)
        .env("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt");
    let printed = printed.succeeds();
    assert!(
        printed.contains("certificate") && printed.ends_with("502"),
        "{printed}"
    );
    t.put("$O/hosts", "127.0.0.1 wrong.test\n");
    let flags = "--secret KEY@wrong.test --connect wrong.test:$S";
    assert!(
        site.sh(flags, &script.replace("api", "wrong"))
            .succeeds()
            .ends_with("502")
    );
    assert_eq!(t.read("$O/requests"), "");
}

#[apply(both_engines)]
fn plain_http_off_this_machine_gets_the_placeholder(t: &Scene) {
    needs_own_network!();
    let server = "import socket
it = socket.create_server(('203.0.113.1', 8081)); print(flush=True); client = it.accept()[0]
open('seen', 'wb').write(client.recv(999)); client.send(b'HTTP/1.0 200 OK\\n\\nserved')";
    t.put("server.py", server);
    let script = r#"python3 -IS server.py | { read -r _
        KEY=real-value $RUN --secret KEY@granted.test --connect granted.test:8081 -- \
            sh -c 'curl -sS -H "x-key: $KEY" granted.test:8081'; }"#;
    assert_eq!(in_own_network(t, script).succeeds(), "served");
    assert!(t.read("seen").contains("x-key: ancho-"));
}

#[apply(both_engines)]
fn the_sandboxes_own_server_gets_the_placeholder(t: &Scene) {
    let site = Site::start(t);
    t.free_port("OWN");
    // It connects while the port is free, and listens there before the proxy dials.
    let script = "client = plain($OWN); client.send(b'GET / ')
server = socket.create_server(('127.0.0.1', $OWN))
client.send(head('', 'x-key: ' + KEY)[1:])
print(KEY.encode() in server.accept()[0].recv(999))";
    let flags = "--secret KEY@api.test --http '* http://api.test:$OWN' --listen $OWN";
    assert_eq!(site.python(flags, script).succeeds(), "True\n");
}

#[apply(both_engines)]
fn a_policy_takes_the_value_from_a_file_or_a_command(t: &Scene) {
    let site = Site::start(t);
    t.put("key.txt", "\u{feff}from-a-file\r\n");
    t.put(
        "p.toml",
        t.expand(
            "connect = 'api.test:$S'\nread = '.'
[optional]\nsecret = ['UNSET@api.test', 'KEY@api.test']
[[secrets]]\nname = 'A'\nhosts = ['other.test', 'api.test']\nfile = 'key.txt'
[[secrets]]\nname = 'B'\nhosts = 'api.test'\ncommand = 'echo from-a-command'",
        ),
    );
    let script =
        r#"curl -sS -H "x-key: $A $B $KEY ${UNSET-unset}" https://api.test:$S; cat key.txt"#;
    assert_eq!(site.sh("-p p.toml", script).fails().stdout, "page\n");
    assert_eq!(
        site.seen("x-key"),
        [format!("from-a-file from-a-command {KEY} unset")]
    );
}

#[test]
fn a_bad_secret_is_refused_without_being_shown() {
    let t = scene!();
    let run = |flags: &str| t.run(&format!("--connect a.test:443 {flags} -- true"));
    run("--secret KEY@a.test")
        .exits(125)
        .complains("KEY: that variable is not set");
    let output = run("--secret KEY@a.test")
        .env("KEY", "hunter2\nx")
        .exits(125);
    assert!(!output.complains("several lines").stderr.contains("hunter2"));
    let output = run("--secret KEY=hunter2@a.test").exits(125);
    assert!(!output.complains("API_KEY@").stderr.contains("hunter2"));
    for (source, cause) in [
        ("file = '/dev/zero'", "too long"),
        ("file = 'missing'", "no such file"),
        ("command = 'echo hunter2; false'", "it failed"),
        ("", "file or a command"),
    ] {
        t.put(
            "p.toml",
            format!("[[secrets]]\nname = 'KEY'\nhosts = 'a.test'\n{source}"),
        );
        assert!(
            !run("-p p.toml")
                .exits(125)
                .complains(cause)
                .stderr
                .contains("hunter2")
        );
    }
    let ungranted = run("--secret KEY@b.test").env("KEY", "value").exits(0);
    ungranted.complains("--connect b.test:443");
}
