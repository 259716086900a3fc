//! One test's scratch folders, and the commands that run in them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs};

use tempfile::TempDir;

use crate::stage::{base, open_to_all};
use crate::{Cmd, SYSTEM_PATH, User, Variant, stage};

/// Scratch folders that belong to the test's user and are removed when it is dropped.
///
/// In every path, command line and script, these names are replaced by their text before any
/// shell sees them: `$W` (the working directory, for the test to grant), `$O` (a folder not to
/// grant), `$H` (`HOME`), `$ANCHO` (the binary), and those added by [`Scene::define`].
/// A script can also use `$RUN`, the several words that [`Scene::run`] starts with.
pub struct Scene {
    /// `$W`.
    pub w: PathBuf,
    /// `$O`.
    pub o: PathBuf,
    /// `$H`.
    pub home: PathBuf,
    /// Who owns the folders and runs the commands.
    pub user: User,
    /// How [`Scene::run`] runs ancho.
    pub variant: Variant,
    names: Mutex<BTreeMap<String, String>>,
    ports: Mutex<Vec<UnixDatagram>>,
    root: TempDir,
}

impl Scene {
    /// A scene for the ordinary user, for tests that do not run the `ancho` binary.
    pub fn new() -> Scene {
        Scene::with(Variant::AUTO, None)
    }

    /// A scene in which `binary` is ancho. The macros call this.
    pub fn with(variant: Variant, binary: Option<&str>) -> Scene {
        let root = TempDir::with_prefix_in("s", base()).unwrap();
        open_to_all(root.path());
        let scene = Scene {
            w: root.path().join("w"),
            o: root.path().join("o"),
            home: root.path().join("home"),
            user: if variant.root {
                User::ROOT
            } else {
                User::ordinary()
            },
            variant,
            names: Mutex::default(),
            ports: Mutex::default(),
            root,
        };
        scene.user.own(scene.root.path());
        for (name, folder) in [("W", &scene.w), ("O", &scene.o), ("H", &scene.home)] {
            scene.make_folders(folder);
            scene.define(name, folder.display());
        }
        let chosen = env::var("ANCHO_TEST_BINARY").ok();
        if let Some(binary) = chosen.as_deref().or(binary) {
            scene.define("ANCHO", stage(binary).display());
            let host = variant.host.prefix().join(OsStr::new(" "));
            let run = format!("{} $ANCHO run {}", host.display(), scene.engine_flags());
            scene.define("RUN", scene.expand(&run));
        }
        scene
    }

    /// Makes `$name` stand for `value` from now on.
    pub fn define(&self, name: &str, value: impl ToString) {
        let mut names = self.names.lock().unwrap();
        names.insert(name.to_owned(), value.to_string());
    }

    /// Makes `$name` stand for a port that nothing uses, and that no other test will get.
    pub fn free_port(&self, name: &str) -> u16 {
        let (port, reservation) = crate::port::reserve();
        self.ports.lock().unwrap().push(reservation);
        self.define(name, port);
        port
    }

    /// `text` with the scene's names replaced. Other `$words` are left for the shell.
    pub fn expand(&self, text: &str) -> String {
        let names = self.names.lock().unwrap();
        let mut pieces = text.split('$');
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let (name, rest) = piece.split_at(end.unwrap_or(piece.len()));
            match names.get(name) {
                Some(value) => expanded.extend([value, rest]),
                None => expanded.extend(["$", piece]),
            }
        }
        expanded
    }

    /// The path that `$O/name` or, starting from `$W`, `name` stands for.
    pub fn path(&self, path: &str) -> PathBuf {
        self.w.join(self.expand(path))
    }

    /// Makes a folder and its parents for the user.
    pub fn mkdir(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        self.make_folders(&path);
        path
    }

    /// Writes a file, and makes its parents, for the user. The content is not expanded.
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.make_folders(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.user.own(&path);
        path
    }

    /// Writes an executable file for the user. The content is not expanded.
    pub fn put_program(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.make_folders(path.parent().unwrap());
        // Another process must open it. A child that another test forks would inherit a descriptor
        // of ours, and until that child executes, executing the file would fail with ETXTBSY.
        let fill = self.sh(r#"cat >"$0" && chmod 755 "$0""#).arg(&path);
        fill.input(content).succeeds();
        path
    }

    /// A file's text.
    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        match fs::read_to_string(self.path(path)) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {path}: {error}"),
        }
    }

    /// Whether anything, even a dangling link, has this name.
    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// The sorted names in a folder.
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(path)).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().display().to_string());
        let mut names: Vec<String> = names.collect();
        names.sort();
        names
    }

    /// A program to run outside any sandbox.
    pub fn program(&self, program: impl Into<OsString>) -> Cmd {
        self.start(vec![program.into()])
    }

    /// A command to run outside any sandbox, split into words as a shell would, without globs.
    pub fn command(&self, line: &str) -> Cmd {
        self.start(self.words(line))
    }

    /// A `sh` script to run outside any sandbox.
    pub fn sh(&self, script: &str) -> Cmd {
        self.command("sh -c").arg(self.expand(script))
    }

    /// A command to run outside any sandbox, but on the variant's host.
    pub fn on_host(&self, line: &str) -> Cmd {
        self.start([self.variant.host.prefix(), self.words(line)].concat())
    }

    /// `ancho` with these arguments, on the variant's host.
    pub fn ancho(&self, arguments: &str) -> Cmd {
        self.on_host(&format!("$ANCHO {arguments}"))
    }

    /// The variant's flags, such as `--engine view`, for a script that calls `$ANCHO run` itself.
    pub fn engine_flags(&self) -> String {
        let mut flags = self.variant.flags.join(" ");
        if std::env::var_os("ANCHO_TEST_NO_FAST_PATH").is_some() {
            flags += " --no-fast-path";
        }
        match self.variant.engine {
            "auto" => flags,
            engine => format!("--engine {engine} {flags}"),
        }
    }

    /// `ancho run` under the variant's engine: `t.run("-w $W -- make all")`.
    pub fn run(&self, arguments: &str) -> Cmd {
        self.ancho(&format!("run {} {arguments}", self.engine_flags()))
    }

    /// A `sh` script under `ancho run`: `t.run_sh("-w $W", "echo a >f")`.
    pub fn run_sh(&self, flags: &str, script: &str) -> Cmd {
        let shell = self.run(&format!("{flags} -- sh -c"));
        shell.arg(self.expand(script))
    }

    fn words(&self, line: &str) -> Vec<OsString> {
        let words = shlex::split(line).unwrap_or_else(|| panic!("unbalanced quotes in {line}"));
        words.iter().map(|word| self.expand(word).into()).collect()
    }

    fn start(&self, words: Vec<OsString>) -> Cmd {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&self.w).env_clear();
        command.env("PATH", SYSTEM_PATH).env("LANG", "C.UTF-8");
        command.env("HOME", &self.home);
        Cmd::new(command, self.user)
    }

    fn make_folders(&self, path: &Path) {
        if !path.exists() {
            self.make_folders(path.parent().unwrap());
            fs::create_dir(path).unwrap();
            self.user.own(path);
        }
    }
}

impl Default for Scene {
    fn default() -> Scene {
        Scene::new()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if fs::remove_dir_all(self.root.path()).is_err() {
            // The test left a folder that its owner cannot enter. `TempDir` tries again.
            let mut unlock = Command::new("chmod");
            unlock.args(["-R", "u+rwX"]).arg(self.root.path());
            let _ = unlock.stderr(Stdio::null()).status();
        }
    }
}
