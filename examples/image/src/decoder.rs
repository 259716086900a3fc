//! The code that looks at the image's bytes. It runs in the compartment alone.

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Cursor, Read, Write};

use ancho_cap::compartment::Context;
use png::Transformations;

use crate::{Answer, MOST_BYTES, size};

pub fn serve((): (), context: &mut Context) -> Answer {
    let mut take = |name| {
        context
            .take(name)
            .map(File::from)
            .ok_or("a descriptor is missing")
    };
    decode(take("input")?, take("pixels")?).map_err(|error| error.to_string())
}

fn decode(input: File, pixels: File) -> Result<(u32, u32), Box<dyn Error>> {
    let mut bytes = Vec::new();
    input.take(MOST_BYTES).read_to_end(&mut bytes)?;
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(Transformations::normalize_to_color8());
    let mut reader = decoder.read_info()?;
    let (width, height) = reader.info().size();
    let length = size(width, height).and(reader.output_buffer_size());
    let mut frame = vec![0; length.ok_or(format!("{width} by {height} pixels is too large"))?];
    let samples = reader.next_frame(&mut frame)?.color_type.samples();

    let mut pixels = BufWriter::new(pixels);
    for pixel in frame.chunks_exact(samples) {
        pixels.write_all(&match *pixel {
            [gray] => [gray, gray, gray, u8::MAX],
            [gray, alpha] => [gray, gray, gray, alpha],
            [red, green, blue] => [red, green, blue, u8::MAX],
            _ => pixel.try_into()?,
        })?;
    }
    pixels.flush()?;
    Ok((width, height))
}
