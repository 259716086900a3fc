//! From an operation of the table to its handler, and from a call's registers to its arguments.

use ancho_ipc::Ipc;
use ancho_sys::{Errno, NEWFSTATAT, Sysno};
use rustix::fs::AtFlags;

use crate::files::metadata::Precision;
use crate::files::{change, descriptor, directory, exec, look, metadata, open, xattr};
use crate::fs::Files;
use crate::reply::{Continue, Reply};
use crate::syscalls::Operation;
use crate::{Network, Result, Setup, nest, process};

pub(crate) fn dispatch(
    operation: Operation,
    files: &Files,
    setup: &Setup,
    ipc: &Ipc,
) -> Result<Reply> {
    let (caller, network) = (files.caller, &*setup.network);
    match operation {
        Operation::File | Operation::Move => file_call(files),
        Operation::OpenPtyPeer => open::open_pty_peer(files),
        Operation::SetInodeFlags => metadata::set_flags(files),
        Operation::SetStatusFlags => descriptor::set_status_flags(files),
        Operation::SetSignalling => descriptor::set_signalling(caller),
        Operation::Socket => socket_call(files, network),
        Operation::RefuseSocket => network.refuse_socket(caller),
        Operation::NetlinkSocket => network.netlink_socket(caller),
        Operation::NetlinkAddress if network.is_netlink(caller) => socket_call(files, network),
        // With any other length of address, the call would not have been trapped.
        Operation::NetlinkAddress => Ok(Reply::Continue(Continue::GainsNothing)),
        Operation::NetlinkOption => network.netlink_option(caller),
        Operation::InterfaceIoctl => network.interface_ioctl(caller),
        Operation::OnProcess(argument) => process::on_member(caller, argument),
        Operation::OnClock => process::on_clock(caller),
        Operation::SetOwner => process::set_owner(caller),
        Operation::GetCapabilities => process::capget(caller),
        Operation::SystemInfo => process::sysinfo(caller, setup.memory),
        Operation::Ipc => crate::ipc::call(caller, ipc),
        Operation::Kill => process::kill(caller),
        Operation::Debug => process::ptrace(caller),
        Operation::FastPath => crate::fast_path::guard(caller),
        Operation::Nest => nest::connect(files, setup.supervisor.clone()),
    }
}

#[rustfmt::skip]
fn file_call(f: &Files) -> Result<Reply> {
    let c = f.caller;
    let path = |index| f.path(index);
    let link_itself = |index| f.path(index).map(|target| target.following(false));
    // The directory is in one argument, and the path in the next.
    let at = |index| f.path_at(index, index + 1);
    let at_with = |flags, others| at(0)?.with_flags(c.flags(flags), others);
    match c.number {
        Sysno::openat       => open::open(f, at(0)?, c.flags(2), c.mode(3)),
        Sysno::openat2      => open::openat2(f),
        Sysno::fstat        => look::stat(f, f.fd(0)?, c.args[1]),
        NEWFSTATAT          => look::newfstatat(f),
        Sysno::statx        => look::statx(f),
        Sysno::statfs       => look::statfs(f),
        Sysno::faccessat    => look::access(f, at(0)?, c.flags(2)),
        Sysno::faccessat2   => look::access(f, at_with(3, AtFlags::EACCESS)?, c.flags(2)),
        Sysno::readlinkat   => look::readlink(f, at(0)?, c.args[2], c.int(3)),
        Sysno::inotify_add_watch => look::inotify_add_watch(f),
        Sysno::chdir        => directory::chdir(f, path(0)?),
        Sysno::fchdir       => directory::fchdir(f),
        Sysno::getcwd       => directory::getcwd(f),
        Sysno::execve       => exec::execve(f, path(0)?, c.args[1], c.args[2]),
        Sysno::execveat     => exec::execveat(f),
        Sysno::mkdirat      => change::mkdir(f, at(0)?, c.mode(2)),
        Sysno::mknodat      => change::mknod(f, at(0)?, c.flags(2)),
        Sysno::symlinkat    => change::symlink(f, path(0)?, at(1)?),
        Sysno::unlinkat     => change::unlink(f, at(0)?, c.flags(2)),
        Sysno::linkat       => change::link(f, at(0)?, at(2)?, c.flags(4)),
        Sysno::renameat     => change::rename(f, at(0)?, at(2)?, 0),
        Sysno::renameat2    => change::rename(f, at(0)?, at(2)?, c.flags(4)),
        Sysno::truncate     => metadata::truncate(f),
        Sysno::fchmod       => metadata::chmod(f, f.open_fd(0)?, c.mode(1)),
        Sysno::fchmodat     => metadata::chmod(f, at(0)?, c.mode(2)),
        Sysno::fchmodat2    => metadata::chmod(f, at_with(3, AtFlags::empty())?, c.mode(2)),
        Sysno::fchown       => metadata::chown(f, f.open_fd(0)?, c.flags(1), c.flags(2)),
        Sysno::fchownat     => metadata::chown(f, at_with(4, AtFlags::empty())?, c.flags(2), c.flags(3)),
        Sysno::utimensat    => metadata::utimes_at(f, c.flags(3), Precision::Nanoseconds),
        Sysno::getxattr     => xattr::get(f, path(0)?),
        Sysno::lgetxattr    => xattr::get(f, link_itself(0)?),
        Sysno::fgetxattr    => xattr::get(f, f.open_fd(0)?),
        Sysno::listxattr    => xattr::list(f, path(0)?),
        Sysno::llistxattr   => xattr::list(f, link_itself(0)?),
        Sysno::flistxattr   => xattr::list(f, f.open_fd(0)?),
        Sysno::setxattr     => xattr::set(f, path(0)?),
        Sysno::lsetxattr    => xattr::set(f, link_itself(0)?),
        Sysno::fsetxattr    => xattr::set(f, f.open_fd(0)?),
        Sysno::removexattr  => xattr::remove(f, path(0)?),
        Sysno::lremovexattr => xattr::remove(f, link_itself(0)?),
        Sysno::fremovexattr => xattr::remove(f, f.open_fd(0)?),
        Sysno::ftruncate    => descriptor::ftruncate(f),
        Sysno::fallocate    => descriptor::fallocate(f),
        Sysno::flock        => descriptor::lock_exclusively(f),
        Sysno::memfd_create => descriptor::memfd_create(c),
        #[cfg(target_arch = "x86_64")]
        _                   => older_file_call(f),
        #[cfg(not(target_arch = "x86_64"))]
        _                   => Err(Errno::NOSYS),
    }
}

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
fn older_file_call(f: &Files) -> Result<Reply> {
    const CREAT: u32 = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u32;
    let (c, path) = (f.caller, |index| f.path(index));
    match c.number {
        Sysno::open      => open::open(f, path(0)?, c.flags(1), c.mode(2)),
        Sysno::creat     => open::open(f, path(0)?, CREAT, c.mode(1)),
        Sysno::stat      => look::stat(f, path(0)?, c.args[1]),
        Sysno::lstat     => look::stat(f, path(0)?.following(false), c.args[1]),
        Sysno::access    => look::access(f, path(0)?, c.flags(1)),
        Sysno::readlink  => look::readlink(f, path(0)?, c.args[1], c.int(2)),
        Sysno::mkdir     => change::mkdir(f, path(0)?, c.mode(1)),
        Sysno::mknod     => change::mknod(f, path(0)?, c.flags(1)),
        Sysno::symlink   => change::symlink(f, path(0)?, path(1)?),
        Sysno::unlink    => change::unlink(f, path(0)?, 0),
        Sysno::rmdir     => change::unlink(f, path(0)?, libc::AT_REMOVEDIR as u32),
        Sysno::link      => change::link(f, path(0)?, path(1)?, 0),
        Sysno::rename    => change::rename(f, path(0)?, path(1)?, 0),
        Sysno::chmod     => metadata::chmod(f, path(0)?, c.mode(1)),
        Sysno::chown     => metadata::chown(f, path(0)?, c.flags(1), c.flags(2)),
        Sysno::lchown    => metadata::chown(f, path(0)?.following(false), c.flags(1), c.flags(2)),
        Sysno::utime     => metadata::utimes(f, path(0)?, c.args[1], Precision::Seconds),
        Sysno::utimes    => metadata::utimes(f, path(0)?, c.args[1], Precision::Microseconds),
        Sysno::futimesat => metadata::utimes_at(f, 0, Precision::Microseconds),
        _                => Err(Errno::NOSYS),
    }
}

/// A call that names an address may name a path, and so is given the sandbox's files.
fn socket_call(files: &Files, network: &Network) -> Result<Reply> {
    let caller = files.caller;
    match caller.number {
        Sysno::socket => network.socket(caller),
        Sysno::bind => network.bind(files),
        Sysno::listen => network.listen(caller),
        Sysno::connect => network.connect(files),
        Sysno::sendto => network.sendto(files),
        Sysno::sendmsg => network.sendmsg(files),
        Sysno::sendmmsg => network.sendmmsg(files),
        Sysno::getsockname => network.getsockname(caller),
        Sysno::getpeername | Sysno::recvfrom | Sysno::recvmsg | Sysno::recvmmsg => {
            network.report_peer(caller)
        }
        _ => Err(Errno::NOSYS),
    }
}
