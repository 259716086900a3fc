//! `sendmsg` and `recvmsg`, which hold addresses and descriptors in memory. Of a batch, as the
//! kernel may too, only the first message is sent or received.

use std::os::fd::{AsFd, OwnedFd, RawFd};

use ancho_sys::cap::child;
use ancho_sys::cap::message::{self, Control, Received};
use ancho_sys::{Sysno, memory};

use super::table::{self, Entry};
use super::verdict::{Change, Delivery};
use super::waiting::{self, Wait};
use super::{Caller, Verdict};
use crate::{ECAPMODE, Errno, Rights, envelope};

/// A larger message is sent or received in part, as if a signal had come.
const MOST_DATA: usize = 16 << 20;
const MOST_CONTROL: usize = 128 << 10;

/// A copy of the caller's `struct msghdr` and its vector.
struct Header {
    thread: i32,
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
    const FLAGS: u64 = 48;
    const BATCH_LENGTH: u64 = 56;

    fn read(caller: &Caller<'_>) -> Result<Header, Errno> {
        let batch = matches!(caller.call, Sysno::sendmmsg | Sysno::recvmmsg);
        let [name, name_length, vector, count, control, control_length] =
            caller.words(caller.args[1])?;
        if count > libc::UIO_MAXIOV as u64 {
            return Err(Errno::MSGSIZE);
        }
        let mut room = MOST_DATA;
        let vector = caller.read(vector, 16 * count as usize)?;
        let vector = vector
            .as_chunks::<8>()
            .0
            .as_chunks()
            .0
            .iter()
            .map(|[start, length]| {
                let length = usize::from_ne_bytes(*length).min(room);
                room -= length;
                (u64::from_ne_bytes(*start), length)
            });
        Ok(Header {
            thread: caller.thread,
            address: caller.args[1],
            batch,
            flags: caller.int(if batch { 3 } else { 2 }) & !libc::MSG_WAITFORONE,
            name: (
                name,
                if name == 0 {
                    0
                } else {
                    (name_length as u32 as usize).min(128)
                },
            ),
            vector: vector.collect(),
            control: (control, control_length as usize),
        })
    }

    fn set(&self, field: u64, bytes: &[u8]) -> Result<(), Errno> {
        memory::write(self.thread, self.address.wrapping_add(field), bytes)
    }

    /// The call's result, for a message of this length.
    fn result(&self, length: usize) -> Result<i64, Errno> {
        if !self.batch {
            return Ok(length as i64);
        }
        self.set(Header::BATCH_LENGTH, &(length as u32).to_ne_bytes())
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
    control: Vec<Control<OwnedFd>>,
    outcome: Option<Result<usize, Errno>>,
}

impl Outgoing {
    /// Sends what fits, and tells whether there is no more to do.
    pub fn push(&mut self) -> bool {
        let sent = self.outcome.and_then(Result::ok).unwrap_or(0);
        let flags = self.header.flags | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        match message::send(
            self.socket.as_fd(),
            &self.name,
            &self.data[sent..],
            &self.control,
            flags,
        ) {
            Ok(more) => {
                self.control.clear();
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
    pub fn result(&self) -> Option<Result<i64, Errno>> {
        if self.outcome == Some(Err(Errno::PIPE)) && self.header.flags & libc::MSG_NOSIGNAL == 0 {
            let _ = child::signal(self.pid, libc::SIGPIPE);
        }
        Some(self.outcome?.and_then(|length| self.header.result(length)))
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
    let mut message = Outgoing {
        socket: caller.copy(caller.int(0))?,
        pid: caller.pid,
        name: caller.read(name.0, name.1)?,
        data: pieces.collect::<Result<Vec<_>, _>>()?.concat(),
        control: outgoing_control(caller, header.control)?,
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
        .result()
        .unwrap_or(Err(Errno::AGAIN))
        .map(Verdict::Return)
}

fn outgoing_control(
    caller: &Caller<'_>,
    (address, length): (u64, usize),
) -> Result<Vec<Control<OwnedFd>>, Errno> {
    if length > MOST_CONTROL {
        return Err(Errno::NOBUFS);
    }
    let seal =
        |number: &RawFd| envelope::seal(caller.copy(*number)?, caller.process.table.limit(*number));
    let translate = |control: Control<RawFd>| {
        // SCTP takes destinations here. Credentials would be checked against the monitor's.
        let credentials =
            control.level == libc::SOL_SOCKET && control.kind == libc::SCM_CREDENTIALS;
        if credentials || control.level == libc::IPPROTO_SCTP && caller.process.sandboxed {
            return Err(Errno::PERM);
        }
        let descriptors = control
            .descriptors
            .iter()
            .map(seal)
            .collect::<Result<_, _>>()?;
        Ok(Control {
            level: control.level,
            kind: control.kind,
            bytes: control.bytes,
            descriptors,
        })
    };
    message::parse(&caller.read(address, length)?)?
        .into_iter()
        .map(translate)
        .collect()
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
    if envelope::is_envelope(socket.as_fd()) {
        return Err(Errno::BADMSG);
    }
    let mut data = vec![0; header.vector.iter().map(|(_, length)| length).sum()];
    let room = header.control.1.min(MOST_CONTROL);
    let mut received = match message::receive(
        socket.as_fd(),
        &mut data,
        room,
        header.flags | libc::MSG_DONTWAIT,
    ) {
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
    let (files, counts) = unpack(&mut received)?;
    if files.is_empty() {
        return describe(&header, received, &counts, &[]).map(Verdict::Return);
    }
    Ok(Verdict::Change(Change::Deliver(Delivery {
        files,
        close_on_exec: header.flags & libc::MSG_CMSG_CLOEXEC != 0,
        finish: Box::new(move |numbers| describe(&header, received, &counts, numbers)),
    })))
}

type Files = Vec<(OwnedFd, Option<Entry>)>;

/// Takes the descriptors out of their envelopes, and counts those of each control message.
fn unpack(received: &mut Received) -> Result<(Files, Vec<usize>), Errno> {
    let counts = received
        .control
        .iter()
        .map(|control| control.descriptors.len())
        .collect();
    let open = |fd| {
        let (file, limit) = envelope::open(fd)?;
        let entry = Entry::arriving(limit, table::exposure(file.as_fd()));
        Ok((file, entry))
    };
    let descriptors = received
        .control
        .iter_mut()
        .flat_map(|control| control.descriptors.drain(..));
    Ok((descriptors.map(open).collect::<Result<_, Errno>>()?, counts))
}

/// Writes everything about a received message but its data.
fn describe(
    header: &Header,
    received: Received,
    counts: &[usize],
    numbers: &[RawFd],
) -> Result<i64, Errno> {
    let lost = if numbers.len() < counts.iter().sum() {
        libc::MSG_CTRUNC
    } else {
        0
    };
    let mut numbers = numbers.iter().copied();
    let control = received
        .control
        .into_iter()
        .zip(counts)
        .filter_map(|(control, count)| {
            let descriptors: Vec<RawFd> = numbers.by_ref().take(*count).collect();
            (*count == 0 || !descriptors.is_empty()).then_some(Control {
                level: control.level,
                kind: control.kind,
                bytes: control.bytes,
                descriptors,
            })
        });
    let mut control = message::encode(&control.collect::<Vec<_>>(), |number| *number);
    control.resize(control.len().next_multiple_of(8).min(header.control.1), 0);
    memory::write(header.thread, header.control.0, &control)?;
    header.set(Header::CONTROL_LENGTH, &control.len().to_ne_bytes())?;
    if header.name.0 != 0 {
        memory::write(
            header.thread,
            header.name.0,
            &received.address[..received.address.len().min(header.name.1)],
        )?;
        header.set(
            Header::NAME_LENGTH,
            &(received.address.len() as u32).to_ne_bytes(),
        )?;
    }
    header.set(Header::FLAGS, &(received.flags | lost).to_ne_bytes())?;
    header.result(received.length)
}
