//! ancho's model of authority. This crate says what is allowed and enforces nothing.
//!
//! A [`Policy`] is what a person wrote. An [`Authority`] is its file grants once every path is
//! resolved, and [`Authority::at`] is the one decision function. The crate `ancho-config` reads
//! policy files.

mod authority;
mod editor;
mod network;
mod pattern;
mod policy;
mod privileges;
mod rights;

pub use ancho_values::*;
pub use authority::{Authority, Place};
pub use editor::{Change, Editor};
pub use network::{Matches, Network, NetworkAccess, SocketFactory, is_public};
pub use pattern::{LONGEST_PATH, Pattern, PatternError};
pub use policy::{Engine, Grant, Intercept, Map, Policy};
pub use privileges::Privileges;
pub use rights::Rights;
