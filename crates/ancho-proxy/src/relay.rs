//! Passing bytes between a sandbox's connection and a server's, unread.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::Duration;

use rustix::net::{Shutdown, sockopt};
use rustix::pipe::{PipeFlags, SpliceFlags, splice};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use crate::lock;
use crate::stream::{Server, Stream};
use crate::uploads::Open;

const PIPE_SIZE: usize = 256 << 10;
const MOST_SPARE_PIPES: usize = 8;
const BUFFER_SIZE: usize = 16 << 10;

/// Empty pipes. A connection holds one only while bytes are on their way, so an idle one is cheap.
static SPARE_PIPES: Mutex<Vec<(OwnedFd, OwnedFd)>> = Mutex::new(Vec::new());

/// Sends the server what was `read` from the client already, then all else, until both have ended.
pub(crate) async fn relay(client: TcpStream, mut server: Server, read: Vec<u8>, open: Open) {
    let sending = open.0.sending();
    drop(open);
    let sent = server.as_duplex().write_all(&read).await;
    if sent.and(server.as_duplex().flush().await).is_err() {
        return reset(&client);
    }
    drop(read);
    let server = match server {
        Server::Tcp(server) => server,
        Server::Tls(server) => {
            let progress = move || sending.note_progress();
            return copy_both_ways(Stream::new(client), server, progress).await;
        }
    };
    let upload = splice_all(&client, &server, move || sending.note_progress());
    if tokio::try_join!(upload, splice_all(&server, &client, || ())).is_err() {
        reset(&client);
        reset(&server);
    }
}

/// Has the socket's peer see `ECONNRESET` when it is closed, and not an end that looks whole.
pub(crate) fn reset(socket: &TcpStream) {
    let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
}

fn take_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    if let Some(pipe) = lock(&SPARE_PIPES).pop() {
        return Ok(pipe);
    }
    let pipe = rustix::pipe::pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC)?;
    // A user who has used up the allowance for pipes gets a smaller one.
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe.1, PIPE_SIZE);
    Ok(pipe)
}

fn return_pipe(pipe: (OwnedFd, OwnedFd)) {
    let mut spare = lock(&SPARE_PIPES);
    if spare.len() < MOST_SPARE_PIPES {
        spare.push(pipe);
    }
}

/// Moves bytes within the kernel, and passes their end on. It is no error if `to` stops taking
/// them, since what that has sent must still be passed on the other way.
async fn splice_all(from: &TcpStream, to: &TcpStream, progress: impl Fn()) -> io::Result<()> {
    let flags = SpliceFlags::NONBLOCK;
    loop {
        let filled = from.async_io(Interest::READABLE, || {
            let pipe = take_pipe()?;
            match splice(from, None, &pipe.1, None, PIPE_SIZE, flags) {
                Ok(length) => Ok((pipe, length)),
                Err(errno) => {
                    return_pipe(pipe);
                    Err(errno.into())
                }
            }
        });
        let (pipe, mut left) = filled.await?;
        if left == 0 {
            return_pipe(pipe);
            let _ = rustix::net::shutdown(to, Shutdown::Write);
            return Ok(());
        }
        while left > 0 {
            let drain = || Ok(splice(&pipe.0, None, to, None, left, flags)?);
            let Ok(drained) = to.async_io(Interest::WRITABLE, drain).await else {
                return Ok(());
            };
            left -= drained;
            progress();
        }
        return_pipe(pipe);
    }
}

/// The same for streams that the kernel cannot join.
pub(crate) async fn copy_both_ways(client: Stream, server: Stream, progress: impl Fn()) {
    let (from_client, to_client) = tokio::io::split(client);
    let (from_server, to_server) = tokio::io::split(server);
    let upload = copy(from_client, to_server, progress);
    let _ = tokio::try_join!(upload, copy(from_server, to_client, || ()));
}

pub(crate) async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    progress: impl Fn(),
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_SIZE);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
        progress();
    }
    // Its peer may have closed already, and the other direction still have bytes to pass on.
    let _ = to.shutdown().await;
    Ok(())
}
