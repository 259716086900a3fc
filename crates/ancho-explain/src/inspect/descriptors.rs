//! A process's descriptors, and what each lets it do.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ancho_plan::host::opened_for;
use ancho_policy::{Authority, Pattern, Rights};
use rustix::fs::{FileType, OFlags};

use super::record::{Record, RecordedGrant};

/// What can be done through a descriptor whatever it was opened for, if a grant allows it.
const METADATA: Rights = Rights::CHMOD
    .union(Rights::CHOWN)
    .union(Rights::CHTIMES)
    .union(Rights::CHFLAGS)
    .union(Rights::READ_EXTATTR)
    .union(Rights::WRITE_EXTATTR);

/// One open descriptor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Descriptor {
    /// Its number.
    pub number: i32,
    /// `file`, `dir`, `pipe`, `socket`, `device` or `other`.
    pub kind: &'static str,
    /// What it is open on, as the sandbox names that.
    pub target: PathBuf,
    /// What can be done to that object through it. Paths beneath a directory go by the grants.
    pub rights: Rights,
}

struct Table<'a> {
    process: PathBuf,
    record: &'a Record,
    authority: Authority,
    /// Prefixes of the kernel's names for files, and the sandbox's in their place.
    aliases: Vec<(PathBuf, PathBuf)>,
}

pub(super) fn of(pid: i32, record: &Record) -> Option<Vec<Descriptor>> {
    let table = Table::new(PathBuf::from(format!("/proc/{pid}")), record)?;
    let entries = fs::read_dir(table.process.join("fd")).ok()?.flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // A descriptor may be closed while it is looked at.
    Some(numbers.filter_map(|it| table.describe(it)).collect())
}

impl Table<'_> {
    fn new(process: PathBuf, record: &Record) -> Option<Table<'_>> {
        let mut authority = Authority::default();
        for grant in record.grants.iter().filter_map(RecordedGrant::grant) {
            authority.grant(&grant);
        }
        for text in record.denials.iter().chain(&record.masks) {
            if let Ok(pattern) = Pattern::parse(text, Path::new("/")) {
                authority.deny(&pattern);
            }
        }
        let maps = record.maps.iter();
        let mut aliases: Vec<_> = maps.map(|(to, from)| (from.into(), to.into())).collect();
        if let Some(scratch) = record.scratch.as_ref().filter(|_| record.engine != "lean") {
            let private = [("tmp", "/tmp"), ("shm", "/dev/shm")];
            aliases.extend(private.map(|(name, to)| (Path::new(scratch).join(name), to.into())));
        }
        aliases.push((process.join("root").read_link().ok()?, "/".into()));
        Some(Table {
            process,
            record,
            authority,
            aliases,
        })
    }

    fn describe(&self, number: i32) -> Option<Descriptor> {
        let link = self.process.join(format!("fd/{number}"));
        let (target, file) = (link.read_link().ok()?, link.metadata().ok()?);
        let info = fs::read_to_string(self.process.join(format!("fdinfo/{number}"))).ok()?;
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        let flags = OFlags::from_bits_retain(u32::from_str_radix(flags.trim(), 8).ok()?);
        let kind = FileType::from_raw_mode(file.mode());
        let (target, granted) = match self.inherited(file.dev(), file.ino()) {
            Some(rights) => {
                let more = self.of_outsider(&target);
                (target, rights | more)
            }
            None => {
                let target = self.inside(target);
                let rights = target
                    .is_absolute()
                    .then(|| self.authority.at(&target).rights());
                (target, rights.unwrap_or_default())
            }
        };
        Some(Descriptor {
            number,
            kind: word_for(kind),
            target,
            rights: usable(kind, flags, granted) | granted & METADATA | Rights::STAT,
        })
    }

    fn inherited(&self, device: u64, inode: u64) -> Option<Rights> {
        let all = self.record.inherited.iter();
        let same = all.filter(|it| (it.0, it.1) == (device, inode));
        same.map(|it| Rights::from_bits_truncate(it.2))
            .reduce(Rights::union)
    }

    /// The rights on a file that was opened outside, where `/tmp` is not the sandbox's.
    fn of_outsider(&self, path: &Path) -> Rights {
        let mut grants = self.record.grants.iter();
        if grants.any(|grant| !grant.is_default && path.starts_with(&grant.path)) {
            return self.authority.at(path).rights();
        }
        Rights::empty()
    }

    fn inside(&self, target: PathBuf) -> PathBuf {
        let renamed = self.aliases.iter().find_map(|(from, to)| {
            let rest = target.strip_prefix(from).ok()?;
            Some(to.iter().chain(rest).collect())
        });
        renamed.unwrap_or(target)
    }
}

/// What a descriptor was opened for, unless it is held to appending.
fn usable(kind: FileType, flags: OFlags, granted: Rights) -> Rights {
    let opened = opened_for(kind, flags);
    let only_appends = granted & Rights::OVERWRITE == Rights::APPEND;
    if kind.is_file() && flags.contains(OFlags::APPEND) && only_appends {
        return opened - Rights::WRITE;
    }
    opened
}

fn word_for(kind: FileType) -> &'static str {
    match kind {
        FileType::RegularFile => "file",
        FileType::Directory => "dir",
        FileType::Fifo => "pipe",
        FileType::Socket => "socket",
        FileType::CharacterDevice | FileType::BlockDevice => "device",
        _ => "other",
    }
}
