//! The arguments of system calls, and queries to the name server.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ancho_agent::fuzz(input));
