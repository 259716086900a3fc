//! The parts of the system that every sandbox may use.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_policy::Rights;

use crate::Resolver;

/// Where the dynamic loader looks libraries up.
pub const LOADER_CACHE: &str = "/etc/ld.so.cache";

/// Reading, without executing.
pub(crate) const DATA: Rights = Rights::READ_ONLY.difference(Rights::EXEC);
pub(crate) const DEVICE: Rights = DATA.union(Rights::OVERWRITE);

/// Programs and libraries.
const PROGRAMS: [&str; 7] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
];

/// The same on NixOS, which has a file `/etc/NIXOS`.
const NIXOS: [&str; 2] = ["/nix/store", "/run/current-system/sw"];

/// The processors, pages and limits that runtimes size themselves by. The root of the cgroups has
/// these files only in a container.
const MACHINE: [&str; 4] = [
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup/memory.high",
    "/sys/fs/cgroup/memory.max",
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
    "pki/ca-trust/source", "pki/java/cacerts", "pki/tls/openssl.d", "ssl/ca-bundle.pem",
    "ca-certificates/extracted", "crypto-policies",
    "fonts", "inputrc", "mime.types", "terminfo", "zoneinfo",
    "java", "java-*", "python3.*",
    // Named for the sake of their targets, should they be links out of their folders.
    "ssl/certs/ca-certificates.crt", "ssl/certs/ca-bundle.crt", "pki/tls/certs/ca-bundle.crt",
];

const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

/// Whether `path` is among the system's programs and libraries.
pub fn holds(path: &Path) -> bool {
    path == Path::new(LOADER_CACHE) || PROGRAMS.iter().any(|tree| path.starts_with(tree))
}

/// The harmless devices and, unless `is_bare`, the system's programs and data. Some may not exist.
pub(super) fn paths(is_bare: bool, resolver: &mut Resolver) -> Vec<(PathBuf, Rights)> {
    let mut paths = DEVICES.map(|path| (path.into(), DEVICE)).to_vec();
    if is_bare {
        return paths;
    }
    paths.extend(PROGRAMS.map(|path| (path.into(), Rights::READ_ONLY)));
    paths.extend(MACHINE.map(|path| (path.into(), DATA)));
    let etc = Path::new("/etc");
    for name in resolver.files().list(etc).unwrap_or_default() {
        if name == "NIXOS" {
            paths.extend(NIXOS.map(|path| (path.into(), Rights::READ_ONLY)));
        }
        for wanted in CONFIGURATION {
            let wanted_bytes = wanted.as_bytes();
            let path = match (
                wanted_bytes.strip_suffix(b"*"),
                wanted_bytes.strip_prefix(name.as_bytes()),
            ) {
                (Some(start), _) if name.as_bytes().starts_with(start) => etc.join(&name),
                (None, Some([] | [b'/', ..])) => etc.join(wanted),
                _ => continue,
            };
            paths.push((path, DATA));
        }
    }
    paths
}
