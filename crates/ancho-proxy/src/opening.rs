//! What a client's first bytes say of its protocol, and of the server that it wants.

use ancho_http::Site;
use rustls::server::Acceptor;

/// The longest TLS hello or HTTP head.
pub(crate) const LONGEST_HEAD: usize = 64 << 10;

const TLS_HANDSHAKE: u8 = 22;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Tls {
        site: Option<Site>,
        /// What it offers by ALPN.
        protocols: Vec<Vec<u8>>,
    },
    Http(Version),
    /// Something else, or nothing yet.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Http1,
    Http2,
}

/// `None` means that more bytes are needed.
pub(crate) fn classify(bytes: &[u8]) -> Option<Opening> {
    let is_full = bytes.len() >= LONGEST_HEAD;
    if *bytes.first()? == TLS_HANDSHAKE {
        return tls(bytes).or(is_full.then_some(Opening::Other));
    }
    if bytes.starts_with(HTTP2_PREFACE) {
        return Some(Opening::Http(Version::Http2));
    }
    if HTTP2_PREFACE.starts_with(bytes) {
        return None;
    }
    let mut request = httparse::Request::new(&mut []);
    let parsed = request.parse(bytes);
    if request.version.is_some() || is_full && parsed.is_ok() && request.method.is_some() {
        Some(Opening::Http(Version::Http1))
    } else if parsed.is_err() || is_full {
        Some(Opening::Other)
    } else {
        None
    }
}

fn tls(mut bytes: &[u8]) -> Option<Opening> {
    let mut acceptor = Acceptor::default();
    let accepted = loop {
        if bytes.is_empty() {
            return None;
        }
        if acceptor.read_tls(&mut bytes).is_err() {
            return Some(Opening::Other);
        }
        match acceptor.accept() {
            Ok(Some(accepted)) => break accepted,
            Ok(None) => {}
            Err(_) => return Some(Opening::Other),
        }
    };
    let hello = accepted.client_hello();
    Some(Opening::Tls {
        site: hello.server_name().and_then(Site::parse),
        protocols: hello.alpn().into_iter().flatten().map(Vec::from).collect(),
    })
}
