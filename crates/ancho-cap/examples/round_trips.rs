//! For the benchmark: starts, calls and destroys a compartment as many times as its argument says,
//! and prints the seconds that each took. With no argument it exits at once.

use std::time::Instant;

use ancho_cap::compartment::{Context, Options};

ancho_cap::compartment!(static ECHO: fn(u32) -> u32 = |number, _: &mut Context| number);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Some(count) = std::env::args().nth(1) else {
        return Ok(());
    };
    let (count, start) = (count.parse()?, Instant::now());
    for number in 0..count {
        assert_eq!(ECHO.start(&Options::new())?.call(&number)?, number);
    }
    eprintln!("{}", start.elapsed().as_secs_f64() / f64::from(count));
    Ok(())
}
