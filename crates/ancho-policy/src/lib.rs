//! ancho's model of authority. This crate says what is allowed and enforces nothing.
//!
//! A [`Policy`] is what a person wrote. An [`Authority`] is its file grants once every path is
//! resolved, and [`Authority::at`] is the one decision function.
//!
//! What this documentation shows is promised to last. Items that are hidden from it serve ancho's
//! other crates, and may change in any release.

mod authority;
mod file;
#[doc(hidden)]
pub mod internal;
mod limits;
mod network;
mod pattern;
mod policy;
mod privileges;
mod rights;
pub mod rule;

pub use authority::{Authority, Place};
#[cfg(fuzzing)]
pub use file::fuzzing::{fuzz_shill, fuzz_toml};
pub use file::{LoadError, Loaded, Profile, schema};
pub use limits::{Limits, Size, SizeError};
pub use network::{
    AddressError, Host, Instruction, Listen, Network, NetworkAccess, Ports, Protocol, Proxy,
    SocketFactory, SocketFilter, Target, is_public,
};
pub use pattern::{Pattern, PatternError};
pub use policy::{Engine, Grant, Intercept, Map, Policy};
pub use privileges::{PrivilegeError, Privileges};
pub use rights::Rights;
