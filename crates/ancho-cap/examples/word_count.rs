//! Counts the words of each file named, in a compartment that can only read that file.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;

use ancho_cap::Rights;
use ancho_cap::compartment::{Context, Options};

fn count((): (), context: &mut Context) -> Option<usize> {
    let lines = BufReader::new(File::from(context.take("input")?)).split(b'\n');
    let words = |line: Vec<u8>| {
        line.split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty())
            .count()
    };
    lines.map(|line| line.ok().map(words)).sum()
}
ancho_cap::compartment!(static COUNT: fn(()) -> Option<usize> = count);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in std::env::args_os().skip(1) {
        let file = File::open(&path)?;
        let options = Options::new().descriptor("input", file.as_fd(), Rights::READ);
        let words = COUNT
            .start(&options)?
            .call(&())?
            .ok_or("cannot read the file")?;
        println!("{words} {}", path.display());
    }
    Ok(())
}
