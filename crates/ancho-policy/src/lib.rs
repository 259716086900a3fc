//! ancho's model of authority. This crate says what is allowed and enforces nothing.
//!
//! A [`Policy`] is what a person wrote. An [`Authority`] is its file grants once every path is
//! resolved, and [`Authority::at`] is the one decision function.

mod authority;
mod pattern;
mod policy;
mod privileges;
mod rights;

pub use authority::{Authority, Place};
pub use pattern::{Pattern, PatternError};
pub use policy::{Engine, Grant, Limits, Map, Policy};
pub use privileges::{PrivilegeError, Privileges};
pub use rights::Rights;
