//! The code that looks at a file's bytes. It runs in the compartment alone.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use flate2::{Compression, GzBuilder};
use serde::{Deserialize, Serialize};

const BUFFER: usize = 128 << 10;
const GZIP: &[u8] = b"\x1f\x8b";
const BZIP2: &[u8] = b"BZh";
/// The header's code for the system that made the file.
const UNIX: u8 = 3;

/// All that the compartment knows of the command line.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Compress { level: u32, original: Original },
    Unpack { copy_plain: bool },
}

/// What a gzip header says of the original file. A time of zero is none.
#[derive(Default, Serialize, Deserialize)]
pub struct Original {
    pub name: Option<Vec<u8>>,
    pub modified: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub read: u64,
    pub written: u64,
    pub original: Original,
    /// Whether something other than padding followed the last member.
    pub trailing: bool,
}

struct Counted<Stream>(Stream, u64);

impl<Stream: Read> Read for Counted<Stream> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1 += *count as u64)
    }
}

impl<Stream: Write> Write for Counted<Stream> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| self.1 += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn run(request: Request, input: impl Read, output: impl Write) -> io::Result<Summary> {
    let mut input = BufReader::with_capacity(BUFFER, Counted(input, 0));
    let mut output = BufWriter::with_capacity(BUFFER, Counted(output, 0));
    let mut summary = Summary::default();
    match request {
        Request::Compress { level, original } => {
            let mut header = GzBuilder::new().operating_system(UNIX);
            if let Some(name) = original.name {
                header = header.filename(name);
            }
            let header = header.mtime(original.modified);
            let mut encoder = header.write(&mut output, Compression::new(level));
            io::copy(&mut input, &mut encoder)?;
            encoder.finish()?;
        }
        Request::Unpack { copy_plain } => summary = unpack(&mut input, &mut output, copy_plain)?,
    }
    output.flush()?;
    (summary.read, summary.written) = (input.get_ref().1, output.get_ref().1);
    Ok(summary)
}

/// Unpacks one member after another.
fn unpack(
    input: &mut impl BufRead,
    output: &mut impl Write,
    copy_plain: bool,
) -> io::Result<Summary> {
    let mut summary = Summary::default();
    let mut is_first = true;
    loop {
        let mut magic = Vec::new();
        input.take(BZIP2.len() as u64).read_to_end(&mut magic)?;
        let mut rest = magic.as_slice().chain(&mut *input);
        if magic.starts_with(GZIP) {
            let mut decoder = GzDecoder::new(rest);
            io::copy(&mut decoder, output)?;
            if let Some(header) = decoder.header().filter(|_| is_first) {
                summary.original.name = header.filename().map(<[u8]>::to_vec);
                summary.original.modified = header.mtime();
            }
        } else if magic == BZIP2 {
            io::copy(&mut BzDecoder::new(rest), output)?;
        } else if copy_plain {
            return io::copy(&mut rest, output).map(|_| summary);
        } else if is_first {
            return Err(io::Error::other("not in gzip or bzip2 format"));
        } else {
            let other = rest.bytes().find(|byte| !matches!(byte, Ok(0)));
            summary.trailing = other.transpose()?.is_some();
            return Ok(summary);
        }
        is_first = false;
    }
}
