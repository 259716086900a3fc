//! What passes between the agent and a plug-in's process: a greeting, and then questions, each of
//! which is answered with whether the call is allowed.

use std::os::unix::ffi::OsStrExt;

use ancho_policy::rule::Call;
use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The calls that the plug-in names, or why it could not be loaded.
pub(super) type Greeting = Result<Vec<String>, String>;

/// What a plug-in is told of a call. `<ancho/rule.h>` describes each field.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Question {
    pub(super) name: Vec<u8>,
    pub(super) number: i32,
    pub(super) pid: i32,
    pub(super) tid: i32,
    pub(super) args: [u64; 6],
    pub(super) path: Option<Vec<u8>>,
    pub(super) flags: u32,
    pub(super) access: u32,
    pub(super) address: Option<Vec<u8>>,
    pub(super) argv: Vec<Vec<u8>>,
}

impl Question {
    pub(super) fn about(call: &Call<'_>) -> Question {
        // An abstract socket's name may hold a NUL, which would cut a C string short.
        let address = call.address.map(|it| it.to_string().replace('\0', "@"));
        Question {
            name: call.name.into(),
            number: call.number,
            pid: call.process,
            tid: call.thread,
            args: call.args,
            path: call.path.map(|path| path.as_os_str().as_bytes().into()),
            flags: call.flags,
            access: u32::from(call.reads) | u32::from(call.writes) << 1,
            address: address.map(String::into_bytes),
            argv: call
                .arguments
                .iter()
                .map(|it| it.as_bytes().into())
                .collect(),
        }
    }
}

pub(super) fn send(channel: &Channel, message: &impl Serialize) -> Result<(), Errno> {
    let bytes = postcard::to_allocvec(message).or(Err(Errno::BADMSG))?;
    channel.send(&bytes, &[])
}

pub(super) fn receive<T: DeserializeOwned>(channel: &Channel) -> Result<T, Errno> {
    postcard::from_bytes(&channel.receive()?.bytes).or(Err(Errno::BADMSG))
}
