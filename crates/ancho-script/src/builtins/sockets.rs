//! TCP, UDP and Unix sockets.
//!
//! A Unix socket's path is never a string. It is bound in a directory capability, and reached
//! through the capability of its file.

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ancho_policy::Rights;
use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::directories::entry;
use crate::eval::{Builtin, Call, constant, function, query};
use crate::fault::Result;
use crate::object::{Descriptor, Object, new_descriptor};
use crate::syntax::Kind;
use crate::value::{Capability, PrivilegeSet, Severity, Shared, Value};

// The kernel's numbers.
const UNIX: i64 = 1;
const INET: i64 = 2;
const INET6: i64 = 10;
const STREAM: i64 = 1;
const DATAGRAM: i64 = 2;
const SEQPACKET: i64 = 5;
/// Holds any datagram.
const RECEIVE_SIZE: usize = 1 << 16;
const BACKLOG: i32 = 128;

pub const BUILTINS: &[Builtin] = &[
    constant("af-unix", |_| Ok(Value::Integer(UNIX))),
    constant("af-inet", |_| Ok(Value::Integer(INET))),
    constant("af-inet6", |_| Ok(Value::Integer(INET6))),
    constant("sock-stream", |_| Ok(Value::Integer(STREAM))),
    constant("sock-dgram", |_| Ok(Value::Integer(DATAGRAM))),
    constant("sock-seqpacket", |_| Ok(Value::Integer(SEQPACKET))),
    query("create-socket", 3, 3, create),
    function("socket-bind", 2, 3, bind),
    // The first send or receive after a failed connection fails too.
    function("socket-connect", 2, 3, connect).severity(Severity::Warns),
    function("socket-listen", 1, 1, listen),
    query("socket-accept", 1, 1, accept),
    function("socket-send", 2, 2, send),
    query("socket-recv", 1, 1, receive),
    query("socket-poll", 2, 2, poll),
    function("socket-shutdown", 1, 1, |call| {
        Ok(net::shutdown(&*socket(call, Rights::SEND)?, net::Shutdown::Write)?.into())
    }),
    query("socket-address", 1, 1, own_address),
];

fn holder(call: &Call, right: Rights) -> Result<Capability> {
    call.capability(0, &[Kind::Socket], right)
}

fn socket(call: &Call, right: Rights) -> Result<Arc<File>> {
    holder(call, right)?.descriptor()?.file()
}

fn is_unix(socket: &File) -> Result<bool> {
    Ok(net::sockopt::socket_domain(socket)? == AddressFamily::UNIX)
}

/// The abstract name that the second and last argument gives as `"@name"`. `others` are the forms
/// that the call takes besides.
fn abstract_address(call: &Call, others: &str) -> Result<SocketAddrUnix> {
    match call.get(1) {
        Value::String(text) if call.count() == 2 && text.starts_with(b"@") => {
            Ok(SocketAddrUnix::new_abstract_name(&text[1..])?)
        }
        _ => Err(call.wrong(
            1,
            &format!("{others} or an abstract name such as \"@name\""),
        )),
    }
}

fn internet_address(call: &Call) -> Result<SocketAddr> {
    if call.count() < 3 {
        return Err(call.needs("an address and a port", call.get(1)));
    }
    let host = String::from_utf8_lossy(&call.text(1)?).parse::<IpAddr>();
    let host = host.map_err(|_| call.wrong(1, "a numeric address such as \"127.0.0.1\""))?;
    Ok(SocketAddr::new(
        host,
        call.bounded(2, "a port from 0 to 65535")?,
    ))
}

fn create(call: &mut Call) -> Result<Value> {
    let factory = call.capability(0, &[Kind::SocketFactory], Rights::empty())?;
    let (family, kind) = (call.integer(1)?, call.integer(2)?);
    let demand = |privilege: String, allows: &dyn Fn(&PrivilegeSet) -> bool| {
        let complaint = || {
            format!("this socket factory does not make sockets of family {family} and type {kind}")
        };
        call.interpreter
            .demand(&factory, call.name, &privilege, allows, complaint)
    };
    demand(format!("+address-family {family}"), &|set| {
        set.allows_family(family)
    })?;
    demand(format!("+transfer-family {kind}"), &|set| {
        set.allows_type(kind)
    })?;
    if !matches!(family, UNIX | INET | INET6) {
        return Err(call.wrong(1, "af-inet, af-inet6 or af-unix"));
    }
    if !matches!((family, kind), (_, STREAM | DATAGRAM) | (UNIX, SEQPACKET)) {
        let wanted = "sock-stream, sock-dgram or, with af-unix, sock-seqpacket";
        return Err(call.wrong(2, wanted));
    }
    let family = AddressFamily::from_raw(family as u16);
    let socket_type = SocketType::from_raw(kind as u32);
    let socket =
        new_descriptor(|| net::socket_with(family, socket_type, SocketFlags::CLOEXEC, None))?;
    // Lets a server start again at once. For datagrams it would share another program's port.
    net::sockopt::set_socket_reuseaddr(&socket, socket_type == SocketType::STREAM)?;
    let socket = Object::Socket(Descriptor::new(socket), false.into());
    let pass = |set: &Shared<PrivilegeSet>| PrivilegeSet::of(set.rights | Rights::CLOSE);
    Ok(factory.derive(socket, pass).into())
}

/// Binds a socket. In a directory, that gives the socket's file, as `create-file` would.
fn bind(call: &mut Call) -> Result<Value> {
    let holder = holder(call, Rights::BIND)?;
    let (socket, mut result) = (holder.descriptor()?.file()?, Value::Void);
    if !is_unix(&socket)? {
        net::bind(&socket, &internet_address(call)?)?;
    } else if call.count() == 3 {
        let made = entry(call, 1, 2, Rights::CREATE_FILE)?.bind(&socket)?;
        let directory = call.capability(1, &[Kind::Directory], Rights::CREATE_FILE)?;
        result = directory.child(Rights::CREATE_FILE, made).into();
    } else {
        net::bind(&socket, &abstract_address(call, "a directory and a name,")?)?;
    }
    if let Object::Socket(_, is_bound) = holder.object() {
        is_bound.store(true, SeqCst);
    }
    Ok(result)
}

fn connect(call: &mut Call) -> Result<Value> {
    let socket = socket(call, Rights::CONNECT)?;
    if !is_unix(&socket)? {
        net::connect(&socket, &internet_address(call)?)?;
    } else if let (Value::Capability(_), 2) = (call.get(1), call.count()) {
        // The kernel wants write permission on the file, and a sandbox wants this same privilege.
        let file = call.capability(1, &[Kind::File], Rights::empty())?;
        call.interpreter
            .require_plain(&file, call.name, Rights::APPEND)?;
        let connect = |link: &str| Ok(net::connect(&socket, &SocketAddrUnix::new(link)?)?);
        file.descriptor()?.by_name(connect)?;
    } else {
        net::connect(&socket, &abstract_address(call, "a socket's file")?)?;
    }
    Ok(Value::Void)
}

/// `[address, port]`, or of a Unix socket `[name]`, or `[]` if it has none.
fn own_address(call: &mut Call) -> Result<Value> {
    let address = net::getsockname(&*socket(call, Rights::empty())?)?;
    if address.address_family() != AddressFamily::UNIX {
        let address = SocketAddr::try_from(address)?;
        let (host, port) = (address.ip().to_string(), address.port().into());
        return Ok(Value::from_iter([
            Value::string(host),
            Value::Integer(port),
        ]));
    }
    let address = SocketAddrUnix::try_from(address)?;
    let name = match (address.abstract_name(), address.path_bytes()) {
        (Some(name), _) if !name.is_empty() => Value::string([b"@", name].concat()),
        (_, Some(path)) if !path.is_empty() => {
            Value::string(path.rsplit_str("/").next().unwrap_or(path))
        }
        _ => return Ok(Value::from_iter([])),
    };
    Ok(Value::from_iter([name]))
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
