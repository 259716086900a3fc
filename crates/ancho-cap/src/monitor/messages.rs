//! `sendmsg` and `recvmsg`, which hold addresses and descriptors in memory. Of a batch, as the
//! kernel may too, only the first message is sent or received.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use ancho_sys::Sysno;
use ancho_sys::socket::{self, Received};

use super::remote::Remote;
use super::table::{self, Entry};
use super::verdict::{Change, Delivery};
use super::waiting::{self, Wait};
use super::{Caller, Verdict};
use crate::sys::{child, message};
use crate::{ECAPMODE, Errno, Limit, Rights, envelope};

/// A larger message is sent or received in part, as if a signal had come.
const MOST_DATA: usize = 16 << 20;
const MOST_CONTROL: usize = 128 << 10;

/// A copy of the caller's `struct msghdr` and its vector.
struct Header {
    address: u64,
    batch: bool,
    flags: i32,
    name: (u64, usize),
    vector: Vec<(u64, usize)>,
    control: (u64, usize),
}

impl Header {
    const NAME_LENGTH: u64 = 8;
    const CONTROL_LENGTH: u64 = 40;
    const BATCH_LENGTH: u64 = 56;

    fn read(caller: &Caller<'_>) -> Result<Header, Errno> {
        let batch = matches!(caller.call, Sysno::sendmmsg | Sysno::recvmmsg);
        let [name, name_length, vector, count, control, control_length] =
            caller.words(caller.args[1])?;
        if count > libc::UIO_MAXIOV as u64 {
            return Err(Errno::MSGSIZE);
        }
        let (mut room, mut pieces) = (MOST_DATA, Vec::new());
        let vector = caller.read(vector, 16 * count as usize)?;
        for [start, length] in vector.as_chunks::<8>().0.as_chunks().0 {
            let length = usize::from_ne_bytes(*length).min(room);
            room -= length;
            pieces.push((u64::from_ne_bytes(*start), length));
        }
        let name_length = if name == 0 { 0 } else { name_length as u32 };
        Ok(Header {
            address: caller.args[1],
            batch,
            flags: caller.int(if batch { 3 } else { 2 }) & !libc::MSG_WAITFORONE,
            name: (name, name_length.min(128) as usize),
            vector: pieces,
            control: (control, control_length as usize),
        })
    }

    fn set(&self, remote: &Remote<'_>, field: u64, bytes: &[u8]) -> Result<(), Errno> {
        remote.write(self.address.wrapping_add(field), bytes)
    }

    /// The call's result, for a message of this length.
    fn result(&self, remote: &Remote<'_>, length: usize) -> Result<i64, Errno> {
        if !self.batch {
            return Ok(length as i64);
        }
        self.set(remote, Header::BATCH_LENGTH, &(length as u32).to_ne_bytes())
            .map(|()| 1)
    }
}

fn is_empty_batch(caller: &Caller<'_>) -> bool {
    matches!(caller.call, Sysno::sendmmsg | Sysno::recvmmsg) && caller.int(2) == 0
}

/// A message that the monitor is sending.
pub(crate) struct Outgoing {
    pub socket: OwnedFd,
    header: Header,
    pid: i32,
    name: Vec<u8>,
    data: Vec<u8>,
    control: Vec<u8>,
    /// The descriptors whose numbers are in `control`.
    files: Vec<OwnedFd>,
    outcome: Option<Result<usize, Errno>>,
}

impl Outgoing {
    /// Sends what fits, and tells whether there is no more to do.
    pub fn push(&mut self) -> bool {
        let sent = self.outcome.and_then(Result::ok).unwrap_or(0);
        let flags = self.header.flags | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let (fd, data) = (self.socket.as_fd(), &self.data[sent..]);
        match socket::send(fd, &self.name, data, &self.control, flags) {
            Ok(more) => {
                self.control.clear();
                self.files.clear();
                self.outcome = Some(Ok(sent + more));
                sent + more >= self.data.len()
            }
            Err(Errno::AGAIN) => false,
            Err(errno) => {
                self.outcome.get_or_insert(Err(errno));
                true
            }
        }
    }

    /// The call's result, unless nothing has happened yet.
    pub fn result(&self, remote: &Remote<'_>) -> Option<Result<i64, Errno>> {
        if self.outcome == Some(Err(Errno::PIPE)) && self.header.flags & libc::MSG_NOSIGNAL == 0 {
            let _ = child::signal(self.pid, libc::SIGPIPE);
        }
        Some(
            self.outcome?
                .and_then(|length| self.header.result(remote, length)),
        )
    }
}

pub(crate) fn send(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    caller.require(0, Rights::SEND)?;
    if is_empty_batch(caller) || !caller.process.sandboxed && caller.process.table.is_empty() {
        return Ok(Verdict::Proceed);
    }
    let header = Header::read(caller)?;
    let name = if header.name.1 == 0 {
        (0, 0)
    } else {
        header.name
    };
    if name.1 != 0 {
        if caller.process.sandboxed {
            return Err(ECAPMODE);
        }
        caller.require(0, Rights::CONNECT)?;
    }
    if let ([(start, length)], 0, false) = (&header.vector[..], header.control.1, header.batch) {
        let args = [
            caller.args[0],
            *start,
            *length as u64,
            header.flags as u64,
            name.0,
            name.1 as u64,
        ];
        return Ok(Verdict::Rewrite(Sysno::sendto, args));
    }
    let pieces = header
        .vector
        .iter()
        .map(|(start, length)| caller.read(*start, *length));
    let socket = caller.copy(caller.int(0))?;
    let (control, files) = outgoing_control(caller, header.control)?;
    let mut message = Outgoing {
        socket,
        pid: caller.pid,
        name: caller.read(name.0, name.1)?,
        data: pieces.collect::<Result<Vec<_>, _>>()?.concat(),
        control,
        files,
        header,
        outcome: None,
    };
    let identity = caller.impersonate()?;
    let done = message.push();
    drop(identity);
    if !done && waiting::blocks(&message.socket, message.header.flags) {
        return Ok(Verdict::Park(Wait::sending(message)));
    }
    message
        .result(&caller.remote)
        .unwrap_or(Err(Errno::AGAIN))
        .map(Verdict::Return)
}

/// The caller's control data with the monitor's own descriptors in it, and those descriptors.
fn outgoing_control(
    caller: &Caller<'_>,
    (address, length): (u64, usize),
) -> Result<(Vec<u8>, Vec<OwnedFd>), Errno> {
    if length > MOST_CONTROL {
        return Err(Errno::NOBUFS);
    }
    let (mut control, mut files) = (Vec::new(), Vec::new());
    for message in socket::parse_control(&caller.read(address, length)?)? {
        match (message.level, message.kind) {
            // They would be checked against the monitor's.
            (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => return Err(Errno::PERM),
            // These name destinations or source routes.
            (libc::IPPROTO_SCTP, _)
            | (libc::SOL_IP, libc::IP_RETOPTS)
            | (libc::SOL_IPV6, libc::IPV6_RTHDR | libc::IPV6_2292RTHDR)
                if caller.process.sandboxed =>
            {
                return Err(ECAPMODE);
            }
            _ => {}
        }
        let mut data = message.data.to_vec();
        if let Some(numbers) = message::numbers(&message) {
            data.clear();
            for number in numbers {
                let (file, limit) = (caller.copy(number)?, caller.process.table.limit(number));
                let file = envelope::seal(file.as_fd(), limit)?.unwrap_or(file);
                data.extend(file.as_raw_fd().to_ne_bytes());
                files.push(file);
            }
        }
        socket::encode_control(&mut control, message.level, message.kind, &data);
    }
    Ok((control, files))
}

pub(crate) fn receive(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    caller.require(0, Rights::RECV)?;
    if is_empty_batch(caller) {
        return Ok(Verdict::Proceed);
    }
    let socket = match caller.copy(caller.int(0)) {
        // Then it is a receiver like any that has no monitor, and gets the envelopes.
        Err(Errno::PERM) if !caller.process.sandboxed => return Ok(Verdict::Proceed),
        socket => socket?,
    };
    let header = Header::read(caller)?;
    // What is taken out of an envelope has the envelope's limit.
    let mut outer = Limit::NONE;
    if envelope::is_envelope(socket.as_fd()) {
        (_, outer) = envelope::open(rustix::io::dup(&socket)?)?;
    }
    let mut data = vec![0; header.vector.iter().map(|(_, length)| length).sum()];
    let room = header.control.1.min(MOST_CONTROL);
    let flags = header.flags | libc::MSG_DONTWAIT;
    let (received, sealed) = match message::receive(socket.as_fd(), &mut data, room, flags) {
        Err(Errno::AGAIN) if waiting::blocks(&socket, header.flags) => {
            return Ok(Verdict::Park(Wait::readable(socket)));
        }
        received => received?,
    };
    let mut rest = &data[..received.length.min(data.len())];
    for (start, length) in &header.vector {
        let piece;
        (piece, rest) = rest.split_at(rest.len().min(*length));
        caller.write(*start, piece)?;
    }
    let mut files = Vec::new();
    for fd in sealed {
        let (file, limit) = envelope::open(fd)?;
        let entry = Entry::new(limit.intersection(&outer), table::exposure(file.as_fd()));
        files.push((file, entry));
    }
    if files.is_empty() {
        return describe(&caller.remote, &header, &received, &[]).map(Verdict::Return);
    }
    Ok(Verdict::Change(Change::Deliver(Delivery {
        files,
        close_on_exec: header.flags & libc::MSG_CMSG_CLOEXEC != 0,
        finish: Box::new(move |remote, numbers| describe(remote, &header, &received, numbers)),
    })))
}

/// Writes everything about a received message but its data. The caller has been given its
/// descriptors as `numbers`, which are fewer if it had no room.
fn describe(
    remote: &Remote<'_>,
    header: &Header,
    received: &Received,
    numbers: &[RawFd],
) -> Result<i64, Errno> {
    let (mut control, mut flags) = (Vec::new(), received.flags);
    let mut numbers = numbers.iter();
    for message in socket::parse_control(&received.control)? {
        let mut data = message.data.to_vec();
        if let Some(own) = message::numbers(&message) {
            let given = numbers
                .by_ref()
                .take(own.iter().filter(|fd| **fd >= 0).count());
            data = given.flat_map(|number| number.to_ne_bytes()).collect();
            if data.len() < message.data.len() {
                flags |= libc::MSG_CTRUNC;
            }
            if data.is_empty() {
                continue;
            }
        }
        socket::encode_control(&mut control, message.level, message.kind, &data);
    }
    control.resize(control.len().next_multiple_of(8).min(header.control.1), 0);
    remote.write(header.control.0, &control)?;
    if header.name.0 != 0 {
        let sender = &received.sender;
        remote.write(header.name.0, &sender[..sender.len().min(header.name.1)])?;
        header.set(
            remote,
            Header::NAME_LENGTH,
            &(sender.len() as u32).to_ne_bytes(),
        )?;
    }
    // `msg_flags` follows `msg_controllen`.
    let fields = [&control.len().to_ne_bytes()[..], &flags.to_ne_bytes()].concat();
    header.set(remote, Header::CONTROL_LENGTH, &fields)?;
    header.result(remote, received.length)
}
