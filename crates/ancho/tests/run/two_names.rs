//! A folder that maps show under two names keeps the rights, and the name, by which it was reached.

use crate::support::*;

const TWO_MAPS: &str = "--map /ro=$O --map /rw=$O -w /rw";

/// Flags, the read-only name that they give `$O`, and the writable one.
const LAYOUTS: [(&str, &str, &str); 4] = [
    (TWO_MAPS, "/ro", "/rw"),
    ("-w $O --map /ro=$O", "/ro", "$O"),
    ("-r $O --map /rw=$O -w /rw", "$O", "/rw"),
    ("-r $O --map /ro=$O --map /rw=$O -w /rw", "/ro", "/rw"),
];

#[apply(each_engine)]
fn the_working_directory_keeps_its_name(t: &Scene) {
    let script = "exec 2>/dev/null; cd -P $1/dir; /bin/pwd -P; readlink /proc/self/cwd; cat inner
        touch new && echo wrote; touch ../new && echo wrote; touch /proc/self/cwd/new && echo wrote
        cd -P ..; /bin/pwd -P";
    for (flags, read_only, writable) in LAYOUTS {
        reset(t);
        for (name, writes) in [(read_only, 0), (writable, 3)] {
            let run = t.run_sh(flags, script).args(["sh", &t.expand(name)]);
            let wrote = "wrote\n".repeat(writes);
            let expected = format!("{name}/dir\n{name}/dir\ninner{wrote}{name}\n");
            assert_eq!(run.succeeds(), t.expand(&expected), "{flags}");
            assert_eq!(t.exists("$O/dir/new"), writes > 0, "{flags}");
        }
    }
}

#[apply(each_engine)]
fn the_directory_in_which_it_starts_keeps_its_name(t: &Scene) {
    for flags in ["--map /rw=$W -w /rw", "-r . --map /rw=$W -w /rw"] {
        let run = t.run_sh(flags, "/bin/pwd -P; touch new");
        assert_eq!(run.fails().stdout, t.expand("$W\n"), "{flags}");
        assert!(!t.exists("new"));
        t.run_sh(flags, "cd /rw; touch new; rm new").succeeds();
    }
}

/// Holds both names at once, and tries each kind of change through each kind of descriptor.
const HOLDER: &str = r#"
import os, sys
def works(act):
    try: act(); return True
    except OSError: return False
held = [(name, os.open(name + "/dir", os.O_RDONLY), os.open(name + "/dir", os.O_PATH),
         os.open(name + "/file", os.O_RDONLY), os.open(name + "/file", os.O_PATH))
        for name in sys.argv[1:]]
for name, folder, pinned_folder, file, pinned_file in held:
    os.set_blocking(file, False)
    os.fchdir(os.dup(folder))
    print({
        works(lambda: os.open("a", os.O_CREAT | os.O_WRONLY, dir_fd=folder)),
        works(lambda: os.mkdir("b", dir_fd=pinned_folder)),
        works(lambda: os.mkdir("c")),
        works(lambda: os.fchmod(file, 0o600)),
        works(lambda: os.chmod(f"/proc/self/fd/{pinned_file}", 0o600)),
        works(lambda: os.open(f"/proc/self/fd/{file}", os.O_WRONLY)),
    })
"#;

#[apply(each_engine)]
fn a_descriptor_keeps_the_rights_of_its_name(t: &Scene) {
    for (flags, read_only, writable) in LAYOUTS {
        reset(t);
        let run = t.run(&format!("{flags} -- python3 -Ic")).arg(HOLDER);
        let run = run.args([t.expand(read_only), t.expand(writable)]);
        assert_eq!(run.succeeds(), "{False}\n{True}\n", "{flags}");
    }
}

#[apply(each_engine)]
fn a_descriptor_keeps_its_name(t: &Scene) {
    reset(t);
    let script =
        "readlink /proc/self/fd/3 /proc/self/fd/4 /proc/self/fd/5 3</ro/dir 4</rw/file 5</ro/file";
    let names = t.run_sh(TWO_MAPS, script).succeeds();
    assert_eq!(names, "/ro/dir\n/rw/file\n/ro/file\n");
}

#[apply(each_engine)]
fn a_working_directory_is_not_taken_for_the_one_that_replaces_it(t: &Scene) {
    reset(t);
    let script = "cd /ro/empty; rmdir /rw/empty; mv /rw/dir /rw/empty; cat inner";
    assert_eq!(t.run_sh(TWO_MAPS, script).fails().stdout, "");
    assert_eq!(t.read("$O/empty/inner"), "inner");
}
