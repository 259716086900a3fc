//! Hosts other than the one that the tests run on, each made in a mount namespace of its own.

use crate::support::*;

/// Runs `script` as user 1000, with an `/etc` that `setup` has filled in the folder `etc`.
fn on_host(t: &Scene, setup: &str, script: &str) -> Option<String> {
    if !Host::allows_views() {
        return None;
    }
    let world = format!(
        "cd $O; mkdir etc; cp -P /etc/passwd /etc/group /etc/ld.so.cache etc; {setup}
        mount --bind etc /etc; cd $W; exec unshare --map-user=1000 --map-group=1000 sh -ec \"$0\""
    );
    let shell = t.command("unshare -Urm sh -ec").arg(t.expand(&world));
    Some(shell.arg(t.expand(script)).succeeds())
}

#[track_caller]
fn check(t: &Scene, setup: &str, script: &str, expected: &str) {
    let Some(printed) = on_host(t, setup, script) else {
        skip!("this host allows no user and mount namespaces");
    };
    assert_eq!(printed, expected);
}

/// `files` are laid out with their own paths as content, and `links` as `LINK=TARGET`.
fn shows(t: &Scene, files: &[&str], links: &[&str], wanted: &[&str]) {
    let mut setup =
        "echo secret >etc/key; mkdir -p etc/pki/tls/private; cp etc/key etc/pki/tls/private;"
            .to_owned();
    for file in files {
        setup += &format!("mkdir -p $(dirname {file}); echo found >{file};");
    }
    for (link, target) in links.iter().filter_map(|link| link.split_once('=')) {
        setup += &format!("mkdir -p $(dirname {link}); ln -s {target} {link};");
    }
    let secrets = "/etc/key /etc/pki/tls/private/key";
    let script = format!(
        "cat {secrets}; $RUN -- cat {} {secrets} || true",
        wanted.join(" ")
    );
    let expected = "secret\nsecret\n".to_owned() + &"found\n".repeat(wanted.len());
    check(t, &setup, &script, &expected);
}

#[apply(each_engine)]
fn fedoras_certificates_are_shown(t: &Scene) {
    let files = [
        "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "etc/pki/ca-trust/extracted/java/cacerts",
        "etc/pki/ca-trust/source/anchors/company.pem",
    ];
    let links = [
        "etc/pki/tls/certs/ca-bundle.crt=/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "etc/pki/java/cacerts=/etc/pki/ca-trust/extracted/java/cacerts",
        "etc/ssl/certs=../pki/tls/certs",
    ];
    let wanted = [
        "/etc/ssl/certs/ca-bundle.crt",
        "/etc/pki/java/cacerts",
        "/etc/pki/ca-trust/source/anchors/company.pem",
    ];
    shows(t, &files, &links, &wanted);
}

#[apply(each_engine)]
fn alpines_certificates_and_terminals_are_shown(t: &Scene) {
    let files = ["etc/ssl/certs/ca-certificates.crt", "etc/terminfo/x/xterm"];
    let links = ["etc/ssl/cert.pem=certs/ca-certificates.crt"];
    shows(
        t,
        &files,
        &links,
        &["/etc/ssl/cert.pem", "/etc/terminfo/x/xterm"],
    );
}

#[apply(each_engine)]
fn nixos_links_into_its_store_are_followed(t: &Scene) {
    let files = ["store/cacert/bundle", "store/ncurses/x/xterm", "etc/NIXOS"];
    let links = [
        "etc/static=$O/store/etc",
        "store/etc/ssl/certs/ca-bundle.crt=$O/store/cacert/bundle",
        "store/etc/terminfo=$O/store/ncurses",
        "etc/ssl/certs/ca-bundle.crt=/etc/static/ssl/certs/ca-bundle.crt",
        "etc/terminfo=/etc/static/terminfo",
    ];
    shows(
        t,
        &files,
        &links,
        &["/etc/ssl/certs/ca-bundle.crt", "/etc/terminfo/x/xterm"],
    );
}

/// An NSS module that knows user and group 1000, and that no sandbox can load.
const DIRECTORY: &str = r#"#include <grp.h>
    #include <nss.h>
    #include <pwd.h>
    enum nss_status _nss_corp_getpwuid_r(uid_t id, struct passwd *found) {
        *found = (struct passwd){"ada", "hash", 1000, 1000, "", "/home/ada", "/bin/sh"};
        return id == 1000 ? NSS_STATUS_SUCCESS : NSS_STATUS_NOTFOUND;
    }
    enum nss_status _nss_corp_getgrgid_r(gid_t id, struct group *found) {
        static char *members[] = {"colleague", 0};
        *found = (struct group){"staff-of-corp", "hash", 1000, members};
        return id == 1000 ? NSS_STATUS_SUCCESS : NSS_STATUS_NOTFOUND;
    }"#;

#[apply(each_engine)]
fn a_user_from_a_directory_service_has_a_name(t: &Scene) {
    let module = ancho_testkit::compile_with("nss_corp", DIRECTORY, &["-shared", "-fPIC"]);
    t.put("$O/lib/libnss_corp.so.2", std::fs::read(module).unwrap());
    let setup = "sed -i '/:1000:/d' etc/passwd etc/group
        printf 'passwd: files corp\\ngroup: files corp\\n' >etc/nsswitch.conf";
    let script = "export LD_LIBRARY_PATH=$O/lib; whoami
        for flags in '' '-r /etc'; do $RUN $flags -- sh -c 'whoami; id -gn; id -un 0'; done
        $RUN -- $ANCHO run -- whoami
        $RUN -- sh -c 'echo >>/etc/passwd; grep -h -e hash -e colleague /etc/passwd /etc/group' || true";
    let expected = format!("ada\n{}ada\n", "ada\nstaff-of-corp\nroot\n".repeat(2));
    check(t, setup, script, &expected);
}

/// A file system is busy while a descriptor of one of its files is open. The grant is writable,
/// since in a view a read-only one has no Landlock rule of its own.
#[apply(each_engine)]
fn a_grant_is_held_open_during_the_run(t: &Scene) {
    if !Host::allows_views() {
        skip!("this host allows no user and mount namespaces");
    }
    let script = "mkdir $O/granted $O/other; mkfifo input
        for folder in granted other; do mount -t tmpfs none $O/$folder; done
        $RUN -w $O/granted -- sh -c 'echo started; cat' <input | {
            exec 3>input; read -r _; umount $O/other; umount $O/granted || echo busy
        }";
    let shell = t.command("unshare -Urm sh -ec").arg(t.expand(script));
    assert_eq!(shell.succeeds(), "busy\n");
}

#[test]
fn a_host_that_refuses_ptrace_is_refused_before_the_start() {
    let t = scene!(Variant::AUTO.on(Host::NoPtrace));
    for engine in ["auto", "agent"] {
        let run = t.run(&format!("--engine {engine} -w . -- touch ran"));
        run.exits(125)
            .complains("cannot trace the program with ptrace");
    }
    assert!(!t.exists("ran"));
    t.ancho("doctor").exits(125).complains("ptrace");
}

/// Makes Landlock report ABI 6, and refuse a ruleset that has scopes, in the program that it runs.
const FALSE_ABI: &str = include_str!("probes/false_abi.c");

#[test]
fn a_kernel_that_lacks_the_scopes_of_its_abi_counts_as_the_one_before() {
    let t = scene!();
    t.define(
        "HOST",
        ancho_testkit::compile("false_abi", FALSE_ABI).display(),
    );
    let mut outsider = t.command("sh -c 'echo ready; read -r _'").spawn();
    outsider.read_line();
    let script = format!("echo ran; kill {} || echo refused", outsider.pid());
    let run = t
        .command("$HOST $ANCHO run --engine agent -- sh -c")
        .arg(script);
    assert_eq!(run.succeeds(), "ran\nrefused\n");
    assert!(outsider.is_alive());
    let page = t.command("$HOST $ANCHO doctor").succeeds();
    assert!(page.contains("with Landlock ABI 5"), "{page}");
}

#[apply(each_engine_as_root)]
fn root_is_told_how_to_use_another_users_workspace(t: &Scene) {
    let workspace = t.mkdir("theirs");
    ancho_testkit::User::ordinary().own(&workspace);
    t.sh("chmod 755 $W/.. $W theirs; touch theirs/outside")
        .succeeds();
    let run = "-w theirs -- touch theirs/new";
    let said = t.run(run).fails().stderr;
    let remedy = &said[said.find("setpriv").unwrap()..said.find("ancho ...").unwrap()];
    t.sh(&format!("{remedy} $RUN {run}")).succeeds();
    assert!(t.exists("theirs/new"));
}
