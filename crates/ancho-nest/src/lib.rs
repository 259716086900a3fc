//! `ancho run` inside a sandbox.
//!
//! Seccomp listeners cannot nest, so the inner ancho only resolves its policy, by ordinary calls that
//! the outer sandbox decides. It then asks the outer ancho to run the program beside the outer
//! sandbox, with what both policies allow, and stands in for it.
//!
//! This crate is internal, and any of it may change in any release. Use `ancho-sandbox`.

mod client;
mod files;
mod network;
mod request;
mod server;

pub use client::{Program, connect, run, unsupported};
pub use request::Ending;
pub use server::{Client, Nest, Nested, NestedRun};
