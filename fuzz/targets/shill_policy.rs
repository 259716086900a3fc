//! SHILL's policy files.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ancho_config::fuzz_shill(input));
