//! Runs a program with only the authority that a [`Policy`](ancho_policy::Policy) hands it.
//!
//! ```no_run
//! use ancho_policy::{Grant, Policy};
//! use ancho_sandbox::Command;
//!
//! let mut policy = Policy::default();
//! policy.grants.push(Grant::write("."));
//! let report = Command::new(policy, "make").args(["-j2"]).spawn()?.wait()?;
//! println!("make ended with {}", report.exit_code);
//! # Ok::<(), ancho_sandbox::Error>(())
//! ```
//!
//! Any thread may launch, and the sandbox outlives that thread. It does not outlive the process.
//! The agent runs on threads of this process and traces each sandbox with ptrace, so
//! the process must not wait for arbitrary children, as `waitpid(-1)` does.
//!
//! Each sandbox is kept by a process of its own. To start that, a program that has threads or is
//! large is executed again, and a constructor of this crate takes over before `main`. A set-user-ID
//! program must therefore launch before it has threads, and with the `view` engine.
//!
//! What this documentation shows is promised to last. Items that are hidden from it serve ancho's
//! other crates, and may change in any release.

mod child;
mod command;
mod descriptors;
mod keeper;
mod launch;
mod nested;
mod network;
mod program;
mod relay;
mod report;
mod scratch;
mod thread;

pub use ancho_emulate::Emulation;
pub use ancho_explain::{inspect, watch};
pub use ancho_limits::{Amount, Enforced, Limit, Mechanism, Usage, Verdict};
pub use ancho_plan::{Error, ErrorKind};
pub use child::Child;
pub use command::Command;
#[doc(hidden)]
pub use keeper::remove_tree;
pub use report::Report;
