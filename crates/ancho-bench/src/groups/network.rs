//! Granted connections, over loopback.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use ancho_testkit::Scene;

use super::{Named, add_load};
use crate::contender::{BARE, Contender};
use crate::results::Unit;
use crate::workload::{Attempt, Sample, TIMEOUT, Workload, timed};

pub const GROUP: &[Named] = &[("web", web), ("download", download)];

const PAGES: usize = 2000;

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
    let port = listener.local_addr().expect("a bound listener").port();
    (listener, port)
}

fn web(t: &Scene) -> Workload<'_> {
    for page in 0..PAGES {
        t.put(&format!("{page}.html"), format!("{page:01280}"));
    }
    let description =
        "`busybox httpd` serving 2,000 small pages, one after another, to a client outside";
    Workload::new(description, Unit::Seconds, 3)
        .paper("Ostia's table 3 has 1.005× for Apache")
        .rows(Contender::own("--listen $PORT"), |prefix| serve(t, prefix))
}

fn serve(t: &Scene, prefix: &str) -> Attempt {
    let port = t.free_port("PORT");
    let server = t.command(&format!(
        "{prefix} busybox httpd -f -c /dev/null -p 127.0.0.1:$PORT"
    ));
    let server = server.timeout(TIMEOUT).spawn();
    let deadline = Instant::now() + Duration::from_secs(10);
    while fetch(port, 0).is_err() {
        if !server.is_alive() || Instant::now() > deadline {
            return Err(format!("failed: {}", server.stop()));
        }
        thread::sleep(Duration::from_millis(10));
    }
    let start = Instant::now();
    let bytes: io::Result<usize> = (0..PAGES).map(|page| fetch(port, page)).sum();
    let output = bytes
        .map_err(|error| format!("failed: {error}"))?
        .to_string();
    Ok(Sample {
        value: start.elapsed().as_secs_f64(),
        output,
    })
}

/// The length of the page's body.
fn fetch(port: u16, page: usize) -> io::Result<usize> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(format!("GET /{page}.html HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut response = String::with_capacity(4096);
    stream.read_to_string(&mut response)?;
    let (_, body) = response
        .split_once("\r\n\r\n")
        .ok_or(io::ErrorKind::InvalidData)?;
    Ok(body.len())
}

fn download(t: &Scene) -> Workload<'_> {
    add_load(t);
    let (listener, port) = listener();
    t.define("PORT", port);
    thread::spawn(move || {
        let megabyte = vec![0; 1_000_000];
        for mut client in listener.incoming().flatten() {
            // A client that leaves early prints a short count, which fails its row.
            let _ = (0..1000).try_for_each(|_| client.write_all(&megabyte));
        }
    });
    Workload::new(
        "Reading 1 GB from a granted TCP connection",
        Unit::Seconds,
        7,
    )
    .rows(
        Contender::own("--connect 127.0.0.1:$PORT --env PORT"),
        move |prefix| {
            timed(
                t.command(&format!("{prefix} ./load download 1"))
                    .env("PORT", port.to_string()),
            )
        },
    )
    .at_most("view", 1.02, BARE)
    .at_most("agent", 1.02, BARE)
}
