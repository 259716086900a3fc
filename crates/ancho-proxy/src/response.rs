//! An answer from a host that gets a secret: whatever echoes the value shows the placeholder.

use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::Response;
use hyper::body::{Body as _, Bytes, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, TRANSFER_ENCODING};

use crate::BoxError;
use crate::refusal::Refusal;
use crate::request::is_word;
use crate::scrub::Scrubber;

pub(crate) type Body = UnsyncBoxBody<Bytes, BoxError>;

/// This much inflates to at most about a megabyte.
const INFLATED_AT_ONCE: usize = 1024;

/// A server may compress an answer though it was asked not to.
enum Inflater {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Zlib(ZlibDecoder<Vec<u8>>),
}

impl Inflater {
    fn of(headers: &HeaderMap) -> Result<Option<Inflater>, Refusal> {
        let transfer = headers.get_all(TRANSFER_ENCODING).iter();
        let mut transfer = transfer.filter(|it| !is_word(it, "chunked"));
        let codings = headers.get_all(CONTENT_ENCODING).iter();
        let codings: Vec<_> = codings
            .filter(|it| !it.is_empty() && !is_word(it, "identity"))
            .collect();
        match (&codings[..], transfer.next()) {
            ([], None) => Ok(None),
            ([only], None) if is_word(only, "gzip") || is_word(only, "x-gzip") => {
                Ok(Some(Inflater::Gzip(MultiGzDecoder::new(Vec::new()))))
            }
            ([only], None) if is_word(only, "deflate") => {
                Ok(Some(Inflater::Zlib(ZlibDecoder::new(Vec::new()))))
            }
            _ => Err(Refusal::bad_gateway(
                "the answer is encoded, unasked, in a way that could hide the secret",
            )),
        }
    }

    /// Takes the next piece, or with `None` checks that the stream is whole.
    fn inflate(&mut self, piece: Option<&[u8]>) -> std::io::Result<Bytes> {
        let inflated = match self {
            Inflater::Gzip(gzip) => {
                match piece {
                    Some(piece) => gzip.write_all(piece).and_then(|()| gzip.flush())?,
                    None => gzip.try_finish()?,
                }
                gzip.get_mut()
            }
            Inflater::Zlib(zlib) => {
                match piece {
                    Some(piece) => zlib.write_all(piece).and_then(|()| zlib.flush())?,
                    None => zlib.try_finish()?,
                }
                zlib.get_mut()
            }
        };
        Ok(std::mem::take(inflated).into())
    }
}

pub(crate) fn scrub_headers(scrubber: &Scrubber, headers: &mut HeaderMap) {
    let whole = |bytes: &[u8]| scrubber.whole(Bytes::copy_from_slice(bytes));
    let names = headers
        .keys()
        .filter(|name| whole(name.as_ref()) != name.as_str());
    for name in names.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    for value in headers.values_mut() {
        let scrubbed = HeaderValue::from_maybe_shared(whole(value.as_bytes()));
        *value = scrubbed.unwrap_or(HeaderValue::from_static(""));
    }
}

pub(crate) fn scrub(
    response: Response<Incoming>,
    scrubber: Scrubber,
) -> Result<Response<Body>, Refusal> {
    let (old, body) = response.into_parts();
    // A new one has no extension, such as the header names as the server spelled them.
    let mut head = Response::new(()).into_parts().0;
    (head.status, head.version, head.headers) = (old.status, old.version, old.headers);
    if let Some(reason) = old.extensions.get::<ReasonPhrase>()
        && let Ok(reason) = ReasonPhrase::try_from(scrubber.whole(reason.clone().into()))
    {
        head.extensions.insert(reason);
    }
    scrub_headers(&scrubber, &mut head.headers);
    if body.is_end_stream() {
        return Ok(Response::from_parts(
            head,
            body.map_err(Into::into).boxed_unsync(),
        ));
    }
    let inflater = Inflater::of(&head.headers)?;
    if inflater.is_some() {
        head.headers.remove(CONTENT_ENCODING);
    }
    if inflater.is_some() || !scrubber.keeps_length() {
        head.headers.remove(CONTENT_LENGTH);
    }
    let body = Scrubbed {
        inner: Some(body),
        inflater,
        compressed: Bytes::new(),
        scrubber,
        trailers: None,
    };
    Ok(Response::from_parts(head, body.boxed_unsync()))
}

struct Scrubbed {
    /// `None` once its data has ended.
    inner: Option<Incoming>,
    inflater: Option<Inflater>,
    /// What is yet to be inflated.
    compressed: Bytes,
    scrubber: Scrubber,
    trailers: Option<HeaderMap>,
}

impl Scrubbed {
    /// The next data, which may be empty, or `None` at its end.
    fn poll_data(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BoxError>> {
        let Some(inner) = &mut self.inner else {
            return Poll::Ready(Ok(None));
        };
        if let Some(inflater) = &mut self.inflater
            && !self.compressed.is_empty()
        {
            let piece = self
                .compressed
                .split_to(self.compressed.len().min(INFLATED_AT_ONCE));
            return Poll::Ready(Ok(Some(
                self.scrubber.push(inflater.inflate(Some(&piece))?),
            )));
        }
        let frame = ready!(Pin::new(inner).poll_frame(context)).transpose()?;
        Poll::Ready(Ok(Some(match frame.map(Frame::into_data) {
            Some(Ok(data)) if self.inflater.is_some() => {
                self.compressed = data;
                Bytes::new()
            }
            Some(Ok(data)) => self.scrubber.push(data),
            end => {
                self.trailers = end.and_then(|it| it.err()?.into_trailers().ok());
                self.inner = None;
                let last = self
                    .inflater
                    .as_mut()
                    .map(|it| it.inflate(None))
                    .transpose()?;
                let last = self.scrubber.push(last.unwrap_or_default());
                [last, self.scrubber.finish()].concat().into()
            }
        })))
    }
}

impl hyper::body::Body for Scrubbed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while let Some(data) = ready!(self.poll_data(context))? {
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(self.trailers.take().map(|mut trailers| {
            scrub_headers(&self.scrubber, &mut trailers);
            Ok(Frame::trailers(trailers))
        }))
    }
}
