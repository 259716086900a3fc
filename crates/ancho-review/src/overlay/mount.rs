//! Mounting the overlays, in namespaces that this process then enters.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use ancho_formats::HostMounts;
use rustix::fs::{self, Mode, OFlags, StatVfsMountFlags, XattrFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{self, Pid, WaitOptions, getegid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};

use crate::files::{self, Context, Info, Opened, split, through_proc};
use crate::record::Layer;
use crate::{Result, Review, attributes};

/// The `statfs` types of ext4, XFS, Btrfs, tmpfs, F2FS, ZFS and bcachefs. A change from outside is
/// found by its `ctime`, which must come from this machine's clock.
const LOCAL: [u32; 7] = [
    0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0xF2F52010, 0x2FC12FC1, 0xCA451A4E,
];

/// Where the host has mounts, if that can be found out.
pub(crate) fn mount_points() -> Option<Vec<PathBuf>> {
    let text = std::fs::read_to_string("/proc/self/mountinfo").ok()?;
    Some(HostMounts::parse(&text).points().map(Into::into).collect())
}

/// Whether an overlay on `root` would show it as it is. It would hide the mounts beneath it, and
/// cut the sockets and FIFOs among `direct` off from their peers.
pub(crate) fn suits(root: &Path, mount_points: &Option<Vec<PathBuf>>, direct: &[PathBuf]) -> bool {
    let is_beneath = |path: &PathBuf| path != root && path.starts_with(root);
    let (Some(points), Ok(stat), Ok(system)) = (mount_points, fs::lstat(root), fs::statfs(root))
    else {
        return false;
    };
    let info = Info::from(stat);
    // A user namespace maps one user and one group, and an overlay copies up no other's files.
    let is_mapped = geteuid().is_root() || info.is_mine() && info.group == getegid().as_raw();
    info.is_dir()
        && is_mapped
        && LOCAL.contains(&(system.f_type as u32))
        && !points.iter().chain(direct).any(is_beneath)
}

/// Moves this process to namespaces in which each overlay of `review` is mounted. Those from the
/// root `first_new` on are made first. The inner error says that this host does not allow it, and
/// the process is then as it was.
pub(crate) fn enter(review: &Review, first_new: usize) -> Result<io::Result<()>> {
    let here = std::env::current_dir().cannot("find", Path::new("."))?;
    // Some hosts allow the namespaces and refuse the mounts, and there is no way back out of a user
    // namespace. So a child tries.
    let child = match prepare(review, first_new).and_then(|()| Child::start(review)) {
        Ok(child) => child,
        Err(error) => return Ok(Err(error)),
    };
    let open = |name: &str, flags| {
        let path = format!("/proc/{}/{name}", child.pid.as_raw_pid());
        fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())
    };
    let join = |name| thread::move_into_link_name_space(open(name, OFlags::RDONLY)?.as_fd(), None);
    let is_root = geteuid().is_root();
    let root = open("root", OFlags::PATH).and_then(|root| {
        join(if is_root { "ns/mnt" } else { "ns/user" })?;
        Ok(root)
    });
    let root = match root {
        Ok(root) => root,
        Err(errno) => return Ok(Err(errno.into())),
    };
    let finish = || {
        if !is_root {
            join("ns/mnt")?;
        }
        // `setns` has undone any `chroot`.
        process::fchdir(root)?;
        process::chroot(".")?;
        if !is_root {
            let none = CapabilitySet::empty();
            let sets = CapabilitySets {
                effective: none,
                permitted: none,
                inheritable: none,
            };
            thread::set_capabilities(None, sets)?;
        }
        process::chdir(&here)
    };
    finish().cannot("enter the overlay at", &here).map(Ok)
}

/// Makes the work directory of each overlay, and the upper directory of each new one.
fn prepare(review: &Review, first_new: usize) -> io::Result<()> {
    for (index, root) in overlays(review) {
        // A volatile overlay leaves a mark there that forbids the next mount.
        let work = format!("{index}.work");
        files::remove_tree(&review.directory, &work)?;
        fs::mkdirat(&review.directory, &work, Mode::RWXU)?;
        // Without attributes the mount succeeds, and cannot hide a directory.
        let work = files::open(&review.directory, &work, files::READ)?;
        fs::fsetxattr(work, c"user.ancho", b"", XattrFlags::empty())?;

        // The overlay's top has the metadata of the upper directory.
        let upper = Path::new(&index.to_string()).join(split(root).1);
        if index >= first_new && Info::at(&review.directory, &upper)?.is_none() {
            let info = Info::of(files::pin(&review.host, root)?)?;
            let lower = Opened::new(&review.host, root, &info)?;
            fs::mkdirat(&review.directory, &upper, Mode::RWXU)?;
            let upper = File::from(files::open(&review.directory, &upper, files::READ)?);
            attributes::imitate(&upper, &info, &attributes::read(&lower.file, false)?)?;
        }
    }
    Ok(())
}

fn overlays(review: &Review) -> impl Iterator<Item = (usize, &Path)> {
    let roots = review.record.roots.iter().enumerate();
    roots
        .filter(|(_, root)| root.layer == Layer::Overlay)
        .map(|(index, root)| (index, &*root.path))
}

/// A process that has mounted the overlays. It ends when this is dropped.
struct Child {
    pid: Pid,
    channel: UnixStream,
}

impl Child {
    fn start(review: &Review) -> io::Result<Child> {
        if std::fs::read_dir("/proc/self/task")?.count() != 1 {
            return Err(io::Error::other("ancho has several threads"));
        }
        let (ours, mut theirs) = UnixStream::pair()?;
        // SAFETY: this process has one thread, so the child has all of its state. The child leaves
        // by `_exit`, and runs no destructor of what it shares with its parent.
        let pid = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            pid => Pid::from_raw(pid),
        };
        let Some(pid) = pid else {
            drop(ours);
            let error = mount_all(review).err();
            let errno = error.map_or(0, |it| it.raw_os_error().unwrap_or(libc::EIO));
            let _ = theirs.write_all(&errno.to_ne_bytes());
            let _ = theirs.read(&mut [0]);
            ancho_sys::process::exit(0)
        };
        drop(theirs);
        let mut child = Child { pid, channel: ours };
        let mut errno = [0; 4];
        child.channel.read_exact(&mut errno)?;
        match i32::from_ne_bytes(errno) {
            0 => Ok(child),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.channel.shutdown(std::net::Shutdown::Both);
        while process::waitpid(Some(self.pid), WaitOptions::empty()).err() == Some(Errno::INTR) {}
    }
}

/// Makes the namespaces and the mounts. Root needs no user namespace, and so keeps every owner.
fn mount_all(review: &Review) -> io::Result<()> {
    let (user, group) = (geteuid(), getegid().as_raw());
    let mut flags = UnshareFlags::NEWNS;
    flags.set(UnshareFlags::NEWUSER, !user.is_root());
    // SAFETY: neither memory nor the descriptor table is unshared.
    unsafe { thread::unshare_unsafe(flags) }?;
    if !user.is_root() {
        let user = user.as_raw();
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // No mount made here may reach the host.
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount::mount_change("/", one_way)?;

    // Layers must be opened in this namespace, and the store before an overlay can cover it.
    let top: OwnedFd = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let store = files::pin(&top, &review.path)?;
    for (index, root) in overlays(review) {
        let lower = files::pin(&top, root)?;
        let upper = files::pin(&store, Path::new(&index.to_string()).join(split(root).1))?;
        let work = files::pin(&store, format!("{index}.work"))?;
        // Unless it is volatile, unmounting an overlay flushes the whole file system beneath it.
        let options = format!(
            "lowerdir={},upperdir={},workdir={},userxattr,volatile,index=off,metacopy=off",
            through_proc(&lower).display(),
            through_proc(&upper).display(),
            through_proc(&work).display(),
        );
        let mut flags = MountFlags::NOSUID;
        let inherited = fs::fstatvfs(&lower)?.f_flag;
        flags.set(
            MountFlags::NOEXEC,
            inherited.contains(StatVfsMountFlags::NOEXEC),
        );
        flags.set(
            MountFlags::RDONLY,
            inherited.contains(StatVfsMountFlags::RDONLY),
        );
        let options = CString::new(options)?;
        mount::mount("overlay", through_proc(&lower), "overlay", flags, &*options)?;
    }
    Ok(())
}
