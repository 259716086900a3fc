//! A client's first bytes, as the proxy reads them: a TLS hello or a request line.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ancho_proxy::fuzzing::opening(input));
