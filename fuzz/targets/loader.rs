//! ELF files, `#!` lines and the loader's cache.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ancho_config::fuzz_loader(input));
