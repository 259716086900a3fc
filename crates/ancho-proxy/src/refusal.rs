//! What the proxy itself says to a client.

use std::fmt::Display;

use http_body_util::{BodyExt, Full};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use crate::response::Body;

/// A fatal TLS alert, `access_denied`.
pub(crate) const TLS_ACCESS_DENIED: &[u8] = &[21, 3, 3, 0, 2, 2, 49];

pub(crate) const NOT_HTTP: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\n\
    ancho: this is neither HTTP nor a TLS hello, and the grant is for those alone\n  \
    help: for another protocol, grant the server's address and no --http\n";

/// Why a request is not passed on.
pub(crate) enum Refusal {
    /// The client gets this status and text.
    Answer(StatusCode, String),
    /// The server has hung up, and so does the proxy, which lets a client retry as it would outside.
    HangUp,
}

impl Refusal {
    pub(crate) fn malformed(cause: impl Display) -> Refusal {
        Refusal::Answer(StatusCode::BAD_REQUEST, cause.to_string())
    }

    pub(crate) fn forbidden(cause: impl Display) -> Refusal {
        Refusal::Answer(StatusCode::FORBIDDEN, cause.to_string())
    }

    pub(crate) fn bad_gateway(cause: impl Display) -> Refusal {
        Refusal::Answer(StatusCode::BAD_GATEWAY, cause.to_string())
    }

    pub(crate) fn into_response(self) -> Option<Response<Body>> {
        let Refusal::Answer(status, text) = self else {
            return None;
        };
        let body = Full::from(format!("ancho: {text}\n")).map_err(|never| match never {});
        let mut response = Response::new(body.boxed_unsync());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("text/plain; charset=utf-8"),
        );
        if status == StatusCode::BAD_REQUEST {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Some(response)
    }
}
