//! The probe, a sample tree, and the checks that most tests are made of.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

pub use ancho_testkit::*;
use rustix::fs::{XattrFlags, ioctl_getflags, llistxattr, setxattr};

/// The system's dynamic loader.
pub const LOADER: &str = if cfg!(target_arch = "aarch64") {
    "/lib/ld-linux-aarch64.so.1"
} else {
    "/lib64/ld-linux-x86-64.so.2"
};

/// Acts that change the sample tree at `@`, one of each kind that names a path.
pub const CHANGES: &[&str] = &[
    "write @/file",
    "append @/file",
    "truncate @/file",
    "open_truncating @/file",
    "write_mapped @/file",
    "write_reopened @/file",
    "chmod @/file",
    "chmod @/dir",
    "chown @/file",
    "utimes @/file",
    "utimes @",
    "setxattr @/file",
    "removexattr @/file",
    "create @/new",
    "create_unnamed @",
    "mkdir @/new",
    "mkfifo @/new",
    "symlink file @/new",
    "link @/file @/new",
    "rename @/file @/new",
    "rename @/file @/dir/new",
    "exchange @/file @/dir",
    "unlink @/file",
    "unlink @/link",
    "rmdir @/empty",
];

/// Acts that change the metadata of the file `@` through a read-only descriptor.
pub const DESCRIPTOR_CHANGES: &[&str] = &[
    "fchmod @",
    "fchown @",
    "futimens @",
    "fsetxattr @",
    "fremovexattr @",
    "setflags @",
    "flock @",
    "chmod_through_proc @",
    "chown_empty_path @",
];

/// Acts that learn something of the sample tree at `@` without opening it.
pub const LOOKS: &[&str] = &[
    "stat @/file",
    "stat @",
    "lstat @/link",
    "statx @/file",
    "stat_as_fstat @/file",
    "statfs @/file",
    "access @/file",
    "readlink @/link",
    "getxattr @/file",
    "listxattr @/file",
    "open_path @/file",
    "chdir @/dir",
    "watch @/dir",
];

/// Acts that read the sample tree at `@`.
pub const READS: &[&str] = &["read @/file", "read @/link", "read @/dir/inner", "list @"];

/// `acts` with `place` for `@`.
pub fn at(place: &str, acts: &[&str]) -> Vec<String> {
    acts.iter().map(|act| act.replace('@', place)).collect()
}

/// Defines `$ACT`, the probe.
pub fn add_probe(t: &Scene) {
    const SOURCE: &str = concat!(
        include_str!("probes/act.c"),
        include_str!("probes/act_files.c"),
        include_str!("probes/act_system.c"),
    );
    t.define("ACT", compile("act", SOURCE).display());
}

/// Makes `file`, `link`, `empty/` and `dir/inner` in `folder`.
pub fn sample_tree(t: &Scene, folder: &str) {
    let file = t.put(&format!("{folder}/file"), "content");
    setxattr(file, "user.old", b"1", XattrFlags::empty()).unwrap();
    t.put(&format!("{folder}/dir/inner"), "inner");
    t.mkdir(&format!("{folder}/empty"));
    link(t, "file", &format!("{folder}/link"));
}

/// Makes a symbolic link for the user.
pub fn link(t: &Scene, target: &str, path: &str) {
    symlink(t.expand(target), t.path(path)).unwrap();
    t.user.own(t.path(path));
}

/// Leaves a fresh sample tree, and nothing else, in each of `$W` and `$O`.
pub fn reset(t: &Scene) {
    for folder in ["$W", "$O"] {
        fs::remove_dir_all(t.path(folder)).unwrap();
        sample_tree(t, folder);
    }
}

/// Everything that an act could change beneath a folder.
pub fn snapshot(folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut state = BTreeMap::from([(folder.to_owned(), describe(folder))]);
    if folder.symlink_metadata().unwrap().is_dir() {
        for entry in fs::read_dir(folder).unwrap() {
            state.extend(snapshot(&entry.unwrap().path()));
        }
    }
    state
}

fn describe(path: &Path) -> String {
    let status = path.symlink_metadata().unwrap();
    let mut names = [0; 256];
    let length = llistxattr(path, &mut names[..]).unwrap();
    let content = status.is_file().then(|| {
        let flags = File::open(path).map(|file| ioctl_getflags(file).ok());
        (fs::read_to_string(path).ok(), flags.ok())
    });
    format!(
        "mode {:o}, owner {}:{}, modified {}.{}, changed {}.{}, attributes {}, {content:?}",
        status.mode(),
        status.uid(),
        status.gid(),
        status.mtime(),
        status.mtime_nsec(),
        status.ctime(),
        status.ctime_nsec(),
        names[..length].escape_ascii(),
    )
}

/// Tries acts one at a time, each on a fresh [`reset`] tree.
pub struct Trial<'a> {
    t: &'a Scene,
    flags: &'a str,
    prepare: &'a dyn Fn(&Scene),
}

/// A trial of `ancho run` with these flags.
pub fn under<'a>(t: &'a Scene, flags: &'a str) -> Trial<'a> {
    add_probe(t);
    Trial {
        t,
        flags,
        prepare: &|_| (),
    }
}

impl<'a> Trial<'a> {
    /// Adds to the tree before each act.
    pub fn given(self, prepare: &'a dyn Fn(&Scene)) -> Trial<'a> {
        Trial { prepare, ..self }
    }

    /// Asserts that each act works in the sandbox.
    #[track_caller]
    pub fn allows(self, acts: &[impl AsRef<str>]) -> Self {
        self.judge(acts, |act| {
            self.set_up();
            let output = self.inside(act);
            (output.stdout != "ok\n").then(|| format!("failed: {output}"))
        })
    }

    /// Asserts that each act works outside the sandbox, and in it fails and changes nothing.
    #[track_caller]
    pub fn refuses(self, acts: &[impl AsRef<str>]) -> Self {
        self.judge(acts, |act| {
            self.set_up();
            let outside = self.t.command(&format!("$ACT {act}")).output();
            if outside.stdout != "ok\n" {
                return Some(format!("does not work even outside: {outside}"));
            }
            self.refusal_fault(act)
        })
    }

    /// [`Trial::refuses`], for an act that some kernels or hosts refuse to everyone.
    #[track_caller]
    pub fn refuses_if_possible(self, act: &str) {
        self.set_up();
        let outside = self.t.on_host(&format!("$ACT {act}")).output();
        self.judge(&[act], |act| self.refusal_fault(act));
        if outside.stdout != "ok\n" && self.t.variant.host == Host::Native {
            skip!("`{act}` does not work on this host even outside a sandbox");
        }
    }

    fn refusal_fault(&self, act: &str) -> Option<String> {
        self.set_up();
        let scratch = self.t.w.parent().unwrap();
        let before = snapshot(scratch);
        let output = self.inside(act);
        if output.code() != Some(1) {
            return Some(format!("was not refused: {output}"));
        }
        let mut changed = snapshot(scratch);
        changed.retain(|path, state| before.get(path) != Some(state));
        (!changed.is_empty()).then(|| format!("failed, yet changed {changed:#?}"))
    }

    fn set_up(&self) {
        reset(self.t);
        (self.prepare)(self.t);
    }

    fn inside(&self, act: &str) -> Output {
        self.t
            .run(&format!("{} -- $ACT {act}", self.flags))
            .output()
    }

    #[track_caller]
    fn judge(&self, acts: &[impl AsRef<str>], fault: impl Fn(&str) -> Option<String>) -> Self {
        let acts = acts.iter().map(AsRef::as_ref);
        let faults = acts.filter_map(|act| Some(format!("`{act}` {}", fault(act)?)));
        let faults = faults.collect::<Vec<_>>().join("\n");
        assert!(faults.is_empty(), "under `{}`:\n{faults}", self.flags);
        Trial { ..*self }
    }
}

/// One probe in a sandbox, which tries acts as it is told to.
pub struct Session<'a> {
    t: &'a Scene,
    pub probe: Running,
}

impl<'a> Session<'a> {
    /// Returns once the sandbox is up.
    #[track_caller]
    pub fn start(t: &'a Scene, flags: &str) -> Session<'a> {
        add_probe(t);
        let probe = t.run(&format!("{flags} -- $ACT")).spawn();
        let mut session = Session { t, probe };
        assert!(session.can("read /dev/null"));
        session
    }

    /// `ok`, or the name of the error.
    #[track_caller]
    pub fn attempt(&mut self, act: &str) -> String {
        self.probe.send(self.t.expand(act) + "\n");
        self.probe.read_line()
    }

    #[track_caller]
    pub fn can(&mut self, act: &str) -> bool {
        self.attempt(act) == "ok"
    }
}

/// The live processes whose command line mentions the scene's `$W`.
pub fn processes_of(t: &Scene) -> Vec<Process> {
    let mark = t.expand("$W");
    let mut found = Process::all();
    found.retain(|process| process.command_line.contains(&mark));
    found
}

/// Defines `$T`, a folder of the user's in one of the host's shared folders.
pub fn folder_in(t: &Scene, shared: &str) -> tempfile::TempDir {
    let folder = tempfile::TempDir::with_prefix_in("ancho-test-", shared).unwrap();
    t.user.own(folder.path());
    t.define("T", folder.path().display());
    folder
}
