//! The entry point of the `message` fuzz target. Requests are decoded and limits kept, but no
//! service is run.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use rustix::net::SendFlags;
use serde::de::DeserializeOwned;

use super::limits::Limits;
use super::{AddressInfo, Group, Host, Request, User};
use crate::Limit;
use crate::channel::Channel;

/// A reply with each shape that a compartment's function might have.
type Reply = Result<(String, Vec<u8>, Option<char>, BTreeMap<u16, Vec<f64>>), (i64, bool)>;

/// Receives `input` from a channel, and decodes each message as all that it could be.
pub fn fuzz(input: &[u8]) {
    let (mut channel, other) = Channel::pair().unwrap();
    channel.longest = 1 << 20;
    let _ = rustix::net::send(OwnedFd::from(other), input, SendFlags::DONTWAIT);
    let mut limits = Limits::default();
    while let Ok(message) = channel.receive_sealed() {
        let bytes = &message.bytes;
        assert!(bytes.len() < input.len());
        decode::<Reply>(bytes);
        decode::<Result<User, i32>>(bytes);
        decode::<Result<Group, i32>>(bytes);
        decode::<Result<Host, i32>>(bytes);
        decode::<Result<Vec<AddressInfo>, i32>>(bytes);
        decode(bytes).inspect(check_label);
        if let Some(request) = decode(bytes) {
            restrict(&mut limits, request);
        }
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}

/// Whatever an envelope's label says, it adds nothing to the limit of an outer one.
fn check_label(stated: &Limit) {
    let outer = Limit::from(crate::Rights::READ | crate::Rights::IOCTL);
    let both = outer.intersection(&Limit::NONE.intersection(stated));
    assert!(outer.rights().contains(both.rights()));
    assert!(both.fcntls().is_empty());
}

/// No request makes the limits allow what they refused.
fn restrict(limits: &mut Limits, request: Request) {
    let Request::Restrict(lists) = request else {
        return;
    };
    let before = limits.clone();
    let _ = limits.restrict(lists.clone());
    for (aspect, items) in lists {
        for item in items {
            assert!(before.allow(aspect, &item) || !limits.allow(aspect, &item));
        }
    }
}
