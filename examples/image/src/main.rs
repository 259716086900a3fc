//! Converts a PNG image to Netpbm's PAM. Nothing here knows that the decoder is confined.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

fn convert(path: &Path) -> Result<(), Box<dyn Error>> {
    let image = confined_png::decode(File::open(path)?)?;
    let mut output = io::stdout().lock();
    writeln!(
        output,
        "P7\nWIDTH {}\nHEIGHT {}",
        image.width(),
        image.height()
    )?;
    writeln!(output, "DEPTH 4\nMAXVAL 255\nTUPLTYPE RGB_ALPHA\nENDHDR")?;
    output.write_all(&image.pixels()?)?;
    Ok(output.flush()?)
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [path] = arguments.as_slice() else {
        eprintln!("error: expected one file\n  help: confined-png IMAGE.png >IMAGE.pam");
        return ExitCode::from(2);
    };
    if let Err(error) = convert(path) {
        eprintln!("error: {}: {error}", path.display());
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
