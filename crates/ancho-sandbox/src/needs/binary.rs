//! What an ELF file tells the loader.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use elf::abi;
use elf::dynamic::DynamicTable;
use elf::endian::AnyEndian;
use elf::file::FileHeader;
use elf::segment::SegmentTable;

/// The most that is read of any one table. Real ones are a few kilobytes.
const LARGEST_TABLE: u64 = 64 * 1024;
const LONGEST_STRING: u64 = 4096;

#[derive(Debug, Default)]
pub(super) struct Binary {
    pub(super) machine: u16,
    pub(super) is_shared: bool,
    pub(super) interpreter: Option<OsString>,
    pub(super) needed: Vec<OsString>,
    pub(super) rpath: Option<OsString>,
    pub(super) runpath: Option<OsString>,
}

/// Opens a file that the program named, which might be a FIFO or a terminal.
pub(super) fn open(path: &Path) -> std::io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
}

fn bytes(file: &File, offset: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length.min(LARGEST_TABLE) as usize];
    let read = file.read_at(&mut bytes, offset).ok()?;
    bytes.truncate(read);
    Some(bytes)
}

fn string(file: &File, offset: u64) -> Option<OsString> {
    let bytes = bytes(file, offset, LONGEST_STRING)?;
    Some(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes()).to_owned())
}

impl Binary {
    /// Reads the program headers alone, as the loader does. `None` if `file` is not ELF.
    pub(super) fn read(file: &File) -> Option<Binary> {
        let start = bytes(file, 0, 64)?;
        let (identity, tail) = start.split_at_checked(abi::EI_NIDENT)?;
        let header =
            FileHeader::parse_tail(elf::file::parse_ident::<AnyEndian>(identity).ok()?, tail)
                .ok()?;
        let table = bytes(
            file,
            header.e_phoff,
            u64::from(header.e_phnum) * u64::from(header.e_phentsize),
        )?;
        let segments = SegmentTable::new(header.endianness, header.class, &table);
        let segment = |kind| segments.iter().find(|segment| segment.p_type == kind);
        let mut binary = Binary {
            machine: header.e_machine,
            is_shared: header.e_type == abi::ET_DYN,
            interpreter: segment(abi::PT_INTERP).and_then(|segment| string(file, segment.p_offset)),
            ..Binary::default()
        };
        let Some(dynamic) = segment(abi::PT_DYNAMIC) else {
            return Some(binary);
        };
        let table = bytes(file, dynamic.p_offset, dynamic.p_filesz)?;
        let table = DynamicTable::new(header.endianness, header.class, &table);
        let entries = || table.iter().take_while(|entry| entry.d_tag != abi::DT_NULL);
        let address = entries()
            .find(|entry| entry.d_tag == abi::DT_STRTAB)?
            .d_ptr();
        let strings = segments
            .iter()
            .filter(|segment| segment.p_type == abi::PT_LOAD)
            .find_map(|segment| {
                let within = address
                    .checked_sub(segment.p_vaddr)
                    .filter(|within| *within < segment.p_filesz)?;
                segment.p_offset.checked_add(within)
            })?;
        for entry in entries() {
            let text = || string(file, strings.checked_add(entry.d_val())?);
            match entry.d_tag {
                abi::DT_NEEDED => binary.needed.extend(text()),
                abi::DT_RPATH => binary.rpath = text(),
                abi::DT_RUNPATH => binary.runpath = text(),
                _ => {}
            }
        }
        Some(binary)
    }
}
