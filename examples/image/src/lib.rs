//! A PNG decoder that confines itself, as Chromium's renderer does.
//!
//! The caller sees an ordinary function. The parser runs in a compartment that can read the image
//! and write to one piece of shared memory.
//!
//! ```no_run
//! let image = confined_png::decode(std::fs::File::open("photo.png")?)?;
//! println!("{} by {}", image.width(), image.height());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decoder;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ancho_cap::Rights;
use ancho_cap::compartment::{Function, Options};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

/// The most bytes that an image may take, in its file or as pixels.
const MOST_BYTES: u64 = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

/// The width and height, or a complaint.
type Answer = Result<(u32, u32), String>;

ancho_cap::compartment!(static DECODER: fn(()) -> Answer = decoder::serve);

/// Why there is no image.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The decoder refused the file, in these words.
    #[error("not a usable PNG image: {}", .0.escape_debug())]
    Refused(String),
    /// The decoder claimed a size that it cannot have written.
    #[error("the decoder reported an impossible size")]
    ImpossibleSize,
    /// The decoder crashed, hung or could not start.
    #[error(transparent)]
    Compartment(#[from] ancho_cap::compartment::Error),
    /// The shared memory could not be made or sealed.
    #[error("cannot use shared memory: {0}")]
    Memory(#[from] rustix::io::Errno),
}

/// Rows of 8-bit red, green, blue and alpha, in shared memory that nobody can change.
///
/// Its descriptor can be mapped, or sent on to a display server.
#[derive(Debug)]
pub struct Image {
    width: u32,
    height: u32,
    memory: File,
}

impl Image {
    /// The pixels in a row.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> u32 {
        self.height
    }

    /// A copy of the pixels.
    pub fn pixels(&self) -> io::Result<Vec<u8>> {
        let mut pixels = vec![0; self.width as usize * self.height as usize * 4];
        self.memory.read_exact_at(&mut pixels, 0)?;
        Ok(pixels)
    }
}

impl AsFd for Image {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.memory.as_fd()
    }
}

/// Decodes the PNG image that a file, pipe or socket holds from here to its end.
pub fn decode(input: impl AsFd) -> Result<Image, Error> {
    decode_with(&DECODER, input.as_fd(), Options::new())
}

fn decode_with(
    decoder: &'static Function<(), Answer>,
    input: BorrowedFd<'_>,
    options: Options<'_>,
) -> Result<Image, Error> {
    // Pages cost nothing until they are written.
    let memory = memfd_create("pixels", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::ftruncate(&memory, MOST_BYTES)?;
    fcntl_add_seals(&memory, SealFlags::GROW)?;

    let options = options
        .descriptor("input", input, Rights::READ)
        .descriptor("pixels", memory.as_fd(), Rights::WRITE)
        .timeout(PATIENCE);
    let (width, height) = decoder
        .start(&options)?
        .call(&())?
        .map_err(Error::Refused)?;

    // The decoder shared our offset, which therefore tells how much it wrote.
    let written = rustix::fs::tell(&memory)?;
    if size(width, height) != Some(written) {
        return Err(Error::ImpossibleSize);
    }
    rustix::fs::ftruncate(&memory, written)?;
    fcntl_add_seals(
        &memory,
        SealFlags::SHRINK | SealFlags::WRITE | SealFlags::SEAL,
    )?;
    rustix::fs::seek(&memory, rustix::fs::SeekFrom::Start(0))?;
    Ok(Image {
        width,
        height,
        memory: memory.into(),
    })
}

/// The bytes of an image's pixels, if it has some and not too many.
fn size(width: u32, height: u32) -> Option<u64> {
    let bytes = (u64::from(width) * u64::from(height)).checked_mul(4)?;
    (1..=MOST_BYTES).contains(&bytes).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use ancho_cap::compartment::Context;
    use ancho_testkit::Scene;

    use super::*;

    ancho_cap::compartment!(static OVERSTEPPING: fn(()) -> Answer = overstep);
    ancho_cap::compartment!(static BOASTING: fn(()) -> Answer = |(), _| Ok((100, 100)));
    ancho_cap::compartment!(static EXITING: fn(()) -> Answer = |(), _| std::process::exit(3));

    /// Takes a path and an address from the input, and tells in one pixel what it could do.
    fn overstep((): (), context: &mut Context) -> Answer {
        let mut input = File::from(context.take("input").unwrap());
        let mut text = String::new();
        input.read_to_string(&mut text).unwrap();
        let (path, address) = text.split_once('\n').unwrap();
        let done = [
            std::fs::read(path).is_ok(),
            std::fs::remove_file(path).is_ok(),
            TcpStream::connect(address).is_ok(),
            input.set_len(0).is_ok(),
        ];
        let mut pixels = File::from(context.take("pixels").unwrap());
        pixels.write_all(&done.map(u8::from)).unwrap();
        Ok((1, 1))
    }

    #[test]
    fn a_faulty_decoder_reaches_no_file_and_no_address() {
        for unconfined in [true, false] {
            let t = Scene::new();
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            listener.set_nonblocking(true).unwrap();
            let (other, address) = (t.put("other", "x"), listener.local_addr().unwrap());
            let path = t.put("input", format!("{}\n{address}", other.display()));
            let input = File::options().read(true).write(true).open(path).unwrap();
            let options = Options::new().in_process(unconfined);
            let image = decode_with(&OVERSTEPPING, input.as_fd(), options).unwrap();
            assert_eq!(image.pixels().unwrap(), [u8::from(unconfined); 4]);
            let effects = [
                !t.exists("other"),
                listener.accept().is_ok(),
                t.read("input").is_empty(),
            ];
            assert_eq!(effects, [unconfined; 3]);
        }
    }

    #[test]
    fn a_decoder_that_lies_or_dies_is_an_error() {
        let input = File::open("/dev/null").unwrap();
        let failure = |decoder| decode_with(decoder, input.as_fd(), Options::new()).unwrap_err();
        assert!(matches!(failure(&BOASTING), Error::ImpossibleSize));
        assert!(matches!(failure(&EXITING), Error::Compartment(_)));
    }
}
