//! The SHILL paper's case studies, as `examples/` has them.

use std::env;
use std::net::{Ipv4Addr, TcpStream};
use std::rc::Rc;

use ancho_testkit::{Running, Scene, Signal, User, eventually};

use super::Named;
use crate::contender::BARE;
use crate::results::Unit;
use crate::workload::{Attempt, Sample, TIMEOUT, Workload, finished, timed};

pub const GROUP: &[Named] = &[
    ("example-grading", grading),
    ("example-apache", apache),
    ("example-package", package),
];

/// Copies a folder of the checkout's `examples` into `$W`.
fn add_example(t: &Scene, name: &str) {
    let pack = t.command(&format!("tar -cf $O/example.tar -C examples/{name} ."));
    let checkout = env::current_dir().expect("a working directory");
    pack.current_dir(checkout).user(User::current()).succeeds();
    t.command("tar -xf $O/example.tar").succeeds();
}

fn grading(t: &Scene) -> Workload<'_> {
    add_example(t, "grading");
    t.put(
        "one.amb",
        t.read("each.amb")
            .replace("system-wallet()", "system-wallet(), jobs = 1"),
    );
    let source = t.read("class/submissions/right/main.ml");
    for number in 0..10 {
        t.put(&format!("submissions/{number}/main.ml"), &source);
        t.put(&format!("tests/{number}.in"), format!("{number}\n"));
        let square = number * number;
        t.put(&format!("tests/{number}.out"), format!("{square}\n"));
    }
    let grade = move |grader: &'static str| {
        move || -> Attempt {
            finished(t.sh("rm -rf work grades && mkdir work grades"))?;
            let line = format!("{grader} $W/submissions $W/tests $W/work $W/grades 10");
            Ok(Sample {
                value: timed(t.command(&line))?.value,
                output: finished(t.sh("tail -n 20 grades/*"))?.stdout,
            })
        }
    };
    let description = "`examples/grading`: 10 OCaml submissions with 10 tests each";
    Workload::new(description, Unit::Seconds, 7)
        .paper("SHILL's own version has 1.13×")
        .row(BARE, false, grade("bash grade.sh"))
        .row(
            "one sandbox",
            false,
            grade("$ANCHO script whole.amb grade.sh"),
        )
        .row("one job", false, grade("$ANCHO script one.amb"))
        .row("parallel-map", false, grade("$ANCHO script each.amb"))
        .at_most("one job", 1.1, BARE)
}

/// Starts a server on a free `$PORT`, and waits until it listens or has ended.
fn serve(t: &Scene, line: &str) -> Running {
    let address = (Ipv4Addr::LOCALHOST, t.free_port("PORT"));
    let server = t.command(line).timeout(TIMEOUT).spawn();
    eventually("the server listens", || {
        !server.is_alive() || TcpStream::connect(address).is_ok()
    });
    server
}

fn apache(t: &Scene) -> Workload<'_> {
    add_example(t, "apache");
    t.put("site/large", vec![b'x'; 5 << 20]);
    t.command("mkdir logs state").succeeds();
    let load = move |line: &'static str| {
        move || -> Attempt {
            let server = serve(t, line);
            // Apache listens well before it has workers, and its start is no part of its throughput.
            let sample = finished(t.command("ab http://127.0.0.1:$PORT/large"))
                .and_then(|_| timed(t.command("ab -n 300 -c 100 http://127.0.0.1:$PORT/large")));
            server.signal(Signal::TERM);
            server.try_wait()?;
            let Sample { value, output } = sample?;
            let counts = output.lines();
            let counts = counts.filter(|it| it.starts_with("Failed") || it.starts_with("HTML"));
            Ok(Sample {
                value,
                output: counts.collect(),
            })
        }
    };
    let bare = "env CONTENT=$W/site LOGS=$W/logs STATE=$W/state PORT=$PORT \
        apache2 -d $W/state -f $W/httpd.conf -D FOREGROUND";
    let script = "$ANCHO script serve.amb httpd.conf site logs state $PORT";
    let description = "`examples/apache`: after a first request, `ab` fetches 5 MiB 300 times, over 100 connections";
    Workload::new(description, Unit::Seconds, 60)
        .row(BARE, false, load(bare))
        .row("script", false, load(script))
        .at_most("script", 1.03, BARE)
}

/// Each step's name, its bare command and the call that does the same. Both start in `$W/now`.
const STEPS: [(&str, &str, &str); 6] = [
    (
        "download",
        "curl --disable -fsSL -o archive http://127.0.0.1:$PORT/hello.tar.gz",
        r#"download("http://127.0.0.1:$PORT/hello.tar.gz", open-file("archive"), socket-factory"#,
    ),
    (
        "unpack",
        "tar -xzf archive -C source --strip-components=1 --no-same-owner",
        r#"unpack(open-file("archive"), open-dir("source")"#,
    ),
    (
        "configure",
        "env -C source sh ./configure --prefix=$W/now/prefix",
        r#"configure(open-dir("source"), "$W/now/prefix""#,
    ),
    ("build", "make -C source", r#"build(open-dir("source")"#),
    (
        "install",
        "make -C source install",
        r#"install(open-dir("source"), open-dir("prefix")"#,
    ),
    (
        "uninstall",
        "make -C source uninstall",
        r#"remove-package(cwd, open-dir("prefix")"#,
    ),
];

/// Serves GNU hello's sources, from Debian.
fn serve_hello(t: &Scene) -> Running {
    super::fetch_source(
        t,
        "hello",
        "install -m 644 hello_*.orig.tar.gz $O/hello.tar.gz",
    );
    serve(t, "busybox httpd -f -c /dev/null -h $O -p 127.0.0.1:$PORT")
}

fn package(t: &Scene) -> Workload<'_> {
    add_example(t, "package");
    let server = Rc::new(serve_hello(t));
    t.command("mkdir -p now/source now/prefix").succeeds();
    let description = "`examples/package`: each step of installing GNU hello";
    let mut workload = Workload::new(description, Unit::Seconds, 3).paper("SHILL has up to 6.61×");
    for (step, bare, call) in STEPS {
        let script = format!(
            "#lang shill/ambient\nrequire \"steps.cap\" \"manager.cap\";\n\
             {call}, system-wallet(), stderr);\n"
        );
        t.put(&format!("{step}.amb"), t.expand(&script));
        save_state(t, step);
        let advance = t.command(bare).current_dir(t.path("now"));
        advance.timeout(TIMEOUT * 5).succeeds();

        let baseline = format!("{step}, {BARE}");
        let scripted = format!("$ANCHO script $W/{step}.amb");
        for (label, line) in [(baseline.as_str(), bare.to_owned()), (step, scripted)] {
            let server = server.clone();
            workload = workload.row(label, false, move || {
                let _serving = &server;
                time_step(t, step, &line)
            });
        }
        workload = workload.at_most(step, 1.2, &baseline).or_more_by(0.005);
    }
    workload
}

/// Keeps `$W/now` as it is before `step`, with the list of what is installed.
fn save_state(t: &Scene, step: &str) {
    let names = t.sh(r#"find now/prefix -type f -printf '"%P"\n' | paste -sd ,"#);
    t.put("now/installed.json", format!("[{}]", names.succeeds()));
    t.command(&format!("cp -a now before-{step}")).succeeds();
}

fn time_step(t: &Scene, step: &str, line: &str) -> Attempt {
    finished(t.sh(&format!("rm -rf now && cp -a before-{step} now")))?;
    Ok(Sample {
        value: timed(t.command(line).current_dir(t.path("now")))?.value,
        output: String::new(),
    })
}
