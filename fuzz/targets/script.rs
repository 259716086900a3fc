//! Scripts: the parser, the checker and their diagnostics.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ancho_script::fuzz(input));
