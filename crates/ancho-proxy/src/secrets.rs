//! A secret: putting its value into a request's headers, and knowing it again in an answer.

use ancho_http::Usage;
use ancho_proxy_link::wire;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::BoxError;
use crate::scrub::Swap;

/// What a URL has escaped (RFC 3986).
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
/// A shorter spelling than this, in Base64 or another case, could be in an answer by chance.
const SHORTEST_SPELLING: usize = 12;
/// No key belongs in these. Servers echo those of CORS by design, and change their case.
const KEYLESS: [&str; 4] = [
    "access-control-request-headers",
    "access-control-request-method",
    "host",
    "origin",
];

pub(crate) struct Secret {
    pub(crate) usage: Usage,
    /// From the placeholder to the value.
    reveal: Swap,
    /// From each spelling of the value that a server might echo, to the placeholder.
    pub(crate) hide: Vec<Swap>,
}

/// The Base64 characters that depend on `text` alone, where `offset` bytes come before it.
fn base64_within(text: &str, offset: usize) -> String {
    let bytes = [&vec![0; offset], text.as_bytes()].concat();
    let encoded = BASE64_STANDARD_NO_PAD.encode(&bytes);
    encoded[(offset * 8).div_ceil(6)..bytes.len() * 8 / 6].to_owned()
}

impl Secret {
    pub(crate) fn new(secret: wire::Secret) -> Result<Secret, BoxError> {
        let (value, placeholder) = (&secret.value, &secret.placeholder);
        let in_json = value.replace('\\', "\\\\").replace('"', "\\\"");
        let in_url = utf8_percent_encode(value, RESERVED).to_string();
        let mut spellings = vec![in_json.replace('/', "\\/"), in_json, in_url, value.clone()];
        if value.len() >= SHORTEST_SPELLING {
            // A header's name comes in lower case, however the server has spelled it.
            spellings.extend([value.to_ascii_lowercase(), value.to_ascii_uppercase()]);
        }
        spellings.sort();
        spellings.dedup();
        let swap = |from: &str, to: &str| Swap::new(from.as_bytes(), to.as_bytes());
        let mut hide: Vec<Swap> = spellings.iter().map(|it| swap(it, placeholder)).collect();
        // A server may keep a request's Basic authentication, and show it to a later request.
        for offset in 0..3 {
            let encoded = base64_within(value, offset);
            if encoded.len() >= SHORTEST_SPELLING {
                hide.push(swap(&encoded, &base64_within(placeholder, offset)));
            }
        }
        Ok(Secret {
            usage: secret.usage.parse()?,
            reveal: swap(placeholder, value),
            hide,
        })
    }
}

/// Puts each value in place of its placeholder. Returns the swaps that undo what that did to Basic
/// authentication.
pub(crate) fn reveal(secrets: &[&Secret], headers: &mut HeaderMap) -> Vec<Swap> {
    let revealed = |bytes: &[u8]| {
        let bytes = Bytes::copy_from_slice(bytes);
        secrets
            .iter()
            .fold(bytes, |bytes, it| it.reveal.apply(bytes))
    };
    let mut undo = Vec::new();
    for (name, value) in headers
        .iter_mut()
        .filter(|(name, _)| !KEYLESS.contains(&name.as_str()))
    {
        let mut text = revealed(value.as_bytes());
        if name == AUTHORIZATION
            && let Some((scheme, sent)) = value.to_str().ok().and_then(|it| it.split_once(' '))
            && scheme.eq_ignore_ascii_case("basic")
            && let Ok(login) = BASE64_STANDARD.decode(sent.trim())
            && revealed(&login) != login
        {
            let real = BASE64_STANDARD.encode(revealed(&login));
            undo.push(Swap::new(real.as_bytes(), sent.trim().as_bytes()));
            text = format!("{scheme} {real}").into();
        }
        if text != value.as_bytes()
            && let Ok(real) = HeaderValue::from_maybe_shared(text)
        {
            *value = real;
            // HTTP/2 then keeps it out of the table by which it compresses headers.
            value.set_sensitive(true);
        }
    }
    undo
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scrub::Scrubber;

    const VALUE: &str = "sk-Live-0123456789aB";
    const PLACEHOLDER: &str = "ancho-00112233445566";

    fn secret() -> Secret {
        let secret = wire::Secret {
            usage: "KEY@api.test".into(),
            placeholder: PLACEHOLDER.into(),
            value: VALUE.into(),
        };
        Secret::new(secret).unwrap()
    }

    #[test]
    fn the_headers_of_cors_keep_the_placeholder() {
        let mut headers = HeaderMap::new();
        for name in ["access-control-request-headers", "x-key"] {
            headers.insert(name, HeaderValue::from_static(PLACEHOLDER));
        }
        reveal(&[&secret()], &mut headers);
        assert_eq!(headers["access-control-request-headers"], PLACEHOLDER);
        assert_eq!(headers["x-key"], VALUE);
    }

    #[test]
    fn an_echo_in_lower_or_upper_case_is_hidden() {
        let scrubber = Scrubber::new(secret().hide);
        for echo in [VALUE.to_lowercase(), VALUE.to_uppercase()] {
            assert_eq!(scrubber.whole(echo.into()), PLACEHOLDER);
        }
    }
}
