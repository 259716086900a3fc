//! `examples/package`.

use ancho_testkit::{Running, Scene, User, scene, variants};

use crate::{LONG, add_example, only_in_make_compat, script, web_server};

const INSTALL: &str = "install.amb http://127.0.0.1:$PORT/package.tar.gz work prefix";
const UNINSTALL: &str = "uninstall.amb work prefix";

fn stage(t: &Scene) -> Running {
    add_example!(t, "package": "install.amb", "uninstall.amb", "manager.cap", "steps.cap", "tree.cap");
    for name in ["old", "configure", "build", "install", "uninstall"] {
        t.put(&format!("prefix/bin/{name}"), "kept");
    }
    t.mkdir("work");
    web_server(t)
}

fn pack_prying_package(t: &Scene) {
    t.put("$O/greet/configure", include_str!("inputs/configure"));
    let makefile = t.expand(include_str!("inputs/Makefile.in"));
    t.put("$O/greet/Makefile.in", makefile);
    t.sh("cd $O && tar czf package.tar.gz greet").succeeds();
}

/// Each file and link in the prefix, with its mode and size.
fn inventory(t: &Scene) -> String {
    let list = "find prefix ! -type d -printf '%p %m %s\\n' | sort";
    t.sh(list).succeeds()
}

fn acts(log: &str) -> Vec<&str> {
    log.lines().filter(|it| it.contains(" could ")).collect()
}

#[test]
fn every_act_works_without_a_sandbox() {
    let t = &Scene::new();
    let _server = stage(t);
    pack_prying_package(t);
    let steps = "cd $O/greet; sh configure --prefix=$W/prefix; make; make install; make uninstall";
    let log = t.sh(steps).timeout(LONG).succeeds();
    assert_eq!(acts(&log).len(), 4 * 6, "{log}");
}

fn each_step_does_its_job_and_no_more(t: &Scene) {
    let _server = stage(t);
    pack_prying_package(t);
    t.put("prefix/share/info/dir", "mine");
    let before = inventory(t);
    let log = script(t, INSTALL).exits(0).stderr;
    assert_eq!(acts(&log), [""; 0]);
    assert_eq!(t.command("$W/prefix/bin/hi").succeeds(), "hello\n");
    let modes = t.command("stat -c %a prefix/share/greet prefix/share/greet/notes");
    assert_eq!(modes.succeeds(), "755\n644\n");
    assert_eq!(t.read("prefix/share/info/dir"), "mine");

    let log = script(t, UNINSTALL).exits(0).stderr;
    assert_eq!(acts(&log), [""; 0]);
    assert_eq!(inventory(t), before, "{log}");
    let again = script(t, UNINSTALL).exits(1);
    again.complains("nothing was installed");
}
variants!(each_step_does_its_job_and_no_more: view = Variant::VIEW, agent = Variant::AGENT);

fn install_replaces_nothing(t: &Scene) {
    let _server = stage(t);
    pack_prying_package(t);
    t.put("prefix/bin/greet", "mine");
    let before = inventory(t);
    let refused = script(t, INSTALL).exits(1);
    refused.complains("install failed").complains("bin/greet");
    assert_eq!(t.read("prefix/bin/greet"), "mine");
    assert_eq!(inventory(t), before);
}
variants!(install_replaces_nothing: view = Variant::VIEW, agent = Variant::AGENT);

fn install_follows_no_link_in_the_prefix(t: &Scene) {
    let _server = stage(t);
    pack_prying_package(t);
    t.mkdir("$O/elsewhere");
    t.command("ln -s $O/elsewhere prefix/share").succeeds();
    t.command("touch prefix/share/possible").succeeds();
    script(t, INSTALL).exits(1).complains("install failed");
    assert_eq!(t.list("$O/elsewhere"), ["possible"]);
}
variants!(install_follows_no_link_in_the_prefix: view = Variant::VIEW, agent = Variant::AGENT);

#[test]
fn the_contract_keeps_the_script_itself_from_what_is_installed() {
    let t = &scene!();
    let _server = stage(t);
    pack_prying_package(t);
    let honest = t.read("tree.cap");
    for (act, privilege) in [("read(old)", "+read"), (r#"append(old, "x")"#, "+append")] {
        let prying = format!(r#"fun (from, to) {{ old = lookup(lookup(to, "bin"), "old"); {act};"#);
        t.put("tree.cap", honest.replacen("fun (from, to) {", &prying, 1));
        script(t, INSTALL).exits(1).complains(privilege);
        assert_eq!(t.read("prefix/bin/old"), "kept");
        t.sh("rm -r work; mkdir work").succeeds();
    }
}

#[test]
fn mistaken_folders_are_refused_and_lose_nothing() {
    let t = &scene!();
    let _server = stage(t);
    pack_prying_package(t);
    t.sh("mkdir other 'my work' prefix/closed; chmod 0 prefix/closed")
        .succeeds();
    let spaced = script(t, &INSTALL.replace("work", "'my work'"));
    spaced.exits(1).complains("holds a space");
    assert_eq!(t.list("my work"), [""; 0]);

    script(t, INSTALL).succeeds();
    let elsewhere = script(t, "uninstall.amb work other").exits(1);
    elsewhere.complains(&t.expand("$W/prefix"));
    assert!(t.exists("prefix/bin/greet"));
    script(t, UNINSTALL).succeeds();
    assert!(!t.exists("prefix/bin/greet"));
}

fn gnu_hello_comes_and_goes(t: &Scene) {
    only_in_make_compat!();
    let _server = stage(t);
    let fetch = include_str!("../../../../scripts/fetch-source");
    let source = tempfile::tempdir().unwrap();
    let fetch = t.command("sh -c").args([fetch, "fetch-source", "hello"]);
    let fetch = fetch.current_dir(&source).user(User::current());
    fetch.timeout(LONG).succeeds();
    let copy = t.sh("install -m 644 hello_*.orig.tar.gz $O/package.tar.gz");
    copy.current_dir(&source).user(User::current()).succeeds();

    let before = inventory(t);
    script(t, INSTALL).succeeds();
    let hello = t.command("$W/prefix/bin/hello");
    assert_eq!(hello.succeeds(), "Hello, world!\n");
    script(t, UNINSTALL).succeeds();
    // `install-info` makes this index, and only ever edits it.
    t.command("rm -f prefix/share/info/dir").succeeds();
    assert_eq!(inventory(t), before);
}
variants!(gnu_hello_comes_and_goes: view = Variant::VIEW, agent = Variant::AGENT);
