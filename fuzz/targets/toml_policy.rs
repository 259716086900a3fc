//! TOML policies, and the git settings that they can ask for.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ancho_config::fuzz_toml(input));
