//! Asks a sandbox's rules about its system calls.
//!
//! A rule can only refuse, so a run without rules depends on nothing here.
//!
//! This crate is internal. Write a rule against `ancho_policy::rule`.

mod chain;
mod check;
mod declared;
mod family;
mod integer;
mod plugin;
mod program;
mod socket_filter;

pub use chain::Chain;
pub use declared::{Access, Action, Declared};
pub use family::{call_names, is_call};
pub use integer::IntegerTest;
#[cfg(feature = "host")]
pub use plugin::host::host_plugin;
pub use socket_filter::check_socket_filter;
