//! The arguments of system calls, and queries to the name server.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b'q', _, _, query @ ..] => {
        // The default policy grants no name, so nothing is looked up.
        let network = ancho_agent::Network::new(Default::default());
        ancho_dns::answer(&network, 0, query, 512, &ancho_dns::Outages::default());
    }
    _ => ancho_agent::fuzz(input),
});
