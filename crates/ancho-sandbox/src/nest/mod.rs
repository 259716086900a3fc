//! `ancho run` inside a sandbox.
//!
//! Listeners cannot nest, so the inner ancho only resolves its policy, by ordinary calls that the
//! outer sandbox decides. It then asks the outer supervisor to run the program beside the outer
//! sandbox, with what both policies allow, and stands in for it.

mod client;
mod network;
mod server;
mod wire;

pub(crate) use self::client::{connect, run};
pub(crate) use self::server::{Nest, Nesting};
pub(crate) use self::wire::{Wanted, Wish};
