//! `mountinfo`, `mounts` and `mountstats`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, StatxFlags};

/// How the kernel writes the characters that would break up a line.
const ESCAPES: [(&str, &str); 4] = [
    ("\\", "\\134"),
    (" ", "\\040"),
    ("\t", "\\011"),
    ("\n", "\\012"),
];

/// A line of `mountinfo`.
struct Mount<'a> {
    id: &'a str,
    device: &'a str,
    root: &'a str,
    point: PathBuf,
    options: &'a str,
    kind: &'a str,
    source: &'a str,
    super_options: &'a str,
}

impl Mount<'_> {
    fn parse(line: &str) -> Option<Mount<'_>> {
        let (left, right) = line.split_once(" - ")?;
        let (mut left, mut right) = (left.split(' '), right.split(' '));
        let (id, _parent, device) = (left.next()?, left.next()?, left.next()?);
        let (root, mut point) = (left.next()?, left.next()?.to_owned());
        for (plain, escaped) in ESCAPES.iter().rev() {
            point = point.replace(escaped, plain);
        }
        Some(Mount {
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

/// The mounts that the host has.
pub struct HostMounts<'a>(Vec<Mount<'a>>);

impl HostMounts<'_> {
    /// Reads the text of `mountinfo`.
    pub fn parse(mountinfo: &str) -> HostMounts<'_> {
        HostMounts(mountinfo.lines().filter_map(Mount::parse).collect())
    }

    /// Where they are mounted, but for each `/proc`: a sandbox has only its own.
    pub fn points(&self) -> impl Iterator<Item = &Path> {
        let others = self.0.iter().filter(|mount| mount.kind != "proc");
        others.map(|mount| mount.point.as_path())
    }

    /// The mount that holds `file`.
    fn holder(&self, file: impl AsFd) -> Option<&Mount<'_>> {
        // A network file system whose server is down must not hold this up.
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let stat = rustix::fs::statx(file, c"", flags, StatxFlags::MNT_ID).ok()?;
        let id = stat.stx_mnt_id.to_string();
        // A mount of an outer sandbox's view is not in the host's list, but its device is.
        let device = format!("{}:{}", stat.stx_dev_major, stat.stx_dev_minor);
        let same = self.0.iter().find(|mount| mount.id == id);
        same.or_else(|| self.0.iter().find(|mount| mount.device == device))
    }

    /// The text of `/proc/self/NAME` for a process that has only these `points`. Each comes with
    /// the file that is there, and is described as the host's mount that holds that file.
    pub fn list(&self, name: &str, points: impl Iterator<Item = (PathBuf, impl AsFd)>) -> String {
        let shown: BTreeMap<PathBuf, &Mount<'_>> = points
            .filter_map(|(path, file)| Some((path, self.holder(file)?)))
            .collect();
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
            let Mount {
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
        text
    }
}
