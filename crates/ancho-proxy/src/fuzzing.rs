//! What `make fuzz` asks of the code that reads a client's first bytes, and a server's answers.

use ancho_http::Site;

use crate::opening::{Opening, classify};
use crate::scrub::{Scrubber, Swap};

/// However a TLS hello or a request line is cut up, it names the same server.
pub fn opening(input: &[u8]) {
    let whole = classify(input);
    if let Some(Opening::Tls {
        site: Some(Site::Name(name)),
        ..
    }) = &whole
    {
        assert_eq!(Site::parse(name), Some(Site::Name(name.clone())));
    }
    for end in [1, 5, input.len() / 2, input.len().saturating_sub(1)] {
        let early = input.get(..end).and_then(classify);
        if matches!(early, Some(Opening::Tls { .. } | Opening::Http(_))) {
            assert_eq!(early, whole);
        }
    }
}

/// However an answer is cut up, the same comes out, and no secret is in it.
pub fn scrub(input: &[u8]) {
    let Some((size, text)) = input.split_first() else {
        return;
    };
    let mut scrubber = Scrubber::new(vec![Swap::new(b"abab-c", b"_")]);
    let whole = scrubber.whole(text.to_vec().into());
    let mut pieces = Vec::new();
    for piece in text.chunks(usize::from(*size) + 1) {
        pieces.extend(scrubber.push(piece.to_vec().into()));
    }
    pieces.extend(scrubber.finish());
    assert_eq!(pieces, whole);
    assert!(memchr::memmem::find(&whole, b"abab-c").is_none());
}
