//! Programs kept where the ordinary user can run them, whatever the checkout's modes are.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use crate::User;

/// The folder that holds every scratch folder and staged program.
///
/// It is not beneath `/tmp`, which a sandbox replaces with its own.
pub(crate) fn base() -> PathBuf {
    let uid = User::current().uid;
    let default = || format!("/var/tmp/ancho-test-{uid}").into();
    let base = PathBuf::from(env::var_os("ANCHO_TEST_DIR").unwrap_or_else(default));
    fs::create_dir_all(&base).unwrap();
    let owner = base.symlink_metadata().unwrap().uid();
    assert_eq!(owner, uid, "{} is another user's", base.display());
    open_to_all(&base);
    base
}

pub(crate) fn open_to_all(path: &Path) {
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

/// A world-readable copy of a program or library, made again only when the original changes.
pub fn stage(original: impl AsRef<Path>) -> PathBuf {
    let original = original.as_ref();
    let modified = |path: &Path| path.metadata()?.modified();
    let wanted = modified(original).unwrap_or_else(|error| panic!("{original:?}: {error}"));
    let (folder, _lock) = locked_folder(original);
    let copy = folder.join(original.file_name().unwrap());
    if modified(&copy).ok() != Some(wanted) {
        // Written by another process: a descriptor of ours would leak into the children that
        // other threads fork, and executing the copy would then fail with ETXTBSY.
        make_atomically(&copy, Command::new("cp").arg("-p").arg(original));
    }
    copy
}

/// Compiles a C program, once for each text, and gives its world-readable path.
///
/// Pass `include_str!("probes/name.c")`, so that the test binary needs no checkout.
pub fn compile(name: &str, source: &str) -> PathBuf {
    compile_with(name, source, &[])
}

/// [`compile`] with more arguments for the compiler, such as `-static` or `-lm`.
pub fn compile_with(name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let (folder, _lock) = locked_folder((name, source, flags));
    let program = folder.join(name);
    if !program.exists() {
        let source_file = folder.join(format!("{name}.c"));
        fs::write(&source_file, source).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-O1", "-Wall", "-D_GNU_SOURCE", "-pthread"]);
        make_atomically(&program, compiler.arg(source_file).args(flags).arg("-o"));
    }
    program
}

/// [`compile`] for a Go program, which is linked statically.
pub fn compile_go(name: &str, source: &str) -> PathBuf {
    let (folder, _lock) = locked_folder((name, source));
    let program = folder.join(name);
    if !program.exists() {
        fs::write(folder.join("main.go"), source).unwrap();
        let mut compiler = Command::new("sh");
        compiler.args(["-c", r#"CGO_ENABLED=0 go build -o "$0" main.go"#]);
        compiler.env("GOCACHE", base().join("go-cache"));
        make_atomically(&program, compiler.current_dir(folder));
    }
    program
}

/// The folder for `key`, which no other test may fill until the returned file is dropped.
fn locked_folder(key: impl Hash) -> (PathBuf, File) {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let folder = base().join(format!("bin-{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    open_to_all(&folder);
    let lock = File::open(&folder).unwrap();
    while let Err(error) = lock.lock() {
        assert_eq!(error.kind(), io::ErrorKind::Interrupted, "{error}");
    }
    (folder, lock)
}

/// Runs `maker` with an output path as its last argument, and moves the result to `path`.
fn make_atomically(path: &Path, maker: &mut Command) {
    let partial = path.with_file_name(".partial");
    let output = maker.arg(&partial).output();
    let output = output.unwrap_or_else(|error| panic!("{maker:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{maker:?} failed:\n{errors}");
    open_to_all(&partial);
    fs::rename(partial, path).unwrap();
}
