//! The files of `/proc` that list sockets and mounts. The kernel's text is about the whole host, so
//! the caller gets a memory file, in the same format, that lists only the sandbox's own.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ancho_plan::{MountKind, Node};
use ancho_sys::Errno;
use rustix::fs::{AtFlags, MemfdFlags, Mode, OFlags, SealFlags, StatxFlags};

use super::procfs::task_of;
use super::{Files, reopen};
use crate::Result;

/// How the kernel writes the characters that would break up a line of `mountinfo`.
const ESCAPES: [(&str, &str); 4] = [
    ("\\", "\\134"),
    (" ", "\\040"),
    ("\t", "\\011"),
    ("\n", "\\012"),
];

/// A line of `mountinfo`.
struct HostMount<'a> {
    id: &'a str,
    device: &'a str,
    root: &'a str,
    point: PathBuf,
    options: &'a str,
    kind: &'a str,
    source: &'a str,
    super_options: &'a str,
}

impl HostMount<'_> {
    fn parse(line: &str) -> Option<HostMount<'_>> {
        let (left, right) = line.split_once(" - ")?;
        let (mut left, mut right) = (left.split(' '), right.split(' '));
        let (id, _parent, device) = (left.next()?, left.next()?, left.next()?);
        let (root, mut point) = (left.next()?, left.next()?.to_owned());
        for (plain, escaped) in ESCAPES.iter().rev() {
            point = point.replace(escaped, plain);
        }
        Some(HostMount {
            id,
            device,
            root,
            point: point.into(),
            options: left.next()?,
            kind: right.next()?,
            source: right.next()?,
            super_options: right.next()?,
        })
    }
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn read_text(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(errno)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Reads the first `headings` lines of `file`, and those of the others whose words are `wanted`.
fn read_rows(file: OwnedFd, headings: usize, wanted: impl Fn(&[&str]) -> bool) -> Result<String> {
    let mut kept = String::new();
    for (index, line) in read_text(file.into())?.split_inclusive('\n').enumerate() {
        if index < headings || wanted(&Vec::from_iter(line.split_whitespace())) {
            kept.push_str(line);
        }
    }
    Ok(kept)
}

/// A descriptor from which `text` can be read, and with which nothing else can be done.
fn memory_file(text: &str) -> Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(rustix::fs::memfd_create(c"proc", flags)?);
    file.write_all(text.as_bytes()).map_err(errno)?;
    rustix::fs::fchmod(&file, Mode::from_raw_mode(0o444))?;
    rustix::fs::fcntl_add_seals(
        &file,
        SealFlags::GROW | SealFlags::SHRINK | SealFlags::WRITE,
    )?;
    reopen(&file, OFlags::RDONLY)
}

impl Files<'_> {
    /// Gives back `file`, a regular file that was opened at `path`, unless it would show the host's
    /// sockets or mounts. Then gives the file that the caller is to have in its place.
    pub(crate) fn without_host_facts(&self, path: &Path, file: OwnedFd) -> Result<OwnedFd> {
        let Some(rest) = self.mounts.within(MountKind::Proc, path) else {
            return Ok(file);
        };
        let names: Vec<&str> = rest.iter().filter_map(|name| name.to_str()).collect();
        let of_task = match &names[..] {
            ["swaps"] => return memory_file(&read_rows(file, 1, |_| false)?),
            _ if task_of(rest).is_none() => return Ok(file),
            [_, "task", _, names @ ..] | [_, names @ ..] => names,
            [] => return Ok(file),
        };
        let text = match of_task {
            ["net", .., name] => self.network_table(name, file)?,
            // A view has a mount namespace of its own.
            [name @ ("mountinfo" | "mounts" | "mountstats")] if !self.system.is_in_view => {
                self.mount_list(name)?
            }
            _ => return Ok(file),
        };
        memory_file(&text)
    }

    /// The sandbox's part of `/proc/net/NAME`: its own sockets, and the loopback interface.
    fn network_table(&self, name: &str, file: OwnedFd) -> Result<String> {
        let own_sockets = |file, inode_column: usize| {
            let own = self.socket_inodes();
            read_rows(file, 1, |words| {
                let inode = words.get(inode_column);
                inode.is_some_and(|inode| own.contains(*inode))
            })
        };
        match name {
            "tcp" | "tcp6" | "udp" | "udp6" => own_sockets(file, 9),
            "unix" => own_sockets(file, 6),
            "dev" => read_rows(file, 2, |words| words.first() == Some(&"lo:")),
            // Java takes a host without a row here to have no IPv6.
            "if_inet6" => read_rows(file, 0, |words| words.last() == Some(&"lo")),
            "arp" | "icmp" | "icmp6" | "netlink" | "packet" | "raw" | "raw6" | "route"
            | "udplite" | "udplite6" => read_rows(file, 1, |_| false),
            _ => Ok(String::new()),
        }
    }

    /// The inode numbers of the sockets that the sandbox's processes hold.
    fn socket_inodes(&self) -> HashSet<String> {
        let mut inodes = HashSet::new();
        for process in self.caller.interceptor.family.members() {
            let links = std::fs::read_dir(format!("/proc/{process}/fd"));
            for link in links.into_iter().flatten().flatten() {
                let text = std::fs::read_link(link.path()).unwrap_or_default();
                if let Some(inode) = text.to_string_lossy().strip_prefix("socket:[") {
                    inodes.insert(inode.trim_end_matches(']').to_owned());
                }
            }
        }
        inodes
    }

    /// The text of `mountinfo`, `mounts` or `mountstats`.
    fn mount_list(&self, name: &str) -> Result<String> {
        let host = read_text(File::open("/proc/thread-self/mountinfo").map_err(errno)?)?;
        let host: Vec<HostMount<'_>> = host.lines().filter_map(HostMount::parse).collect();
        let shown = self.shown_mounts(&host);
        let ids: BTreeMap<&Path, usize> = shown.keys().map(PathBuf::as_path).zip(2..).collect();
        let mut text = String::new();
        for (path, mount) in &shown {
            let id = ids[path.as_path()];
            let parent = path.ancestors().skip(1).find_map(|above| ids.get(above));
            let parent = parent.unwrap_or(&1);
            let mut point = path.to_string_lossy().into_owned();
            for (plain, escaped) in ESCAPES {
                point = point.replace(plain, escaped);
            }
            // These two fields can hold host paths. Runtimes need them to find their cgroup.
            let (root, super_options) = if mount.kind.starts_with("cgroup") {
                (mount.root, mount.super_options)
            } else {
                ("/", mount.super_options.get(..2).unwrap_or("rw"))
            };
            let HostMount {
                device,
                options,
                kind,
                source,
                ..
            } = mount;
            let _ = match name {
                "mounts" => writeln!(text, "{source} {point} {kind} {options} 0 0"),
                "mountinfo" => writeln!(
                    text,
                    "{id} {parent} {device} {root} {point} {options} - {kind} {source} {super_options}"
                ),
                _ => writeln!(
                    text,
                    "device {source} mounted on {point} with fstype {kind}"
                ),
            };
        }
        Ok(text)
    }

    /// The sandbox's mount points, each with the mount of the `host` that holds its files. They are
    /// the root, the mount table's own, and those of the host that lie within a grant.
    fn shown_mounts<'h>(&self, host: &'h [HostMount<'h>]) -> BTreeMap<PathBuf, &'h HostMount<'h>> {
        let mut points = vec![PathBuf::from("/")];
        for (path, node) in self.mounts.nodes() {
            if matches!(node, Node::Mount(_)) {
                points.push(path.to_owned());
            }
        }
        for mount in host.iter().filter(|mount| mount.kind != "proc") {
            points.extend(self.mounts.names_of(&mount.point));
        }
        let holder = |path: &Path| {
            let file = if self.mounts.is_scaffold(path) {
                self.open_scaffold(path)
            } else {
                self.open_mounted(path)
            };
            // A network file system whose server is down must not hold this up.
            let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
            let stat = rustix::fs::statx(file.ok()?, c"", flags, StatxFlags::MNT_ID).ok()?;
            let id = stat.stx_mnt_id.to_string();
            // A mount of an outer sandbox's view is not in the host's list, but its device is.
            let device = format!("{}:{}", stat.stx_dev_major, stat.stx_dev_minor);
            let same = host.iter().find(|mount| mount.id == id);
            same.or_else(|| host.iter().find(|mount| mount.device == device))
        };
        points.retain(|path| self.place(path).is_visible());
        let shown = points.into_iter();
        shown
            .filter_map(|path| holder(&path).map(|mount| (path, mount)))
            .collect()
    }
}
