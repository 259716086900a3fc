//! TCP and UDP sockets. Unix sockets are left out, since their addresses are paths.

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ancho_policy::Rights;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::eval::{Builtin, Call, constant, function};
use crate::fault::Result;
use crate::object::{Descriptor, Object, new_descriptor};
use crate::syntax::Kind;
use crate::value::{Capability, PrivilegeSet, Shared, Value};

const INET: i64 = 2;
const INET6: i64 = 10;
const STREAM: i64 = 1;
const DATAGRAM: i64 = 2;
/// Holds any datagram.
const RECEIVE_SIZE: usize = 1 << 16;
const BACKLOG: i32 = 128;

pub const BUILTINS: &[Builtin] = &[
    constant("af-inet", |_| Ok(Value::Integer(INET))),
    constant("af-inet6", |_| Ok(Value::Integer(INET6))),
    constant("sock-stream", |_| Ok(Value::Integer(STREAM))),
    constant("sock-dgram", |_| Ok(Value::Integer(DATAGRAM))),
    function("create-socket", 3, 3, create),
    function("socket-bind", 3, 3, bind),
    function("socket-connect", 3, 3, |call| {
        Ok(net::connect(&*socket(call, Rights::CONNECT)?, &address(call, 1)?)?.into())
    }),
    function("socket-listen", 1, 1, listen),
    function("socket-accept", 1, 1, accept),
    function("socket-send", 2, 2, send),
    function("socket-recv", 1, 1, receive),
    function("socket-poll", 2, 2, poll),
    function("socket-shutdown", 1, 1, |call| {
        Ok(net::shutdown(&*socket(call, Rights::SEND)?, net::Shutdown::Write)?.into())
    }),
    function("socket-address", 1, 1, |call| {
        let name = net::getsockname(&*socket(call, Rights::empty())?)?;
        let address = SocketAddr::try_from(name)?;
        let (host, port) = (address.ip().to_string(), address.port().into());
        Ok(Value::from_iter([
            Value::string(host),
            Value::Integer(port),
        ]))
    }),
];

fn holder(call: &Call, right: Rights) -> Result<Capability> {
    call.capability(0, &[Kind::Socket], right)
}

fn socket(call: &Call, right: Rights) -> Result<Arc<File>> {
    holder(call, right)?.descriptor()?.file()
}

fn address(call: &Call, index: usize) -> Result<SocketAddr> {
    let host = String::from_utf8_lossy(&call.text(index)?).parse::<IpAddr>();
    let host = host.map_err(|_| call.wrong(index, "a numeric address such as \"127.0.0.1\""))?;
    Ok(SocketAddr::new(
        host,
        call.bounded(index + 1, "a port from 0 to 65535")?,
    ))
}

fn create(call: &mut Call) -> Result<Value> {
    let factory = call.capability(0, &[Kind::SocketFactory], Rights::empty())?;
    let numbers = (call.integer(1)?, call.integer(2)?);
    let complaint = || {
        format!(
            "this socket factory does not make sockets of family {} and type {}",
            numbers.0, numbers.1
        )
    };
    factory.demand(|set| set.allows_socket(numbers.0, numbers.1), complaint)?;
    let family = match numbers.0 {
        INET => AddressFamily::INET,
        INET6 => AddressFamily::INET6,
        _ => return Err(call.wrong(1, "af-inet or af-inet6")),
    };
    let socket_type = match numbers.1 {
        STREAM => SocketType::STREAM,
        DATAGRAM => SocketType::DGRAM,
        _ => return Err(call.wrong(2, "sock-stream or sock-dgram")),
    };
    let socket =
        new_descriptor(|| net::socket_with(family, socket_type, SocketFlags::CLOEXEC, None))?;
    // Lets a server start again at once. For datagrams it would share another program's port.
    net::sockopt::set_socket_reuseaddr(&socket, socket_type == SocketType::STREAM)?;
    let socket = Object::Socket(Descriptor::new(socket), false.into());
    let pass = |set: &Shared<PrivilegeSet>| PrivilegeSet::of(set.rights | Rights::CLOSE);
    Ok(factory.derive(socket, pass).into())
}

fn bind(call: &mut Call) -> Result<Value> {
    let socket = holder(call, Rights::BIND)?;
    net::bind(&*socket.descriptor()?.file()?, &address(call, 1)?)?;
    if let Object::Socket(_, is_bound) = socket.object() {
        is_bound.store(true, SeqCst);
    }
    Ok(Value::Void)
}

fn listen(call: &mut Call) -> Result<Value> {
    let socket = holder(call, Rights::LISTEN)?;
    // The kernel binds an unbound socket that listens, to every address. Its port does not tell
    // whether it is bound, since a failed connection leaves one behind.
    if !matches!(socket.object(), Object::Socket(_, is_bound) if is_bound.load(SeqCst)) {
        holder(call, Rights::BIND)?;
    }
    Ok(net::listen(&*socket.descriptor()?.file()?, BACKLOG)?.into())
}

fn accept(call: &mut Call) -> Result<Value> {
    let listener = holder(call, Rights::ACCEPT)?;
    let socket = listener.descriptor()?.file()?;
    let connection =
        new_descriptor(|| retry_on_intr(|| net::accept_with(&*socket, SocketFlags::CLOEXEC)))?;
    let connection = Object::Socket(Descriptor::new(connection), false.into());
    Ok(listener.derive(connection, Clone::clone).into())
}

fn send(call: &mut Call) -> Result<Value> {
    let (socket, bytes) = (socket(call, Rights::SEND)?, call.text(1)?);
    let mut rest = &*bytes;
    loop {
        rest = &rest[retry_on_intr(|| net::send(&*socket, rest, SendFlags::NOSIGNAL))?..];
        if rest.is_empty() {
            return Ok(Value::Void);
        }
    }
}

fn receive(call: &mut Call) -> Result<Value> {
    let (socket, mut buffer) = (socket(call, Rights::RECV)?, vec![0; RECEIVE_SIZE]);
    let (length, _) = retry_on_intr(|| net::recv(&*socket, &mut buffer[..], RecvFlags::empty()))?;
    Ok(Value::bytes(&buffer[..length]))
}

fn poll(call: &mut Call) -> Result<Value> {
    let socket = socket(call, Rights::POLL)?;
    let limit = Duration::try_from_secs_f64(call.number(1)?)
        .map_err(|_| call.wrong(1, "a number of seconds"))?;
    let limit = Timespec::try_from(limit).map_err(|_| Errno::INVAL)?;
    let ready = retry_on_intr(|| {
        rustix::event::poll(&mut [PollFd::new(&*socket, PollFlags::IN)], Some(&limit))
    })?;
    Ok((ready > 0).into())
}
