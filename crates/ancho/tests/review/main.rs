//! `--review` and `--dry-run`, and what becomes of the changes. A view has overlays, and the agent a copy.

mod applying;
mod conflicts;
mod continuing;
mod grants;
mod interrupted;
mod lessons;
mod programs;
mod property;
mod showing;
mod support;
