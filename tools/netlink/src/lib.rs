// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Netlink requests. `netlink-packet-core` encodes and decodes them.

use std::fs::File;
use std::io::{self, Read, Write};

use anyhow::{Context, Result};
use netlink_packet_core::{
    parse_u16, DefaultMessage, DefaultNla, Emitable, NetlinkMessage, NetlinkPayload, NlasIterator,
    NLM_F_REQUEST,
};
use nix::libc::{CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME, CTRL_CMD_GETFAMILY, GENL_ID_CTRL};
pub use nix::sys::socket::SockProtocol;
use nix::sys::socket::{socket, AddressFamily, SockFlag, SockType};

pub use netlink_packet_core::{parse_u64, NLA_F_NESTED, NLM_F_ACK, NLM_F_DUMP};

/// Encodes an attribute.
pub fn attribute(kind: u32, value: &[u8]) -> Vec<u8> {
    let (mut bytes, list) = (Vec::new(), [DefaultNla::new(kind as u16, value.into())]);
    list.emit(&mut bytes).expect("the value is short");
    bytes
}

/// Returns the value of the first attribute of type `kind`.
pub fn find(attributes: &[u8], kind: u32) -> Result<&[u8]> {
    let found = NlasIterator::new(attributes)?.find(|nla| nla.kind_bare() == kind as u16);
    let found = found.with_context(|| format!("the reply has no attribute {kind}"))?;
    Ok(found.value())
}

/// Returns the values of the attributes in a nest.
pub fn entries(nest: &[u8]) -> Result<Vec<&[u8]>> {
    Ok(NlasIterator::new(nest)?.map(|nla| nla.value()).collect())
}

/// Turns a reply's negative errno into a result.
fn status(code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(-code)),
    }
}

/// A netlink socket.
pub struct Socket(File);

impl Socket {
    pub fn open(protocol: SockProtocol) -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC;
        let fd = socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?;
        Ok(Self(fd.into()))
    }

    /// Sends an `RDMA_NL_NLDEV` request whose attributes are all `u32`s.
    pub fn nldev(
        &self,
        command: u32,
        flags: u16,
        attributes: &[(u32, u32)],
    ) -> io::Result<Vec<Vec<u8>>> {
        const RDMA_NL_NLDEV: u32 = 5;
        let encode = |&(kind, value): &(u32, u32)| attribute(kind, &value.to_ne_bytes());
        let payload = attributes.iter().flat_map(encode).collect();
        self.request((RDMA_NL_NLDEV << 10 | command) as u16, flags, payload)
    }

    /// Sends a request with `NLM_F_ACK` or `NLM_F_DUMP`, and returns the replies' payloads.
    fn request(&self, kind: u16, flags: u16, payload: Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
        let mut request = NetlinkMessage::from(DefaultMessage::new(kind, payload));
        request.header.flags = NLM_F_REQUEST | flags;
        let (mut bytes, mut replies) = (Vec::new(), Vec::new());
        request.emit(&mut bytes).map_err(io::Error::other)?;
        (&self.0).write_all(&bytes)?;

        // The kernel sizes the messages of a dump by the reader's buffer.
        let mut buffer = vec![0; 32 << 10];
        loop {
            let len = (&self.0).read(&mut buffer)?;
            let mut rest = &buffer[..len];
            while !rest.is_empty() {
                let reply = NetlinkMessage::<DefaultMessage>::deserialize(rest);
                let (header, payload) = reply.map_err(io::Error::other)?.into_parts();
                rest = &rest[(header.length as usize).next_multiple_of(4).min(rest.len())..];
                match payload {
                    NetlinkPayload::InnerMessage(reply) => replies.push(reply.payload().to_vec()),
                    NetlinkPayload::Error(ack) => return status(ack.code).map(|()| replies),
                    NetlinkPayload::Done(done) => {
                        return status(done.code.unwrap_or(0)).map(|()| replies)
                    }
                    other => return Err(io::Error::other(format!("unexpected {other:?}"))),
                }
            }
        }
    }
}

/// Sends a command to a generic netlink family, and returns the attributes of each reply.
fn generic_request(
    family: &str,
    command: u32,
    flags: u16,
    attributes: &[Vec<u8>],
) -> Result<Vec<Vec<u8>>> {
    let socket = Socket::open(SockProtocol::NetlinkGeneric)?;
    let call = |id, command, flags, attributes: &[u8]| {
        // `struct genlmsghdr`, for version 1.
        let header = [command, 1, 0, 0];
        let replies = socket.request(id, flags, [&header, attributes].concat())?;
        let strip = |reply: &Vec<u8>| reply.get(header.len()..).unwrap_or_default().to_vec();
        io::Result::Ok(Vec::from_iter(replies.iter().map(strip)))
    };
    let name = attribute(CTRL_ATTR_FAMILY_NAME as _, format!("{family}\0").as_bytes());
    let reply = call(GENL_ID_CTRL as _, CTRL_CMD_GETFAMILY as _, NLM_F_ACK, &name)
        .with_context(|| format!("the kernel has no family {family}"))?;
    let id = parse_u16(find(&reply.concat(), CTRL_ATTR_FAMILY_ID as _)?)?;
    Ok(call(id, command as u8, flags, &attributes.concat())?)
}

/// Sends a command to a generic netlink family, and returns the attributes of the reply.
pub fn generic(family: &str, command: u32, attributes: &[Vec<u8>]) -> Result<Vec<u8>> {
    Ok(generic_request(family, command, NLM_F_ACK, attributes)?.concat())
}

/// Like [`generic`], for a dump.
pub fn generic_dump(family: &str, command: u32, attributes: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
    generic_request(family, command, NLM_F_DUMP, attributes)
}
