//! The files of `/proc` that list sockets, mounts, locks and the like. The kernel's text is about
//! the whole host, so the caller gets a memory file, in the same format, that lists only its own.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ancho_formats::HostMounts;
use ancho_plan::{MountKind, Node};
use ancho_sys::Errno;
use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};

use super::procfs::task_of;
use super::{Files, reopen};
use crate::Result;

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
pub(crate) fn memory_file(text: &str) -> Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(rustix::fs::memfd_create(c"stand-in", flags)?);
    file.write_all(text.as_bytes()).map_err(errno)?;
    rustix::fs::fchmod(&file, Mode::from_raw_mode(0o444))?;
    rustix::fs::fcntl_add_seals(
        &file,
        SealFlags::GROW | SealFlags::SHRINK | SealFlags::WRITE,
    )?;
    reopen(&file, OFlags::RDONLY)
}

impl Files<'_> {
    /// Gives back `file`, a regular file that was opened at `path`, unless it would list what is
    /// the host's. Then gives the file that the caller is to have in its place.
    pub(crate) fn without_host_facts(&self, path: &Path, file: OwnedFd) -> Result<OwnedFd> {
        let Some(rest) = self.mounts.within(MountKind::Proc, path) else {
            return Ok(file);
        };
        let names: Vec<&str> = rest.iter().filter_map(|name| name.to_str()).collect();
        // Each process and each thread has the same files, which are matched as those of `self`.
        let names = match &names[..] {
            [_, "task", _, own @ ..] | [_, own @ ..] if task_of(rest).is_some() => {
                [&["self"], own].concat()
            }
            _ => names,
        };
        // A view has mount and PID namespaces of its own.
        let is_hosts = !self.system.is_in_view;
        let text = match names[..] {
            ["self", "net", .., name] => self.network_table(name, file)?,
            ["self", name @ ("mountinfo" | "mounts" | "mountstats")] if is_hosts => {
                self.mount_list(name)?
            }
            ["locks"] if is_hosts => self.locks(file)?,
            ["swaps"] | ["sysvipc", _] => read_rows(file, 1, |_| false)?,
            ["keys" | "key-users"] => String::new(),
            _ => return Ok(file),
        };
        memory_file(&text)
    }

    /// The sandbox's part of `/proc/locks`, with the locks that the agent has taken for it.
    fn locks(&self, file: OwnedFd) -> Result<String> {
        let mut own = self.caller.interceptor.family.members();
        own.push(rustix::process::getpid().as_raw_pid());
        read_rows(file, 0, |words| {
            // The holder is followed by the file, and the start and end of the range.
            let holder = words.iter().nth_back(3).and_then(|word| word.parse().ok());
            holder.is_some_and(|holder| own.contains(&holder))
        })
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
        let host = HostMounts::parse(&host);
        // The sandbox has a root, the mount table's mounts, and the host's that lie within a grant.
        let mut points = vec![PathBuf::from("/")];
        for (path, node) in self.mounts.nodes() {
            if matches!(node, Node::Mount(_)) {
                points.push(path.to_owned());
            }
        }
        points.extend(host.points().flat_map(|point| self.mounts.names_of(point)));
        points.retain(|path| self.place(path).is_visible());
        let with_file = |path: PathBuf| {
            let file = if self.mounts.is_scaffold(&path) {
                self.open_scaffold(&path)
            } else {
                self.open_mounted(&path)
            };
            Some((path, file.ok()?))
        };
        Ok(host.list(name, points.into_iter().filter_map(with_file)))
    }
}
