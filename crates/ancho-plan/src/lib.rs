//! Works out how a host will enforce a policy.
//!
//! ```text
//! Policy ──> Requests ──> Layout ──> Plan: mounts, Landlock rules, traps, the agent's Tree
//! ```
//!
//! Planning changes nothing. Only [`host`] asks the kernel anything, so a test can plan for a host
//! that it has made up. `docs/architecture.md` says why the parts of a [`Plan`] add up to the policy.
//!
//! This crate is internal, and any of it may change in any release. Use `ancho-sandbox`.

mod environment;
mod fast_path;
pub mod host;
mod landlock;
pub mod layout;
pub mod maps;
pub mod mount_table;
mod mounts;
mod plan;
pub mod requests;
mod resolver;
pub mod text;
mod trapping;
mod traps;
mod tree;

pub use ancho_errors::{Error, ErrorKind};
pub use environment::Environment;
pub use fast_path::FastPath;
pub use landlock::{Rule, RuleTarget};
pub use mounts::{Step, View};
pub use plan::{Plan, Run};
pub use resolver::{Resolved, Resolver};
pub use traps::Traps;
pub use tree::{Mount, MountKind, Node, Root, Tree};
