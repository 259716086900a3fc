//! Finding executable memory that nothing uses: the rest of the last page of a file's code.
//!
//! The process chooses every byte that is read here. At worst it has its own code overwritten.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;

use elf::abi::{PF_X, PT_LOAD};
use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader};
use elf::segment::SegmentTable;

const PAGE: u64 = 4096;

/// The address of `size` unused bytes that last as long as the code at `site`. They are in its own
/// file, or if that ends too close to the end of a page, in the dynamic loader.
pub(crate) fn find(thread: i32, memory: &File, site: u64, size: u64) -> Option<u64> {
    let own = after_code(memory, start_of_file(thread, site)?, size);
    own.or_else(|| after_code(memory, start_of_loader(thread)?, size))
}

/// The address of `size` unused bytes, after the code of the ELF file that is mapped at `start`.
fn after_code(memory: &File, start: u64, size: u64) -> Option<u64> {
    let mut page = [0; PAGE as usize];
    memory.read_exact_at(&mut page, start).ok()?;
    let (identity, rest) = page.split_at(elf::abi::EI_NIDENT);
    let identity = elf::file::parse_ident::<LittleEndian>(identity).ok()?;
    let header = FileHeader::parse_tail(identity, rest).ok()?;
    let table = page.get(usize::try_from(header.e_phoff).ok()?..)?;
    let table = SegmentTable::new(LittleEndian, Class::ELF64, table);
    let segments = table.iter().take(header.e_phnum.into());
    let loaded = Vec::from_iter(segments.filter(|it| it.p_type == PT_LOAD));

    let shift = start.checked_sub(loaded.first()?.p_vaddr)?;
    let code = loaded.iter().find(|it| it.p_flags & PF_X != 0)?;
    let end = shift.checked_add(code.p_vaddr)?.checked_add(code.p_memsz)?;
    let place = end.checked_next_multiple_of(PAGE)?.checked_sub(size)?;
    (place >= end).then_some(place)
}

/// Where the process has the first page of the file that it has mapped at `site`.
fn start_of_file(thread: i32, site: u64) -> Option<u64> {
    // The list can take hundreds of megabytes, and its paths need not be text.
    let maps = BufReader::new(File::open(format!("/proc/{thread}/maps")).ok()?);
    let mut start = None;
    for line in maps.split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        let address = u64::from_str_radix(line.split_once('-')?.0, 16).ok()?;
        if address > site {
            break;
        }
        if line.split(' ').nth(2)? == "00000000" {
            start = Some(address);
        }
    }
    start
}

/// `AT_BASE`, which is zero in a static program.
fn start_of_loader(thread: i32) -> Option<u64> {
    let vector = std::fs::read(format!("/proc/{thread}/auxv")).ok()?;
    let mut entries = vector.as_chunks::<8>().0.as_chunks::<2>().0.iter();
    let [_, start] = entries.find(|[kind, _]| u64::from_ne_bytes(*kind) == libc::AT_BASE)?;
    Some(u64::from_ne_bytes(*start))
}
