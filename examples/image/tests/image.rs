//! The decoder as a library, and as a command of an ordinary user.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;

use ancho_testkit::{Host, Scene, Variant, stage};
use png::{BitDepth, ColorType};

fn encode(width: u32, height: u32, color: ColorType, depth: BitDepth, data: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(color);
    encoder.set_depth(depth);
    if color == ColorType::Indexed {
        encoder.set_palette(&[1, 2, 3, 4, 5, 6][..]);
        encoder.set_trns(&[7, 8][..]);
    }
    encoder
        .write_header()
        .unwrap()
        .write_image_data(data)
        .unwrap();
    bytes
}

fn decode(bytes: &[u8]) -> Result<confined_png::Image, confined_png::Error> {
    confined_png::decode(File::open(Scene::new().put("image.png", bytes)).unwrap())
}

#[test]
fn every_color_type_becomes_rgba() {
    for (color, depth, data, pixel) in [
        (ColorType::Grayscale, BitDepth::One, &[0x80][..], [255; 4]),
        (
            ColorType::GrayscaleAlpha,
            BitDepth::Eight,
            &[9, 8],
            [9, 9, 9, 8],
        ),
        (ColorType::Indexed, BitDepth::Eight, &[1], [4, 5, 6, 8]),
        (
            ColorType::Rgb,
            BitDepth::Sixteen,
            &[1, 1, 2, 2, 3, 3],
            [1, 2, 3, 255],
        ),
    ] {
        let image = decode(&encode(1, 1, color, depth, data)).unwrap();
        assert_eq!(image.pixels().unwrap(), pixel);
    }
}

#[test]
fn pixels_arrive_in_sealed_memory() {
    let data: Vec<u8> = (0..300 * 200 * 4)
        .map(|index| (index % 251) as u8)
        .collect();
    let image = decode(&encode(300, 200, ColorType::Rgba, BitDepth::Eight, &data)).unwrap();
    assert_eq!((image.width(), image.height()), (300, 200));
    let mut memory = File::from(image.as_fd().try_clone_to_owned().unwrap());
    assert_eq!(memory.metadata().unwrap().len(), data.len() as u64);
    assert!(memory.write_all(b"x").is_err() && memory.set_len(0).is_err());
    assert!(image.pixels().unwrap() == data);
}

#[test]
fn bad_files_are_refused() {
    let good = encode(1, 1, ColorType::Grayscale, BitDepth::Eight, &[0]);
    for bad in [&b""[..], b"not an image", &good[..45]] {
        assert!(matches!(decode(bad), Err(confined_png::Error::Refused(_))));
    }
    let mut huge = Vec::new();
    let mut writer = png::Encoder::new(&mut huge, 100_000, 100_000)
        .write_header()
        .unwrap();
    writer.write_chunk(png::chunk::IDAT, &[0; 8]).unwrap();
    drop(writer);
    assert!(decode(&huge).unwrap_err().to_string().contains("too large"));
}

#[test]
fn the_command_writes_pam() {
    for host in [Host::Native, Host::Container] {
        let t = Scene::with(Variant::AUTO.on(host), None);
        t.define("PNG", stage(env!("CARGO_BIN_EXE_confined-png")).display());
        t.put(
            "a.png",
            encode(2, 1, ColorType::Rgba, BitDepth::Eight, b"rgbaRGBA"),
        );
        let header = "P7\nWIDTH 2\nHEIGHT 1\nDEPTH 4\nMAXVAL 255\nTUPLTYPE RGB_ALPHA\nENDHDR\n";
        assert_eq!(
            t.on_host("$PNG a.png").succeeds(),
            format!("{header}rgbaRGBA")
        );
        t.on_host("$PNG /dev/null")
            .exits(1)
            .complains("not a usable PNG");
    }
}
