//! A server's answer, in which the proxy hides a secret.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ancho_proxy::fuzzing::scrub(input));
