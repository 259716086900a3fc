//! What the agent does for each kind of call.

pub(crate) mod change;
pub(crate) mod directory;
pub(crate) mod exec;
pub(crate) mod guard;
mod limits;
pub(crate) mod look;
pub(crate) mod metadata;
pub(crate) mod open;
pub(crate) mod process;
pub(crate) mod supervisor;
pub(crate) mod xattr;
