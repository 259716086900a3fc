//! What the agent does for each call on a file.

pub(crate) mod change;
pub(crate) mod descriptor;
pub(crate) mod directory;
pub(crate) mod exec;
mod limits;
pub(crate) mod look;
pub(crate) mod metadata;
pub(crate) mod open;
pub(crate) mod xattr;
