//! Holds a sandbox's changes back, lists them, and applies them.
//!
//! Each writable grant is a *root*. The sandbox changes the root's *layer*, which lies in the store:
//! the upper directory of an overlay where the host allows one, and a whole copy elsewhere. What
//! is in a layer is *held*, and what is at the root itself is *real*.
//!
//! ```text
//! STORE/ID/review.json    the format's version, the command, and the roots
//!          bases          for each path, the real file that the held one started from
//!          0/NAME         the layer of the first root, and 0.work for its overlay
//!          running        locked while a sandbox uses the layers
//! ```
//!
//! No list of changes is stored. They are found by comparing the layers with the real files, and
//! applying only reads the layers. So whatever has been applied stops being a change, and an apply
//! that was cut short leaves the rest.
//!
//! This crate is internal, and any of it may change in any release. Use the command line.

mod apply;
mod attributes;
mod bases;
mod change;
mod copy;
mod files;
mod hold;
mod listing;
mod marks;
mod overlay;
mod patch;
mod record;
mod roots;
mod scan;
mod store;

pub use ancho_errors::Error;

pub use crate::apply::Selection;
pub use crate::change::Change;
pub use crate::hold::Held;
pub use crate::marks::Mark;
pub use crate::store::{Review, Store};

type Result<T, E = Error> = std::result::Result<T, E>;
