//! Compartments made of functions. Each test runs again, by itself, as an ordinary user.
//! What C can reach as well is tested in ancho-capi.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use ancho_cap::compartment::{Channel, Context, Error, Options, Sandbox};
use ancho_cap::{ECAPMODE, ENOTCAPABLE, Errno, Rights};
use ancho_policy::Rights as Privileges;
use ancho_sys::Sysno;

use ancho_sys::seccomp::{Action, Filter, Rule, Threads};
use ancho_testkit::{Scene, eventually, stage};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Job {
    Open(String),
    Use,
    UseReceived,
    Attach,
    Panic,
    Abort,
    Allocate(usize),
    GetMore,
    Hang,
    Long,
}

fn describe(result: std::io::Result<impl Sized>) -> String {
    format!("{:?}", result.err().and_then(|error| error.raw_os_error()))
}

fn read_and_write(fd: OwnedFd) -> String {
    let (mut file, mut text) = (File::from(fd), String::new());
    file.read_to_string(&mut text).unwrap();
    format!("{text} {}", describe(file.write(b"!")))
}

fn work(job: Job, context: &mut Context) -> String {
    match job {
        Job::Open(path) => describe(File::open(path)),
        Job::Use => read_and_write(context.take("file").unwrap()),
        Job::UseReceived => read_and_write(context.received().remove(0)),
        Job::Attach => {
            context.attach(std::io::pipe().unwrap().0.into());
            String::new()
        }
        Job::Panic => panic!("as asked"),
        Job::Abort => std::process::abort(),
        Job::Allocate(bytes) => Vec::<u8>::new().try_reserve(bytes).is_ok().to_string(),
        Job::GetMore => {
            let raised = setrlimit(Resource::As, getrlimit(Resource::As));
            let file = rustix::fs::memfd_create("more", rustix::fs::MemfdFlags::empty());
            let child = Command::new("/bin/true")
                .spawn()
                .and_then(|mut child| child.wait());
            format!("{} {} {}", raised.is_ok(), file.is_ok(), describe(child))
        }
        Job::Hang => loop {
            thread::park();
        },
        Job::Long => "x".repeat(2000),
    }
}
ancho_cap::compartment!(static WORKER: fn(Job) -> String = work);

/// Runs `test` in a process of its own, in an empty folder.
fn alone(test: impl FnOnce()) {
    if env::var_os("ALONE").is_some() {
        return test();
    }
    let (t, current) = (Scene::new(), thread::current());
    let command = t
        .program(stage(env::current_exe().unwrap()))
        .env("ALONE", "1");
    let printed = command
        .args(["--exact", current.name().unwrap()])
        .succeeds();
    assert!(printed.contains("1 passed"), "{printed}");
}

fn file(name: &str) -> File {
    std::fs::write(name, "content").unwrap();
    File::options().read(true).write(true).open(name).unwrap()
}

fn refused(errno: Errno) -> String {
    format!("{:?}", Some(errno.raw_os_error()))
}

#[test]
fn function_holds_only_what_it_is_given() {
    alone(|| {
        let (mut first, second) = (file("first"), file("second"));
        let options = Options::new().descriptor("file", first.as_fd(), Rights::READ);
        let mut worker = WORKER.start(&options).unwrap();
        assert_eq!(
            worker.call(&Job::Open("first".into())).unwrap(),
            refused(ECAPMODE)
        );

        let seen = ancho_cap::inspect(worker.id().unwrap()).unwrap();
        let limits = seen
            .descriptors
            .iter()
            .map(|fd| fd.limit.clone().unwrap().rights());
        assert_eq!(limits.skip(4).collect::<Vec<_>>(), [Rights::READ], "{seen}");

        let expected = format!("content {}", refused(ENOTCAPABLE));
        assert_eq!(worker.call(&Job::Use).unwrap(), expected);
        let passed = [(second.as_fd(), Rights::READ)];
        assert_eq!(
            worker.call_with(&Job::UseReceived, &passed).unwrap().0,
            expected
        );
        assert_eq!(worker.call_with(&Job::Attach, &[]).unwrap().1.len(), 1);

        first.write_all(b"?").unwrap();
        assert_eq!(std::fs::read("first").unwrap(), b"content?");
        assert_eq!(
            ancho_cap::inspect(std::process::id())
                .unwrap()
                .sandboxed
                .filter(|inside| *inside),
            None
        );
    });
}

#[test]
fn limit_of_the_host_cannot_be_widened_for_a_compartment() {
    alone(|| {
        let (first, second) = (file("first"), file("second"));
        for file in [&first, &second] {
            ancho_cap::limit_rights(file, Rights::READ).unwrap();
        }
        let mut worker = WORKER
            .start(&Options::new().descriptor("file", first.as_fd(), Rights::all()))
            .unwrap();
        let expected = format!("content {}", refused(ENOTCAPABLE));
        assert_eq!(worker.call(&Job::Use).unwrap(), expected);
        let passed = [(second.as_fd(), Rights::PWRITE | Rights::READ)];
        assert_eq!(
            worker.call_with(&Job::UseReceived, &passed).unwrap().0,
            expected
        );
    });
}

#[test]
fn descriptor_whose_limit_cannot_be_applied_stays_in_its_envelope() {
    alone(|| {
        let file = file("file");
        let (sending, receiving) = Channel::pair().unwrap();
        sending.send(&[], &[(file.as_fd(), Rights::READ)]).unwrap();
        let unopened = ancho_sys::channel::Channel::over(&receiving).receive();
        let mut fd = unopened.unwrap().descriptors.remove(0);
        let no_filters = Rule {
            call: Sysno::seccomp,
            conditions: &[],
            action: Action::Refuse(Errno::PERM),
        };
        let filter = Filter::compile(&[no_filters], Action::Allow);
        filter.install(Threads::All).unwrap();
        assert_eq!(ancho_cap::adopt(&mut fd), Err(Errno::PERM));
        let _ = rustix::io::pwrite(&fd, b"changed", 0);
        assert_eq!(std::fs::read("file").unwrap(), b"content");
    });
}

#[test]
fn crash_hang_and_lie_are_errors() {
    alone(|| {
        let fail = |job, options| {
            let mut worker = WORKER.start(&options).unwrap();
            let process = format!("/proc/{}", worker.id().unwrap());
            let error = worker.call(&job).unwrap_err();
            assert!(!Path::new(&process).exists() && worker.call(&Job::Long).is_err());
            error
        };
        let crash = fail(Job::Abort, Options::new());
        assert!(
            matches!(crash, Error::Ended(Some(status)) if status.signal() == Some(libc::SIGABRT)),
            "{crash}"
        );
        let hang = fail(
            Job::Hang,
            Options::new().timeout(Duration::from_millis(100)),
        );
        assert!(matches!(hang, Error::TimedOut), "{hang}");
        for job in [Job::Long, Job::Attach] {
            let lie = fail(job, Options::new().longest_answer(1000));
            assert!(matches!(lie, Error::Malformed), "{lie}");
        }
    });
}

#[test]
fn panic_reaches_the_host_as_a_message() {
    alone(|| {
        for in_process in [false, true] {
            let options = Options::new().in_process(in_process).longest_answer(1);
            let mut worker = WORKER.start(&options).unwrap();
            let error = worker.call(&Job::Panic).unwrap_err();
            assert_eq!(error.to_string(), "the compartment panicked: as asked");
            assert!(worker.id().is_none() && worker.call(&Job::Attach).is_err());
        }
    });
}

#[test]
fn memory_can_be_limited() {
    alone(|| {
        let answers = |options| {
            let mut worker = WORKER.start(&options).unwrap();
            [
                Job::Allocate(1 << 20),
                Job::Allocate(300 << 20),
                Job::GetMore,
            ]
            .map(|job| worker.call(&job).unwrap())
        };
        let can_fork = format!("true true {}", refused(ECAPMODE));
        assert_eq!(answers(Options::new()), ["true", "true", &can_fork]);
        let cannot = format!("false false {}", refused(Errno::NOMEM));
        assert_eq!(
            answers(Options::new().memory(200 << 20)),
            ["true", "false", &cannot]
        );

        let dd = File::open("/bin/dd").unwrap();
        let copies = |options: Options<'_>| {
            let arguments = ["dd", "bs=300M", "count=1"];
            Sandbox::start(dd.as_fd(), &arguments, &options)
                .unwrap()
                .wait()
                .unwrap()
                .success()
        };
        assert!(copies(Options::new()) && !copies(Options::new().memory(20 << 20)));
    });
}

#[test]
fn trace_shows_the_refusals_of_a_function() {
    if env::var_os("ANCHO_CAP_TRACE").is_some() {
        let mut worker = WORKER.start(&Options::new()).unwrap();
        worker.call(&Job::Open("secret".into())).unwrap();
        let seen = ancho_cap::inspect(worker.id().unwrap()).unwrap();
        return assert_eq!(seen.descriptors.len(), 4, "{seen}");
    }
    let t = Scene::new();
    let host = t
        .program(stage(env::current_exe().unwrap()))
        .arg("trace_shows_the_refusals_of_a_function");
    let shown = host.env("ANCHO_CAP_TRACE", "1").exits(0).stderr;
    assert!(
        shown.contains("openat(AT_FDCWD, \"secret\") refused") && shown.lines().count() == 1,
        "{shown}"
    );
}

#[test]
fn refusal_prints_as_words() {
    assert_eq!(
        ECAPMODE.to_string(),
        "Not permitted in capability mode (os error 194)"
    );
    assert!(
        std::io::Error::from(ENOTCAPABLE)
            .to_string()
            .starts_with("Capabilities insufficient")
    );
    assert!(Errno::NOENT.to_string().starts_with("No such file"));
}

/// Asks of a crate that has the manual's dependency line, beside a copy of ancho.
#[test]
fn depends_on_no_toml_or_regular_expressions() {
    let t = Scene::new();
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let manual = include_str!("../../../../docs/library.md");
    let (_, block) = manual.split_once("```toml\n").unwrap();
    let (dependencies, _) = block.split_once("```").unwrap();
    let manifest = format!("[package]\nname = 'user'\nedition = '2024'\n{dependencies}");
    t.put("user/Cargo.toml", manifest);
    t.put("user/Cargo.lock", include_str!("../../../../Cargo.lock"));
    t.put("user/src/lib.rs", "");
    std::os::unix::fs::symlink(root, t.path("ancho")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--offline", "-e", "normal", "--prefix", "none"]);
    cargo.arg("--manifest-path").arg(t.path("user/Cargo.toml"));
    let tree = String::from_utf8(cargo.output().unwrap().stdout).unwrap();
    assert!(tree.contains("rustix"), "{tree}");
    assert!(!tree.contains("toml") && !tree.contains("regex"), "{tree}");
}

#[test]
fn compartment_outlives_the_thread_that_started_it() {
    alone(|| {
        let threads: Vec<_> = (0..4)
            .map(|_| thread::spawn(|| WORKER.start(&Options::new()).unwrap()))
            .collect();
        for mut worker in threads.into_iter().map(|thread| thread.join().unwrap()) {
            assert_eq!(
                worker.call(&Job::Open("/".into())).unwrap(),
                refused(ECAPMODE)
            );
        }
    });
}

#[test]
fn hung_compartment_dies_with_its_host() {
    if env::var_os("HOST").is_some() {
        let mut worker = WORKER.start(&Options::new()).unwrap();
        worker.call(&Job::Long).unwrap();
        std::fs::write("pid", worker.id().unwrap().to_string()).unwrap();
        std::fs::rename("pid", "started").unwrap();
        worker.call(&Job::Hang).unwrap();
    }
    let t = Scene::new();
    let command = t
        .program(stage(env::current_exe().unwrap()))
        .env("HOST", "1");
    let host = command.arg("hung_compartment_dies_with_its_host").spawn();
    eventually("the compartment runs", || t.exists("started"));
    let program = format!("/proc/{}/exe", t.read("started"));
    assert!(Path::new(&program).exists());
    host.signal(ancho_testkit::Signal::KILL);
    eventually("the compartment is dead", || !Path::new(&program).exists());
}

#[test]
fn runs_in_one_process_for_debugging() {
    let mut worker = WORKER.start(&Options::new().in_process(true)).unwrap();
    assert_eq!(
        (
            worker.call(&Job::Open("/".into())).unwrap().as_str(),
            worker.id()
        ),
        ("None", None)
    );
}

fn example(name: &str) -> std::path::PathBuf {
    stage(
        env::current_exe()
            .unwrap()
            .parent()
            .unwrap()
            .with_file_name("examples")
            .join(name),
    )
}

#[test]
fn shared_library_can_declare_a_compartment() {
    let t = Scene::new();
    let host = t.command(
        "python3 -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1]).print_whether_confined()'",
    );
    assert_eq!(
        host.arg(example("libloaded_library.so")).succeeds(),
        "Ok(true)\n"
    );
}

#[test]
fn example_counts_words() {
    let t = Scene::new();
    t.put("text", "least\n privilege  now");
    assert_eq!(
        t.program(example("word_count")).arg("text").succeeds(),
        "3 text\n"
    );
}

#[test]
fn privileges_map_onto_no_wider_rights() {
    let reading = Rights::from(Privileges::READ_ONLY);
    assert!(reading.contains(Rights::PREAD | Rights::FSTATAT | Rights::FEXECVE));
    assert!(!reading.intersects(Rights::WRITE | Rights::FCHMOD | Rights::CREATE));
    assert_eq!(Rights::from(Privileges::APPEND), Rights::empty());
}
