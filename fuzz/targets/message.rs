//! What a compartment sends to its host, and a client to Casper.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ancho_cap::casper::fuzz(input));
