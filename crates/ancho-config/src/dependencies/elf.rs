//! What an ELF file tells the loader.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;

use elf::abi;
use elf::dynamic::DynamicTable;
use elf::endian::AnyEndian;
use elf::file::FileHeader;
use elf::segment::{ProgramHeader, SegmentTable};

use super::bounds::{Effort, Excess, LARGEST_TABLE};

#[derive(Debug, Default)]
pub(super) struct Binary {
    pub(super) machine: u16,
    pub(super) is_shared: bool,
    pub(super) interpreter: Option<OsString>,
    pub(super) needed: Vec<OsString>,
    pub(super) rpath: Option<OsString>,
    pub(super) runpath: Option<OsString>,
}

struct Reader<'a> {
    file: &'a File,
    effort: &'a mut Effort,
}

impl Reader<'_> {
    /// As many of `length` bytes as the file has.
    fn bytes(&mut self, offset: u64, length: u64) -> Result<Vec<u8>, Excess> {
        self.effort.spend(length as usize)?;
        let mut bytes = vec![0; length as usize];
        let read = self.file.read_at(&mut bytes, offset).unwrap_or(0);
        bytes.truncate(read);
        Ok(bytes)
    }

    /// `None` if the file ends before the string does.
    fn string(&mut self, offset: u64) -> Result<Option<OsString>, Excess> {
        let mut length = 256;
        loop {
            let mut bytes = self.bytes(offset, length)?;
            match bytes.iter().position(|byte| *byte == 0) {
                Some(end) => bytes.truncate(end),
                None if (bytes.len() as u64) < length => return Ok(None),
                None => {
                    length *= 4;
                    continue;
                }
            }
            return Ok(Some(OsString::from_vec(bytes)));
        }
    }
}

fn parse_header(start: &[u8]) -> Option<FileHeader<AnyEndian>> {
    let (identity, tail) = start.split_at_checked(abi::EI_NIDENT)?;
    FileHeader::parse_tail(elf::file::parse_ident(identity).ok()?, tail).ok()
}

/// Where in the file `address` is loaded from.
fn offset_of(address: u64, segments: &[ProgramHeader]) -> Option<u64> {
    let mut loaded = segments.iter().filter(|it| it.p_type == abi::PT_LOAD);
    loaded.find_map(|segment| {
        let within = address.checked_sub(segment.p_vaddr)?;
        segment
            .p_offset
            .checked_add(within)
            .filter(|_| within < segment.p_filesz)
    })
}

impl Binary {
    /// Reads the program headers alone, as the loader does. `None` if `file` is not ELF.
    pub(super) fn read(file: &File, effort: &mut Effort) -> Result<Option<Binary>, Excess> {
        let mut reader = Reader { file, effort };
        let Some(header) = parse_header(&reader.bytes(0, 64)?) else {
            return Ok(None);
        };
        let length = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
        // The kernel loads no program with so many segments.
        if length > LARGEST_TABLE {
            return Ok(None);
        }
        let table = reader.bytes(header.e_phoff, length)?;
        let segments: Vec<_> = SegmentTable::new(header.endianness, header.class, &table)
            .iter()
            .collect();
        let segment = |kind| segments.iter().find(|segment| segment.p_type == kind);
        let interpreter = segment(abi::PT_INTERP).map(|it| reader.string(it.p_offset));
        let mut binary = Binary {
            machine: header.e_machine,
            is_shared: header.e_type == abi::ET_DYN,
            interpreter: interpreter.transpose()?.flatten(),
            ..Binary::default()
        };
        let Some(dynamic) = segment(abi::PT_DYNAMIC) else {
            return Ok(Some(binary));
        };
        let bytes = reader.bytes(dynamic.p_offset, dynamic.p_filesz.min(LARGEST_TABLE))?;
        let table = DynamicTable::new(header.endianness, header.class, &bytes);
        let entries = || table.iter().take_while(|entry| entry.d_tag != abi::DT_NULL);
        if dynamic.p_filesz > LARGEST_TABLE && entries().count() == table.len() {
            return Err(Excess::Table);
        }
        let strings = entries().find(|entry| entry.d_tag == abi::DT_STRTAB);
        let Some(strings) = strings.and_then(|it| offset_of(it.d_ptr(), &segments)) else {
            return Ok(None);
        };
        for entry in entries() {
            let tag = entry.d_tag;
            let mut text = || reader.string(strings.saturating_add(entry.d_val()));
            match tag {
                abi::DT_NEEDED => binary.needed.extend(text()?),
                abi::DT_RPATH => binary.rpath = text()?,
                abi::DT_RUNPATH => binary.runpath = text()?,
                _ => {}
            }
        }
        Ok(Some(binary))
    }
}
