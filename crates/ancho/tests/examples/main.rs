//! The applications in `examples/`, and real programs doing real work in a sandbox.

mod agents;
mod apache;
mod chromium;
mod compatibility;
mod day;
mod grading;
mod package;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use ancho_testkit::{Cmd, Running, Scene, eventually};

/// The limit for what takes some seconds on an idle machine.
const LONG: Duration = Duration::from_secs(600);

/// Copies files of an example into `$W`.
macro_rules! add_example {
    ($t:expr, $folder:literal: $($name:literal),+) => {
        $($t.put($name, include_str!(concat!("../../../../examples/", $folder, "/", $name)));)+
    };
}
use add_example;

/// Skips a test that is slow or needs a large package, unless `make compat` runs it.
macro_rules! only_in_make_compat {
    () => {
        if std::env::var_os("ANCHO_TEST_COMPAT").is_none() {
            ancho_testkit::skip!("runs in `make compat`");
        }
    };
}
use only_in_make_compat;

/// Makes `$TOOLS` stand for the folder that `scripts/install-compat-tools` has filled.
fn use_installed_tools(t: &Scene) {
    let folder = std::env::var("ANCHO_TEST_TOOLS");
    t.define(
        "TOOLS",
        folder.expect("`make compat` sets ANCHO_TEST_TOOLS"),
    );
}

/// `ancho script` under the scene's engine.
fn script(t: &Scene, arguments: &str) -> Cmd {
    let engine = t.variant.engine;
    let flags = format!("script --engine {engine} {arguments}");
    t.ancho(&flags).timeout(LONG)
}

/// Listens on loopback, and makes `$name` stand for the port.
fn listen(t: &Scene, name: &str) -> TcpListener {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    t.define(name, listener.local_addr().unwrap().port());
    listener
}

/// Makes `$PORT` stand for a port that is free.
fn choose_port(t: &Scene) -> u16 {
    t.free_port("PORT")
}

/// Starts a server, and waits until it listens on `port`.
fn serve(server: Cmd, port: u16) -> Running {
    let server = server.timeout(LONG).spawn();
    eventually("the server listens", || {
        !server.is_alive() || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
    });
    assert!(server.is_alive(), "{}", server.stop());
    server
}

/// Serves `$O` over HTTP on `$PORT`.
fn web_server(t: &Scene) -> Running {
    let port = choose_port(t);
    let line = "python3 -m http.server --bind 127.0.0.1 --directory $O $PORT";
    serve(t.command(line), port)
}
