//! The one request of a terminal that opens a file.

use std::os::fd::AsFd;

use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};

use super::open::{Opening, open_existing};
use crate::Result;
use crate::call::{Call, Reply};

/// `TIOCGPTPEER`. It is decided as an open of the pty by its name would be.
pub(crate) fn open_peer(call: &Call) -> Result<Reply> {
    let master = call.identify(call.fetch(call.int(0))?)?;
    if rustix::fs::fcntl_getfl(&master.fd)?.contains(OFlags::PATH) {
        return Err(Errno::BADF);
    } else if !master.is_pty_factory() {
        return Err(match rustix::termios::isatty(&master.fd) {
            true => Errno::IO,
            false => Errno::NOTTY,
        });
    }
    let peer = call.identify(ancho_sys::file::pty_peer(master.fd.as_fd())?)?;
    open_existing(call, peer, Opening::new(call.flags(2), Mode::empty()))
}
