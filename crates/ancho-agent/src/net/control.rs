//! The control messages of a delegated send, checked and written afresh.

use std::os::fd::{AsRawFd, OwnedFd};

use ancho_sys::Errno;
use ancho_sys::socket::{ControlMessage, MOST_DESCRIPTORS, encode_control, parse_control};

use super::address::field;
use crate::{Caller, Result};

/// The kernel's default for `optmem_max`.
const LONGEST: usize = 20_480;

/// Messages that mean the same from any process, and cannot send a packet elsewhere.
const HARMLESS: &[(i32, i32)] = &[
    (libc::SOL_SOCKET, libc::SO_TIMESTAMPING),
    (libc::SOL_SOCKET, libc::SO_TIMESTAMPING_NEW),
    (libc::SOL_SOCKET, libc::SCM_TXTIME),
    // SCM_TS_OPT_ID
    (libc::SOL_SOCKET, 81),
    // The agent has no more privilege for these than the caller.
    (libc::SOL_SOCKET, libc::SO_PRIORITY),
    (libc::SOL_SOCKET, libc::SO_MARK),
    (libc::SOL_IP, libc::IP_PKTINFO),
    (libc::SOL_IP, libc::IP_TOS),
    (libc::SOL_IP, libc::IP_TTL),
    (libc::SOL_IPV6, libc::IPV6_PKTINFO),
    (libc::SOL_IPV6, libc::IPV6_2292PKTINFO),
    (libc::SOL_IPV6, libc::IPV6_2292HOPLIMIT),
    (libc::SOL_IPV6, libc::IPV6_TCLASS),
    (libc::SOL_IPV6, libc::IPV6_HOPLIMIT),
    (libc::SOL_IPV6, libc::IPV6_DONTFRAG),
    (libc::SOL_UDP, libc::UDP_SEGMENT),
    // TLS_SET_RECORD_TYPE
    (libc::SOL_TLS, 1),
];

/// Messages that can send a packet to another host first.
const DETOURS: &[(i32, i32)] = &[
    (libc::SOL_IP, libc::IP_RETOPTS),
    (libc::SOL_IPV6, libc::IPV6_RTHDR),
    (libc::SOL_IPV6, libc::IPV6_2292RTHDR),
];

/// The type that any other message is sent with. No kernel knows it, so the socket ignores or
/// refuses the message, as it does with all that are unknown at that level.
const MEANINGLESS: i32 = i32::MAX;

#[derive(Default)]
pub(super) struct Control {
    pub(super) bytes: Vec<u8>,
    /// The caller's files, under the numbers that `bytes` holds.
    descriptors: Vec<OwnedFd>,
}

impl Control {
    pub(super) fn read(caller: &Caller, (pointer, length): (u64, usize)) -> Result<Control> {
        if length > LONGEST {
            return Err(Errno::NOBUFS);
        }
        let (mut control, mut given) = (Control::default(), vec![0; length]);
        if length > 0 {
            caller.read_into(pointer, &mut given)?;
        }
        for ControlMessage { level, kind, data } in parse_control(&given)? {
            let mut data = data.to_vec();
            let kind = control.translate(caller, level, kind, &mut data)?;
            encode_control(&mut control.bytes, level, kind, &data);
        }
        Ok(control)
    }

    /// Rewrites one message's data as the agent must send it, and gives the type to send it with.
    fn translate(
        &mut self,
        caller: &Caller,
        level: i32,
        kind: i32,
        data: &mut [u8],
    ) -> Result<i32> {
        match (level, kind) {
            (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                for number in data.as_chunks_mut().0 {
                    if self.descriptors.len() == MOST_DESCRIPTORS {
                        return Err(Errno::INVAL);
                    }
                    let fd = caller.fetch(i32::from_ne_bytes(*number))?;
                    *number = fd.as_raw_fd().to_ne_bytes();
                    self.descriptors.push(fd);
                }
            }
            // The kernel lets a sender name no process but itself, and checks the user and group.
            (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => {
                if data.len() != size_of::<libc::ucred>() {
                    return Err(Errno::INVAL);
                }
                let named = i32::from_ne_bytes(field(data, 0)?).to_string();
                if caller.status()?.words("NStgid").last() != Some(&named) {
                    return Err(Errno::PERM);
                }
                data[..4].copy_from_slice(&std::process::id().to_ne_bytes());
            }
            other if HARMLESS.contains(&other) => {}
            other if DETOURS.contains(&other) => return Err(Errno::PERM),
            _ => return Ok(MEANINGLESS),
        }
        Ok(kind)
    }
}
