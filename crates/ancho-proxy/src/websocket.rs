//! A WebSocket that has been opened (RFC 6455). A server's frames are scrubbed of any secret.

use std::io;

use hyper::body::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::relay::{copy, copy_both_ways};
use crate::scrub::Scrubber;
use crate::stream::Stream;

const FINAL: u8 = 0x80;
/// These say that an extension, such as compression, has changed the payload.
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;
const LONGEST_CONTROL: usize = 125;
/// A longer frame is passed on as several fragments.
const LONGEST_FRAME: u64 = 1 << 20;

/// `progress` is called as the client's bytes are passed on, and dropped at their end.
pub(crate) async fn carry(
    client: OnUpgrade,
    server: OnUpgrade,
    scrubber: Option<Scrubber>,
    progress: impl Fn(),
) {
    let Ok((client, server)) = tokio::try_join!(client, server) else {
        return;
    };
    let [client, server] = [client, server].map(|it| Stream::new(TokioIo::new(it)));
    let Some(scrubber) = scrubber else {
        return copy_both_ways(client, server, progress).await;
    };
    let (from_client, to_client) = tokio::io::split(client);
    let (from_server, to_server) = tokio::io::split(server);
    let download = scrub_frames(BufReader::new(from_server), to_client, scrubber);
    let _ = tokio::try_join!(copy(from_client, to_server, progress), download);
}

async fn scrub_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut scrubber: Scrubber,
) -> io::Result<()> {
    while let Ok(mut kind) = from.read_u8().await {
        let mut left = match from.read_u8().await? {
            second if second & MASKED != 0 || kind & RESERVED != 0 => break,
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            length => length.into(),
        };
        if kind & CONTROL != 0 {
            if left > LONGEST_CONTROL as u64 {
                break;
            }
            let mut payload = scrubber.whole(read(&mut from, left).await?);
            payload.truncate(LONGEST_CONTROL);
            write_frame(&mut to, kind, &payload).await?;
            continue;
        }
        while left > LONGEST_FRAME {
            let payload = scrubber.push(read(&mut from, LONGEST_FRAME).await?);
            write_frame(&mut to, kind & !FINAL, &payload).await?;
            // The opcode of each later fragment is zero.
            (kind, left) = (kind & FINAL, left - LONGEST_FRAME);
        }
        let mut payload = scrubber.push(read(&mut from, left).await?);
        if kind & FINAL != 0 {
            payload = [payload, scrubber.finish()].concat().into();
        }
        write_frame(&mut to, kind, &payload).await?;
    }
    to.shutdown().await
}

async fn read(from: &mut (impl AsyncRead + Unpin), length: u64) -> io::Result<Bytes> {
    let mut payload = vec![0; length as usize];
    from.read_exact(&mut payload).await?;
    Ok(payload.into())
}

async fn write_frame(
    to: &mut (impl AsyncWrite + Unpin),
    kind: u8,
    payload: &[u8],
) -> io::Result<()> {
    let mut frame = vec![kind];
    match payload.len() {
        length @ ..126 => frame.push(length as u8),
        length @ ..0x1_0000 => frame.extend([&[126][..], &(length as u16).to_be_bytes()].concat()),
        length => frame.extend([&[127][..], &(length as u64).to_be_bytes()].concat()),
    }
    frame.extend(payload);
    to.write_all(&frame).await?;
    to.flush().await
}
