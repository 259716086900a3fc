//! The proxy: names, `--http`, `--secret` and upstream proxies. Every server is one that a test
//! starts, on loopback or in a network of its own.

mod clients;
mod names;
mod process;
mod rules;
mod secrets;
mod streams;
mod support;
mod upstream;
