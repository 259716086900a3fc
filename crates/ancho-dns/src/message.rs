//! From a query to its answer. No byte of a query is passed on.

use std::net::IpAddr;

use ancho_agent::Network;
use ancho_nss::LookupError;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::outages::Outages;

const SECONDS_TO_LIVE: u32 = 30;

/// The answer to a query that `thread` sent, or `None` if it is not a query. One of more than
/// `room` bytes is cut short and marked so, and the client then asks again over TCP.
pub fn answer(
    network: &Network,
    thread: i32,
    query: &[u8],
    room: usize,
    outages: &Outages,
) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    if query.has_flags(PacketFlag::RESPONSE) {
        return None;
    }
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    let question = query.questions.into_iter().next()?;
    let family = match question.qtype {
        QTYPE::TYPE(TYPE::A) => libc::AF_INET,
        QTYPE::TYPE(TYPE::AAAA) => libc::AF_INET6,
        _ => libc::AF_UNSPEC,
    };
    let labels: Vec<&[u8]> = question.qname.as_bytes().collect();
    let record = |address| {
        let data = match address {
            IpAddr::V4(address) => RData::A(address.into()),
            IpAddr::V6(address) => RData::AAAA(address.into()),
        };
        ResourceRecord::new(question.qname.clone(), CLASS::IN, SECONDS_TO_LIVE, data)
    };
    match outages.amend(&labels, network.resolve(thread, &labels, family)) {
        Ok(addresses) => reply.answers.extend(addresses.into_iter().map(record)),
        Err(LookupError::NotFound) => *reply.rcode_mut() = RCODE::NameError,
        Err(LookupError::Unavailable) => *reply.rcode_mut() = RCODE::ServerFailure,
    }
    reply.questions.push(question);
    loop {
        let bytes = reply.build_bytes_vec_compressed().ok()?;
        if bytes.len() <= room {
            return Some(bytes);
        }
        reply.answers.pop()?;
        reply.set_flags(PacketFlag::TRUNCATION);
    }
}
