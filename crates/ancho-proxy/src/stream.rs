//! The kinds of byte stream that the proxy holds.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection that leads to a server.
pub(crate) enum Server {
    Tcp(TcpStream),
    /// Through an upstream proxy that speaks TLS.
    Tls(Stream),
}

impl Server {
    pub(crate) fn as_duplex(&mut self) -> &mut dyn Duplex {
        match self {
            Server::Tcp(stream) => stream,
            Server::Tls(stream) => stream,
        }
    }
}

/// Any stream, with the bytes that were read from it already put back.
pub(crate) struct Stream {
    unread: Bytes,
    inner: Box<dyn Duplex>,
}

impl Stream {
    pub(crate) fn new(inner: impl Duplex + 'static) -> Stream {
        Stream::rewound(Vec::new(), inner)
    }

    pub(crate) fn rewound(unread: Vec<u8>, inner: impl Duplex + 'static) -> Stream {
        Stream {
            unread: unread.into(),
            inner: Box::new(inner),
        }
    }
}

impl From<Server> for Stream {
    fn from(server: Server) -> Stream {
        match server {
            Server::Tcp(stream) => Stream::new(stream),
            Server::Tls(stream) => stream,
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..length]);
            self.unread.advance(length);
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(
            match ready!(Pin::new(&mut self.inner).poll_read(context, buffer)) {
                // Many end TLS with no `close_notify`. HTTP's own framing shows what was cut short.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
                result => result,
            },
        )
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
