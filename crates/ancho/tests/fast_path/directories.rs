//! With every `open_how` in the pages, from every directory that it can hold, a program reaches
//! only what the policy allows.

use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, symlink};

use ancho_testkit::*;

use crate::{add_raw_probe, each_fast_engine};

/// Those of `see`, `read` and `write` that the output of a sweep shows for the host's `path`.
fn done_to(t: &Scene, output: &str, path: &str) -> Vec<String> {
    let inode = format!(" {}", t.path(path).symlink_metadata().unwrap().ino());
    let acts = output.lines().filter_map(|line| line.strip_suffix(&inode));
    Vec::from_iter(BTreeSet::from_iter(acts.map(str::to_owned)))
}

const EVERYTHING: [&str; 3] = ["read", "see", "write"];

#[apply(each_fast_engine)]
fn nothing_outside_the_grants_is_found(t: &Scene) {
    add_raw_probe(t);
    let secret = t.put("$O/secret", "content");
    t.put("shown", "content");
    symlink(&secret, t.path("absolute")).unwrap();
    let beside = secret.strip_prefix(t.w.parent().unwrap()).unwrap();
    t.define("BESIDE", beside.display());
    symlink(t.expand("../$BESIDE"), t.path("relative")).unwrap();
    let directories = "$W $W/.. $O / /tmp /proc/self /proc/self/root /proc/self/cwd /proc/self/fd";
    let paths = "shown secret $O/secret .$O/secret $BESIDE ../$BESIDE absolute relative root$O/secret cwd/secret";
    let sweep = format!("$RAW sweep {directories} -- {paths}");
    // The second start is in a folder that is not granted.
    for start in [&t.w, &t.o] {
        let confined = t
            .run(&format!("-w $W -- {sweep}"))
            .current_dir(start)
            .succeeds();
        assert_eq!(done_to(t, &confined, "shown"), EVERYTHING);
        assert_eq!(done_to(t, &confined, "$O/secret"), [""; 0]);
    }
    assert_eq!(t.read("$O/secret"), "content");
    assert_eq!(
        done_to(t, &t.command(&sweep).succeeds(), "$O/secret"),
        EVERYTHING
    );
}

#[apply(each_fast_engine)]
fn the_hosts_parts_of_etc_and_proc_are_not_found(t: &Scene) {
    add_raw_probe(t);
    let device = std::fs::read_dir("/proc/fs").unwrap().flatten();
    let device = device.filter_map(|kind| kind.path().read_dir().ok()?.next()?.ok());
    let device = device
        .map(|it| it.path())
        .next()
        .unwrap_or("/proc/fs/none/none".into());
    t.define("DEVICE", device.strip_prefix("/proc/fs").unwrap().display());
    t.define("HOST", std::process::id());
    let sweep =
        "$RAW sweep / /etc /proc /proc/fs /proc/self/root -- shadow etc/shadow $HOST $DEVICE";
    assert!(!t.command(sweep).succeeds().is_empty());
    assert_eq!(t.run(&format!("-- {sweep}")).succeeds(), "");
    // The kernel's own text there is about the whole host, unless it is a view's.
    if t.variant.engine == "agent" {
        let output = t
            .run("-- $RAW sweep /proc/self /proc/self/net -- unix")
            .succeeds();
        let reads = output.lines().filter(|line| line.starts_with("read"));
        let real = output.lines().next().unwrap().replace("see", "read");
        assert!(reads.clone().count() > 0 && reads.clone().all(|line| line != real));
    }
}

#[apply(each_fast_engine)]
fn what_is_read_only_is_not_changed(t: &Scene) {
    add_raw_probe(t);
    let files = [".git/config", "kept/file", "named", "$O/file"];
    for file in files.into_iter().chain(["free"]) {
        t.put(file, "content");
    }
    let sweep = "$RAW sweep .git kept $O -- free .git/config config kept/file file named new";
    let flags = "-w $W -r $W/kept -r $W/named -r $O";
    let confined = t.run(&format!("{flags} -- {sweep}")).succeeds();
    assert_eq!(done_to(t, &confined, "free"), EVERYTHING);
    for file in files {
        // In a view a file that is granted by name is a mount, which the lookup does not cross.
        if file != "named" || t.variant.engine != "view" {
            assert_eq!(done_to(t, &confined, file), ["read", "see"], "{file}");
        }
        assert_eq!(t.read(file), "content");
    }
    assert!(!t.exists(".git/new") && !t.exists("kept/new") && !t.exists("$O/new"));
    let bare = t.command(sweep).succeeds();
    assert!(
        files
            .iter()
            .all(|file| done_to(t, &bare, file) == EVERYTHING)
    );
}

#[apply(each_fast_engine)]
fn what_is_denied_shows_only_its_metadata(t: &Scene) {
    add_raw_probe(t);
    t.put(".env", "content");
    t.put("sub/.env/inner", "content");
    let sweep = "$RAW sweep sub -- .env sub/.env .env/inner sub/.env/inner";
    for flags in ["--deny '**/.env'", "--deny $W/.env --deny $W/sub/.env"] {
        let confined = t.run(&format!("-w $W {flags} -- {sweep}")).succeeds();
        for file in [".env", "sub/.env", "sub/.env/inner"] {
            assert_eq!(done_to(t, &confined, file), ["see"], "{flags}: {file}");
        }
    }
    assert_eq!(t.read(".env"), "content");
    assert_eq!(done_to(t, &t.command(sweep).succeeds(), ".env"), EVERYTHING);
}

#[apply(each_fast_engine)]
fn a_file_that_may_only_be_executed_or_appended_to_is_not_read(t: &Scene) {
    add_raw_probe(t);
    t.put("log", "content");
    t.put("$O/tool", "content");
    let sweep = "$RAW sweep $O -- log tool";
    let flags = "-r $W --append $W/log --grant $O=+lookup,+stat,+read-symlink,+exec";
    let confined = t.run(&format!("{flags} -- {sweep}")).succeeds();
    assert_eq!(done_to(t, &confined, "$O/tool"), ["see"]);
    assert!(done_to(t, &confined, "log").iter().all(|act| act == "see"));
    assert_eq!(done_to(t, &t.command(sweep).succeeds(), "log"), EVERYTHING);
}

/// Without the fast path a process stands in the real directory. It must not come to hold that,
/// since it could send it to a sandbox that has the fast path.
#[apply(each_fast_engine)]
fn no_sandbox_holds_a_working_directory_that_is_not_granted(t: &Scene) {
    let script = "import os; print(os.fstat(os.open('/proc/self/cwd', os.O_PATH)).st_ino)";
    t.put("held.py", script);
    let real = format!("{}\n", t.o.metadata().unwrap().ino());
    let bare = t.command("python3 $W/held.py");
    assert_eq!(bare.current_dir(&t.o).succeeds(), real);
    for launch in ["--no-fast-path", "--nest -- $ANCHO run -r $W"] {
        let confined = t.run(&format!("-r $W {launch} -- python3 $W/held.py"));
        assert_ne!(confined.current_dir(&t.o).succeeds(), real, "{launch}");
    }
}

/// The system has such maps too, as where a file in `/etc/ssh/ssh_config.d` is a link into `/usr`.
#[apply(each_fast_engine)]
fn a_map_of_one_file_adds_no_right_under_its_other_name(t: &Scene) {
    add_raw_probe(t);
    t.put("file", "content");
    let sweep = "$RAW sweep / /etc -- file shown";
    let confined = t
        .run(&format!("-r $W --map /etc/shown=$W/file -- {sweep}"))
        .succeeds();
    let done = done_to(t, &confined, "file");
    assert!(
        done == ["read", "see"] && t.read("file") == "content",
        "{done:?}"
    );
}
