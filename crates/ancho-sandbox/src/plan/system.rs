//! The parts of the system that every sandbox may use.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, RawDir};

use crate::chain::Resolver;

/// Programs and libraries.
pub(super) const PROGRAMS: [&str; 7] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
];

/// The processors and pages that runtimes size themselves by.
const MACHINE: [&str; 2] = [
    "/sys/devices/system/cpu",
    "/sys/kernel/mm/transparent_hugepage",
];

/// What is shown of `/etc`. Nothing here holds a secret, whoever reads it: a sandbox that root
/// starts owns every file that root owns. A trailing `*` stands for a version.
#[rustfmt::skip]
const CONFIGURATION: &[&str] = &[
    "alternatives", "ld.so.cache", "ld-musl-*", "os-release", "debian_version",
    "passwd", "group", "nsswitch.conf",
    "localtime", "timezone", "locale.alias",
    "hosts", "resolv.conf", "services", "protocols",
    "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ssh/ssh_config",
    "pki/ca-trust/extracted", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf",
    "ca-certificates/extracted", "crypto-policies",
    "fonts", "inputrc", "mime.types",
    "java", "java-*", "python3.*",
    // Named for the sake of its target, should it be a link out of its folder.
    "ssl/certs/ca-certificates.crt",
];

/// `ssh` refuses a file here that neither root nor the user owns.
pub(super) const SSH_INCLUDES: &str = "/etc/ssh/ssh_config.d";

pub(super) const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

pub(super) const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// The paths of the data that a sandbox may read. Some may not exist.
pub(super) fn data(resolver: &mut Resolver) -> Vec<PathBuf> {
    let etc = Path::new("/etc");
    let mut paths: Vec<PathBuf> = MACHINE.iter().map(PathBuf::from).collect();
    let Ok(directory) = rustix::fs::open(etc, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    else {
        return paths;
    };
    // One listing costs less than asking after each name.
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let name = entry.file_name().to_bytes();
        for wanted in CONFIGURATION
            .iter()
            .map(|wanted| wanted.as_bytes())
            .filter(|wanted| wanted[0] == name[0])
        {
            let path = match (wanted.strip_suffix(b"*"), wanted.strip_prefix(name)) {
                (Some(start), _) if name.starts_with(start) => name,
                (None, Some([] | [b'/', ..])) => wanted,
                _ => continue,
            };
            resolver.learn(&etc.join(OsStr::from_bytes(name)), entry.file_type());
            paths.push(etc.join(OsStr::from_bytes(path)));
        }
    }
    paths
}
