//! A relative path does not grant the home folder or `/`.

use ancho_testkit::{Scene, apply, each_engine, scene};

#[apply(each_engine)]
fn a_relative_flag_does_not_grant_the_home_folder(t: &Scene) {
    t.mkdir("$H/project");
    for (folder, flags, remedy) in [
        ("$H", "-w .", "-w ~"),
        ("$H", "-w project/..", "-w ~"),
        ("$H", "-w /proc/self/cwd", "-w ~"),
        ("$H", "--grant .=+lookup,+create-file,+append", "-w ~"),
        ("$H", "--map /work=. -w /work", "-r ~"),
        ("$H", "-r .", "-r ~"),
        ("$H/project", "-w ..", "-w ~"),
        ("$H/project", "-w $H/project/..", "-w ~"),
        ("$H", "-w ..", "holds your home directory"),
        ("/", "-w .", "-w /"),
    ] {
        let run = t.run(&format!("{flags} -- touch $H/made"));
        run.current_dir(t.path(folder)).exits(125).complains(remedy);
        assert!(!t.exists("$H/made"), "{flags}");
    }
    let in_project = t.run("-w . -- touch made");
    in_project.current_dir(t.path("$H/project")).succeeds();
    let in_full = t.run("-w $H -- touch made");
    in_full.current_dir(t.path("$H")).succeeds();
    assert!(t.exists("$H/made") && t.exists("$H/project/made"));
}

#[apply(each_engine)]
fn a_relative_entry_does_not_grant_the_home_folder(t: &Scene) {
    let touch = |flags: &str| {
        t.run(&format!("{flags} -- touch made"))
            .current_dir(t.path("$H"))
    };
    for (file, text) in [
        ("$O/p.toml", "write = ['$PWD']"),
        ("$O/p.toml", "[optional]\nwrite = '${UNSET:-${PWD}}/'"),
        ("$O/p.toml", "[[when]]\nreadable = '/usr'\nwrite = '$PWD'"),
        ("$H/p.toml", "write = ['.']"),
        ("$H/project/p.toml", "write = ['..']"),
        ("$O/p.policy", "{ +lookup, +create-file }\n."),
    ] {
        t.put(file, text);
        let refused = touch(&format!("-r /usr -p {file}")).exits(125);
        refused.complains(&t.expand(file)).complains("-w ~");
        assert!(!t.exists("$H/made"), "{text}");
    }
    // The remedy works on top of the same file, as where HOME is a container's workspace.
    touch("-p $H/p.toml -w $H").succeeds();
    for text in ["write = '~'", "write = '$HOME'", &t.expand("write = '$H'")] {
        t.put("$O/p.toml", text);
        touch("-p $O/p.toml").succeeds();
    }
}

#[apply(each_engine)]
fn a_workspace_is_granted_where_home_is_the_root(t: &Scene) {
    t.run("-w . -- touch made").env("HOME", "/").succeeds();
    assert!(t.exists("made"));
}

#[test]
fn learning_in_the_home_folder_names_it_in_full() {
    let t = scene!();
    let in_home = |line: &str| t.ancho(line).current_dir(t.path("$H"));
    in_home("learn -o p.toml -w . -- true")
        .exits(125)
        .complains("-w ~");
    in_home("learn -o p.toml -w $H -- touch made").succeeds();
    assert!(t.read("$H/p.toml").contains(r#"write = ["~"]"#));
    in_home("run -p p.toml -- touch again").succeeds();
}
