//! The values of `--http` and `--secret`, and the paths that a rule is matched with.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ancho_http::fuzzing::fuzz(input));
