//! Overlays, which hold changes back at a cost that does not depend on the size of the tree.
//!
//! They are mounted on the real paths, in a mount namespace that ancho itself enters before it
//! plans the run. So the planner, the agent and any nested sandbox all find the held files where
//! the real ones were, and none of them needs to know.

mod hooks;
mod mount;
mod relocate;

pub(crate) use self::hooks::Overlays;
pub(crate) use self::mount::{enter, mount_points, suits};
