//! Jobs that are all file calls, under a container's filter and in a watched view, with and without
//! the fast path. `ANCHO_BENCH_FILES` sets the size of their tree, which is otherwise 10,000.

use ancho_testkit::{Host, Scene};

use super::Named;
use super::programs::{add_timer, put_project};
use crate::sandbox::{BARE, Sandbox};
use crate::workload::{Workload, timed};

pub const GROUP: &[Named] = &[
    ("container-git-status", |t| {
        git_status(t, in_container("-p git"))
    }),
    ("container-du", |t| walk(t, "du -s src")),
    ("container-rg", |t| walk(t, "rg needle src")),
    ("container-build-serial", |t| {
        build(t, "make -s", in_container(""))
    }),
    ("container-build-parallel", |t| {
        build(t, "make -s -j4", in_container(""))
    }),
    ("container-unpack", unpack),
    ("container-starts", starts),
    ("watched-git-status", |t| git_status(t, watched())),
    ("watched-build", |t| build(t, "make -s -j4", watched())),
];

const WATCHED: &str = "-p git --deny **/.env --explain";

fn files() -> usize {
    let wanted = std::env::var("ANCHO_BENCH_FILES");
    wanted.map_or(10_000, |it| it.parse().expect("a number of files"))
}

fn with_and_without(host: &str, engine: &'static str, flags: &str) -> Vec<Sandbox> {
    let run = format!("{host} $ANCHO run --engine {engine} -w $W {flags}");
    vec![
        (BARE, host.to_owned()),
        (engine, format!("{run} --")),
        ("`--no-fast-path`", format!("{run} --no-fast-path --")),
    ]
}

fn in_container(flags: &str) -> Vec<Sandbox> {
    let host = Host::Container.prefix().join(" ".as_ref());
    with_and_without(&host.to_string_lossy(), "agent", flags)
}

fn watched() -> Vec<Sandbox> {
    let mut all = with_and_without("", "view", WATCHED);
    all.truncate(if Host::allows_views() { 3 } else { 1 });
    all
}

fn setting(sandboxes: &[Sandbox]) -> String {
    if sandboxes[0].1.is_empty() {
        format!("in a view with `{WATCHED}`")
    } else {
        "under a container's filter".to_owned()
    }
}

/// Makes `count` files of C in `src`, twenty to a folder.
fn put_tree(t: &Scene, count: usize) {
    for file in 0..count {
        let path = format!("src/{}/{}/{file}.c", file / 400, file / 20);
        t.put(
            &path,
            format!("/* {file} */\n{}", include_str!("inputs/unit.c")),
        );
    }
}

fn git_status(t: &Scene, sandboxes: Vec<Sandbox>) -> Workload<'_> {
    put_tree(t, files());
    // git reads a file again unless it is older than the index.
    let commit = "find src -exec touch -d yesterday {} + && git init -q && git add . &&
        git -c gc.auto=0 -c user.name=Test -c user.email=test@example.org commit -qm First &&
        echo >src/0/0/0.c";
    t.sh(commit)
        .timeout(std::time::Duration::from_secs(600))
        .succeeds();
    let description = format!("`git status` of {} files, {}", files(), setting(&sandboxes));
    Workload::new(&description, 2).timing(t, sandboxes, "git status --short")
}

fn walk<'a>(t: &'a Scene, job: &'a str) -> Workload<'a> {
    put_tree(t, files());
    t.put("src/found", "needle\n");
    let description = format!("`{job}` of {} files, under a container's filter", files());
    Workload::new(&description, 2).timing(t, in_container(""), job)
}

fn build<'a>(t: &'a Scene, make: &'a str, sandboxes: Vec<Sandbox>) -> Workload<'a> {
    put_project(t, 8);
    t.command("git init -q").succeeds();
    let description = format!(
        "Building 8 small C files with `{make}`, {}",
        setting(&sandboxes)
    );
    Workload::new(&description, 5).rows(sandboxes, move |prefix| {
        t.sh("rm -f app src/*.o").succeeds();
        timed(t.command(&format!("{prefix} {make}")))
    })
}

fn unpack(t: &Scene) -> Workload<'_> {
    put_tree(t, files() / 5);
    t.sh("tar cf tree.tar src && rm -r src").succeeds();
    let job = "sh -c 'tar xf tree.tar && rm -r src'";
    let description = format!(
        "Unpacking {} files and removing them, under a container's filter",
        files() / 5
    );
    Workload::new(&description, 3).timing(t, in_container(""), job)
}

fn starts(t: &Scene) -> Workload<'_> {
    add_timer(t);
    let description = "200 starts of `/bin/true` in one sandbox, under a container's filter";
    Workload::new(description, 2).timing(t, in_container(""), "$REPEAT 200 /bin/true")
}
