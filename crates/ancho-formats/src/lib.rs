//! Two of the kernel's text formats: the `#!` line of a script, and the lists of mounts in `/proc`.
//!
//! Nothing here allows or refuses anything. The agent checks an interpreter as it does any other
//! program, and chooses which mount points a list holds.
//!
//! This crate is internal, and any of it may change in any release.

mod mounts;
mod shebang;

pub use mounts::HostMounts;
pub use shebang::Shebang;
