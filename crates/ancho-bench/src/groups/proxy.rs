//! HTTPS through the proxy: with only the name checked, and opened for a rule and a secret.

use std::fs;
use std::rc::Rc;
use std::time::Duration;

use ancho_testkit::{Cmd, Running, Scene, compile_go};

use super::Named;
use crate::sandbox;
use crate::workload::{Workload, self_timed};

pub const GROUP: &[Named] = &[
    ("proxy-download", download),
    ("proxy-request", request),
    ("proxy-event", event),
    ("proxy-connections", connections),
];

/// Names are checked on port 443, and on any port that has a rule, for whichever host.
const CHECKED: &str = "--connect localhost:$PORT --http 'GET https://other.test:$PORT'";
const OPENED: &str = "--http 'GET https://localhost:$PORT' --secret KEY@localhost";

fn serve(t: &Scene) -> Rc<Running> {
    let web = compile_go("web", include_str!("inputs/web.go"));
    t.define("WEB", web.display());
    t.free_port("PORT");
    let certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
        -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem";
    t.sh(certificate).succeeds();
    let mut server = t.command("$WEB serve $PORT").spawn();
    server.read_line();
    Rc::new(server)
}

fn client(t: &Scene, prefix: &str, job: &str, counts: &str) -> Cmd {
    t.command(&format!(
        "{prefix} $WEB {job} https://localhost:$PORT {counts}"
    ))
    .env("SSL_CERT_FILE", t.path("cert.pem"))
    .env("KEY", "sk-0123456789abcdefghijklmnopqrstuvwxyz")
    .timeout(Duration::from_secs(120))
}

fn workload<'a>(
    t: &'a Scene,
    server: Rc<Running>,
    description: &str,
    flags: &str,
    [job, count]: [&'static str; 2],
) -> Workload<'a> {
    Workload::new(description, 4).rows(sandbox::bare_and_ancho(flags), move |prefix| {
        assert!(server.is_alive());
        self_timed(client(t, prefix, job, count))
    })
}

/// The proxy's peak resident memory in MB, once the client has done each of `counts`.
fn memory<const N: usize>(t: &Scene, flags: &str, job: &str, counts: [&str; N]) -> [f64; N] {
    let prefix = format!("$ANCHO run --env HOLD=1 {flags} --");
    let mut ancho = client(t, &prefix, job, &counts.join(" ")).spawn();
    counts.map(|_| {
        ancho.read_line();
        let children = format!("/proc/{0}/task/{0}/children", ancho.pid());
        let children = fs::read_to_string(children).expect("ancho's children");
        let status = |pid| fs::read_to_string(format!("/proc/{pid}/status")).ok();
        let mut statuses = children.split(' ').filter_map(status);
        let status = statuses.find(|it| it.starts_with("Name:\tancho-proxy"));
        let status = status.expect("a proxy");
        let peak = status.lines().find_map(|it| it.strip_prefix("VmHWM:"));
        let kibibytes = peak.and_then(|it| it.trim_end_matches("kB").trim().parse::<f64>().ok());
        ancho.send("\n");
        kibibytes.expect("a size") * 1024.0 / 1e6
    })
}

fn download(t: &Scene) -> Workload<'_> {
    let server = serve(t);
    let [early, late] = memory(t, CHECKED, "download", ["100", "10000"]);
    let description = format!(
        "Reading 500 MB by HTTPS from a granted name, which the proxy checks. Its memory peaked \
         at {early:.1} MB after 100 MB, and at {late:.1} MB after 10 GB more"
    );
    workload(t, server, &description, CHECKED, ["download", "500"])
}

fn request(t: &Scene) -> Workload<'_> {
    let description = "One request on a kept-alive HTTPS connection, with a rule and a secret";
    workload(t, serve(t), description, OPENED, ["requests", "1000"])
}

fn event(t: &Scene) -> Workload<'_> {
    let description = "One streamed event's way from server to client, with a rule and a secret";
    workload(t, serve(t), description, OPENED, ["events", "200"])
}

fn connections(t: &Scene) -> Workload<'_> {
    let server = serve(t);
    let [[checked], [opened]] = [CHECKED, OPENED].map(|it| memory(t, it, "connections", ["500"]));
    let description = format!(
        "One of 500 new HTTPS connections to a granted name, with its first request. With all held \
         open the proxy's memory peaked at {checked:.1} MB, or {opened:.1} MB with a rule and a secret"
    );
    workload(t, server, &description, CHECKED, ["connections", "500"])
}
