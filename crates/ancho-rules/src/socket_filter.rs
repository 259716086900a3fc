//! Finding out before the start whether the kernel will take a policy's socket filter.

use std::os::fd::AsFd;

use ancho_plan::Error;
use ancho_policy::{Network, Protocol};
use ancho_sys::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

/// Tries the filter as the agent will use it: on a thread with no capability. One that the kernel
/// refuses would make the program's every `socket` fail.
pub fn check_socket_filter(network: &Network) -> Result<(), Error> {
    let Some(filter) = &network.filter else {
        return Ok(());
    };
    let kind = if network.uses(Protocol::Tcp) {
        SocketType::STREAM
    } else {
        SocketType::DGRAM
    };
    let attempt = || {
        ancho_sys::privilege::drop_capabilities()?;
        let socket =
            rustix::net::socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC, None)?;
        ancho_sys::socket::lock_filter(socket.as_fd(), filter.instructions())
    };
    let result = std::thread::scope(|scope| scope.spawn(attempt).join());
    result.unwrap_or(Err(Errno::IO)).map_err(|errno| {
        Error::cannot("use the socket filter", errno).with_help(match errno {
            Errno::PERM => "this kernel lets only its administrator filter TCP; grant UDP alone, or leave the filter out",
            _ => "it must be classic BPF that ends with a return, and whose jumps stay within it",
        })
    })
}
