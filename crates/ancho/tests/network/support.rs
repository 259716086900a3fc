//! Servers outside the sandbox, and Python inside it.

use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use ancho_testkit::{Cmd, Scene};

const PRELUDE: &str = include_str!("probes/prelude.py");

/// How many connections a server has had.
#[derive(Clone, Default)]
pub struct Visits(Arc<AtomicUsize>);

impl Visits {
    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }

    fn greet<S: Write>(clients: impl FnMut() -> std::io::Result<S> + Send + 'static) -> Visits {
        let visits = Visits::default();
        let counter = visits.clone();
        thread::spawn(move || {
            for mut client in std::iter::repeat_with(clients).flatten() {
                counter.0.fetch_add(1, SeqCst);
                let _ = client.write_all(b"hello");
            }
        });
        visits
    }
}

/// Says `hello` to each client. Its port becomes `$name`.
pub fn tcp_server(t: &Scene, name: &str, host: &str) -> Visits {
    let listener = TcpListener::bind((host, 0)).unwrap();
    t.define(name, listener.local_addr().unwrap().port());
    Visits::greet(move || Ok(listener.accept()?.0))
}

/// Says `hello` to each client.
pub fn unix_server(t: &Scene, path: &str) -> Visits {
    let listener = UnixListener::bind(t.path(path)).unwrap();
    t.user.own(t.path(path));
    Visits::greet(move || Ok(listener.accept()?.0))
}

/// A socket that does not block. Its port becomes `$name`.
pub fn udp_socket(t: &Scene, name: &str) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    t.define(name, socket.local_addr().unwrap().port());
    socket
}

/// The datagrams that `receive` yields until it fails.
pub fn received(mut receive: impl FnMut(&mut [u8]) -> std::io::Result<usize>) -> Vec<String> {
    let mut buffer = [0; 100];
    let next = || {
        let length = receive(&mut buffer).ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
    };
    std::iter::from_fn(next).collect()
}

fn with_script(t: &Scene, python: Cmd, script: &str) -> Cmd {
    python.arg(format!("{PRELUDE}\n{}", t.expand(script)))
}

/// Runs `script` in a sandbox.
pub fn inside(t: &Scene, flags: &str, script: &str) -> Cmd {
    with_script(t, t.run(&format!("{flags} -- python3 -ISuc")), script)
}

/// Runs `script` with no sandbox.
pub fn outside(t: &Scene, script: &str) -> Cmd {
    with_script(t, t.command("python3 -ISuc"), script)
}
