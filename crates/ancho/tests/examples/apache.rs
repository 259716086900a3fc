//! `examples/apache`.

use std::net::{Ipv4Addr, TcpStream};

use ancho_testkit::{Cmd, Running, Scene, Signal, eventually, variants};

use crate::{add_example, choose_port, listen, script, serve};

const SERVE: &str = "serve.amb httpd.conf site logs state $PORT";

fn stage(t: &Scene) -> u16 {
    add_example!(t, "apache": "serve.amb", "serve.cap", "httpd.conf", "site/index.html");
    t.put("logs/access.log", "earlier\n");
    t.mkdir("state");
    choose_port(t)
}

fn bare(t: &Scene) -> Cmd {
    t.command(
        "env CONTENT=$W/site LOGS=$W/logs STATE=$W/state PORT=$PORT \
         apache2 -d $W/state -f $W/httpd.conf -D FOREGROUND",
    )
}

fn get(t: &Scene, page: &str) -> Cmd {
    t.command(&format!("curl -sSf http://127.0.0.1:$PORT/{page}"))
}

/// A script that a signal ends does not wait for its sandbox to go.
fn stop(server: Running, port: u16) {
    server.signal(Signal::TERM);
    server.wait();
    eventually("the port is closed", || {
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err()
    });
}

fn serves_many_clients_and_new_content(t: &Scene) {
    let port = stage(t);
    t.put("site/large", vec![b'x'; 100_000]);
    let server = serve(script(t, SERVE), port);
    assert_eq!(get(t, "").succeeds(), t.read("site/index.html"));

    let load = t.command("ab -n 1000 -c 100 http://127.0.0.1:$PORT/large");
    let report = load.succeeds();
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    let outcome = "Complete requests: 1000 Failed requests: 0";
    assert!(words.contains(outcome), "{report}");
    assert!(words.contains("HTML transferred: 100000000"), "{report}");

    get(t, "new/page").fails();
    t.put("site/new/page", "added");
    assert_eq!(get(t, "new/page").succeeds(), "added");
    eventually("every request is logged", || {
        t.read("logs/access.log").matches("\" 200 ").count() == 1002
    });
    assert!(t.read("logs/access.log").starts_with("earlier\n"));
    stop(server, port);
    get(t, "").fails();
}
variants!(serves_many_clients_and_new_content: view = Variant::VIEW, agent = Variant::AGENT);

/// What a server that runs someone else's code would try, as the start-up file of a CGI shell.
const PRY: &str = r#"
printf 'Content-Type: text/plain\n\n'
exec 2>/dev/null
cat $O/secret >/dev/null && echo secret
cat $W/logs/access.log >/dev/null && echo read-log
true >$W/logs/access.log && echo empty-log
rm -f $W/logs/error.log && echo remove-log
true >$W/site/index.html && echo deface
true >>$W/httpd.conf && echo configure
true >/dev/tcp/127.0.0.1/$OTHER && echo connect
echo done
"#;

const CGI: &str = r#"
LoadModule cgi_module /usr/lib/apache2/modules/mod_cgi.so
LoadModule alias_module /usr/lib/apache2/modules/mod_alias.so
LoadModule env_module /usr/lib/apache2/modules/mod_env.so
ScriptAlias /pry /usr/bin/bash
SetEnv BASH_ENV $W/site/pry
"#;

fn code_in_the_server_reaches_nothing_more(t: &Scene) {
    let port = stage(t);
    let other = listen(t, "OTHER");
    t.put("$O/secret", "hidden");
    t.put("site/pry", t.expand(PRY));
    t.put("httpd.conf", t.read("httpd.conf") + &t.expand(CGI));

    let server = serve(script(t, SERVE), port);
    assert_eq!(get(t, "pry").succeeds(), "done\n");
    stop(server, port);
    assert!(t.read("logs/access.log").starts_with("earlier\n"));
    assert!(t.exists("logs/error.log"));
    assert_ne!(t.read("site/index.html"), "");
    assert!(other.accept().is_err());

    let server = serve(bare(t), port);
    assert_eq!(get(t, "pry").succeeds().lines().count(), 8);
    stop(server, port);
    other.accept().unwrap();
}
variants!(code_in_the_server_reaches_nothing_more: view = Variant::VIEW, agent = Variant::AGENT);
