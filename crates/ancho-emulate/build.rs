//! Compiles `src/library` once more, with no runtime, into the flat image that a process maps.

use std::env::var;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/library");
    println!("cargo::rustc-check-cfg=cfg(standalone)");
    let image = format!("{}/library.bin", var("OUT_DIR")?);
    if var("CARGO_CFG_TARGET_ARCH")? != "x86_64" {
        return Ok(std::fs::write(image, [])?);
    }
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args([
        "src/library/mod.rs",
        "--crate-name=library",
        "--edition=2024",
    ]);
    rustc.args(["--cfg=standalone", "--cap-lints=allow", "-o", &image]);
    rustc.args(["--target", &var("TARGET")?]);
    let options = [
        "opt-level=2",
        "lto=fat",
        "codegen-units=1",
        "panic=abort",
        "relocation-model=static",
        "link-arg=-nostdlib",
        "link-arg=-static",
        "link-arg=-Wl,-T,src/library/image.ld,--oformat=binary,--build-id=none",
    ];
    rustc.args(options.map(|option| format!("-C{option}")));
    if var("CARGO_CFG_TARGET_ENV")? == "musl" {
        rustc.arg("-Clink-self-contained=no");
    }
    if let Ok(linker) = var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if !rustc.status()?.success() {
        return Err("cannot build the emulation library".into());
    }
    Ok(())
}
