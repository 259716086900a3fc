//! HTTPS on loopback: to a granted address, with the name checked by the proxy, and opened by it.

use std::fs;
use std::time::Duration;

use ancho_testkit::{Cmd, Running, Scene, compile_go};

use crate::inputs::{self, Inputs};
use crate::sandbox;
use crate::table::{Question, Shows, Table};
use crate::timer::self_timed;
use crate::workload::Workload;

pub const QUESTION: Question = Question {
    name: "network",
    heading: "The network",
    shows: Shows::Ratios,
    measure,
};

/// Names are checked on port 443, and on any port that has a rule, for whichever host.
const CHECKED: &str = "--connect localhost:$PORT --http 'GET https://other.test:$PORT'";
const OPENED: &str = "--http 'GET https://localhost:$PORT' --secret KEY@localhost";

fn measure(table: &mut Table, _: &Inputs) {
    let t = &inputs::empty();
    let _server = serve(t);
    let mut add = |description, sandboxes, job, count| {
        let sample = |prefix: &str| self_timed(client(t, prefix, job, count));
        table.add(Workload::new(description, 5).runs(sandboxes, sample));
    };
    let mut direct = sandbox::bare_and_ancho("--connect localhost:$PORT");
    direct.extend(sandbox::sandlock("-r $WEB --net-allow localhost:$PORT"));
    let [checked, opened] = [CHECKED, OPENED].map(sandbox::bare_and_ancho);
    add(
        "200 MB by HTTPS, from a granted port on loopback",
        direct,
        "download",
        "200",
    );
    add(
        "with the name checked by the proxy",
        checked.clone(),
        "download",
        "200",
    );
    add(
        "a new connection, with the name checked",
        checked,
        "connections",
        "200",
    );
    add(
        "a request, with `--http` and `--secret`",
        opened.clone(),
        "requests",
        "1000",
    );
    add("a streamed event, with both", opened, "events", "200");

    let [downloaded] = memory(t, CHECKED, "download", ["2000"]);
    let [[checked], [opened]] = [CHECKED, OPENED].map(|it| memory(t, it, "connections", ["500"]));
    table.note = format!(
        "The proxy's memory peaks at {downloaded:.0} MB for a download of 2 GB, and at {checked:.0} MB \
         for 500 connections, or {opened:.0} MB with `--http` and `--secret`."
    );
}

fn serve(t: &Scene) -> Running {
    let web = compile_go("web", include_str!("../programs/web.go"));
    t.define("WEB", web.display());
    t.free_port("PORT");
    let certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
        -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem";
    t.sh(certificate).succeeds();
    let mut server = t.command("$WEB serve $PORT").spawn();
    server.read_line();
    server
}

fn client(t: &Scene, prefix: &str, job: &str, counts: &str) -> Cmd {
    t.command(&format!(
        "{prefix} $WEB {job} https://localhost:$PORT {counts}"
    ))
    .env("SSL_CERT_FILE", t.path("cert.pem"))
    .env("KEY", "sk-0123456789abcdefghijklmnopqrstuvwxyz")
    .timeout(Duration::from_secs(120))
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
