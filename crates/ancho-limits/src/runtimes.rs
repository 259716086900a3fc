//! Telling language runtimes how much memory they have, so that they collect garbage in time.
//!
//! Outside a sandbox they read their cgroup's limit, which a sandbox does not show, and `--memory`
//! may have no cgroup at all. Java then goes by `sysinfo`, Go and node by their variables. Java's own
//! variables will not do, since it announces each on standard error.

use std::path::Path;

use ancho_policy::Limits;

/// The most that node gives its heap unasked, in MiB.
const NODE_HEAP: u64 = 4096;

/// The bytes of memory that a sandbox can use, if that is less than the machine has: the least of its
/// own limit and those of this process's cgroups, such as a container's.
pub fn available_memory(limits: &Limits) -> Option<u64> {
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let of_cgroups = cgroup_limit(&cgroups, Path::new("/sys/fs/cgroup"));
    let least = limits
        .memory
        .map(|size| size.0)
        .into_iter()
        .chain(of_cgroups)
        .min()?;
    let machine = rustix::system::sysinfo();
    Some(least).filter(|least| *least < machine.totalram.saturating_mul(machine.mem_unit.into()))
}

/// The variables that keep Go's and node's heaps within `--memory`, with room for the rest.
pub fn runtime_variables(limits: &Limits) -> Vec<(&'static str, String)> {
    let Some(bytes) = limits.memory.and_then(|_| available_memory(limits)) else {
        return Vec::new();
    };
    let mut variables = vec![("GOMEMLIMIT", (bytes / 10 * 8).to_string())];
    let heap = (bytes >> 20) * 3 / 4;
    if heap < NODE_HEAP {
        variables.push(("NODE_OPTIONS", format!("--max-old-space-size={heap}")));
    }
    variables
}

/// The least limit on memory of the cgroups in `listing`, which is `/proc/self/cgroup`, and of those
/// above them. A container may have mounted its own cgroup at `root`, and then only that is found.
fn cgroup_limit(listing: &str, root: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in listing.lines() {
        let (_, line) = line.split_once(':')?;
        let (top, file, own) = match line.split_once(":/")? {
            ("", own) => (root.to_owned(), "memory.max", own),
            ("memory", own) => (root.join("memory"), "memory.limit_in_bytes", own),
            _ => continue,
        };
        for cgroup in Path::new(own).ancestors() {
            let text = std::fs::read_to_string(top.join(cgroup).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>());
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (path, limit) in [
            ("memory.max", "900\n"),
            ("a/memory.max", "500\n"),
            ("a/b/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "300\n"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        let limit = |listing| cgroup_limit(listing, root.path());
        assert_eq!(limit("0::/\n"), Some(900));
        assert_eq!(limit("0::/a/b\n"), Some(500));
        assert_eq!(limit("5:cpu:/a\n4:memory:/docker/1f\n"), Some(300));
        assert_eq!(limit("5:cpu:/a\n"), None);
    }
}
