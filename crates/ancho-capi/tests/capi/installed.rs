//! The library that Cargo built for these tests, installed by the Makefile's own rules.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};

pub const CRATE: &str = env!("CARGO_MANIFEST_DIR");

pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn build_folder() -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .parent()
        .unwrap()
        .to_owned()
}

pub fn make(target: &str, prefix: &Path) {
    let variables = [
        format!("PREFIX={}", prefix.display()),
        format!("LIBRARY_BUILD={}", build_folder().display()),
    ];
    run(Command::new("make")
        .arg("-C")
        .arg(format!("{CRATE}/../.."))
        .arg(target)
        .args(variables));
}

/// A prefix that an earlier run has filled, for a machine without a compiler.
fn prebuilt() -> Option<PathBuf> {
    std::env::var_os("ANCHO_TEST_PREFIX").map(PathBuf::from)
}

/// A prefix that the ordinary user can read.
pub fn prefix() -> &'static Path {
    static PREFIX: OnceLock<PathBuf> = OnceLock::new();
    PREFIX.get_or_init(|| {
        let prefix = ancho_testkit::stage(format!("{CRATE}/Cargo.toml")).with_file_name("prefix");
        make("install-library", &prefix);
        run(Command::new("install").arg("-d").arg(prefix.join("bin")));
        prefix
    })
}

/// What `pkg-config` says to build with.
pub fn flags(options: &[&str]) -> Vec<String> {
    let mut command = Command::new("pkg-config");
    command
        .env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig"))
        .args(options)
        .args(["--cflags", "--libs", "ancho"]);
    run(&mut command)
        .split_whitespace()
        .map(str::to_owned)
        .collect()
}

/// `programs/<name>.c`, compiled once for each run of the tests.
pub fn program(name: &'static str) -> PathBuf {
    if let Some(prefix) = prebuilt() {
        return prefix.join("bin").join(name);
    }
    static BUILT: Mutex<BTreeMap<&str, PathBuf>> = Mutex::new(BTreeMap::new());
    let build = || {
        let (source, program) = (
            format!("{CRATE}/tests/capi/programs/{name}.c"),
            prefix().join("bin").join(name),
        );
        let options = ["-D_GNU_SOURCE", "-Wall", "-pthread", &source];
        run(Command::new("cc")
            .args(options)
            .args(flags(&[]))
            .arg("-o")
            .arg(&program));
        fs::set_permissions(
            &program,
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        program
    };
    BUILT
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .entry(name)
        .or_insert_with(build)
        .clone()
}
