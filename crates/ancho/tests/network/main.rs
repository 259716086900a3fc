//! Sockets under `ancho run`. Every listener is one that a test starts on loopback.

mod changed;
mod flags;
mod interfaces;
mod internet;
mod names;
mod own_servers;
mod programs;
mod races;
mod support;
mod unix;
