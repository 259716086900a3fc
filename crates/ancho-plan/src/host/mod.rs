//! The facts about a host that a plan depends on, and the code that finds them out.

mod descriptors;
mod files;
mod kernel;

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

pub use self::descriptors::{Descriptor, opened_for};
pub use self::files::{Disk, Entry, FileSystem, in_outer_view, open_source, outer_view_root};
pub use self::kernel::Kernel;

/// All that a plan depends on besides the policy and the files, which a
/// [`Resolver`](crate::Resolver) looks at.
#[derive(Clone, Debug)]
pub struct HostFacts {
    /// What the kernel can enforce alone.
    pub kernel: Kernel,
    /// The descriptors that the program starts with.
    pub descriptors: BTreeMap<RawFd, Descriptor>,
    /// The user's groups other than the effective one. A user namespace cannot map them.
    pub other_groups: Vec<u32>,
    /// A path that is free for the run's scratch directory.
    pub scratch: PathBuf,
}

impl HostFacts {
    /// The path of a terminal that the program holds for reading and writing.
    pub fn terminal(&self) -> Option<&Path> {
        self.descriptors.values().find_map(Descriptor::terminal)
    }
}

/// This process's groups other than the effective one.
pub fn other_groups() -> Vec<u32> {
    let effective = rustix::process::getegid();
    let groups = rustix::process::getgroups().unwrap_or_default();
    let others = groups.into_iter().filter(|group| *group != effective);
    others.map(|group| group.as_raw()).collect()
}
