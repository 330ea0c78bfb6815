//! The PROXY header, versions 1 and 2, by which a load balancer names the client.

use std::net::IpAddr;

use ppp::{v1, v2};
use ringgate_protocol::framing::MAX_FIRST_FRAME_BYTES;
use ringgate_protocol::wire::{Code, Problem};

pub const START_OF_VERSION_1: &[u8] = b"PROXY ";
pub const FIRST_BYTE_OF_VERSION_2: u8 = b'\r';
pub const UNTRUSTED: &str = "this looks like a PROXY header, which is taken only first, and only from proxy.trusted";

const MAX_VERSION_1_BYTES: usize = 107;
/// The last two bytes of this fixed part are the length of the rest.
const FIXED_VERSION_2_BYTES: usize = 16;

/// The header's length, and the client unless it names none, as a health check does. `None` until it is whole.
///
/// Without a header the length is 0: no transport begins as one does, and the gateway's own commands send none.
pub fn read_header(bytes: &[u8]) -> Result<Option<(usize, Option<IpAddr>)>, Problem> {
    if START_OF_VERSION_1.starts_with(bytes) {
        Ok(None)
    } else if bytes.starts_with(START_OF_VERSION_1) {
        read_version_1(bytes)
    } else if bytes[0] == FIRST_BYTE_OF_VERSION_2 {
        read_version_2(bytes)
    } else {
        Ok(Some((0, None)))
    }
}

fn read_version_1(bytes: &[u8]) -> Result<Option<(usize, Option<IpAddr>)>, Problem> {
    let Some(last) = bytes.iter().take(MAX_VERSION_1_BYTES).position(|&byte| byte == b'\n') else {
        return if bytes.len() < MAX_VERSION_1_BYTES { Ok(None) } else { Err(malformed("its line has no end")) };
    };
    let client = match v1::Header::try_from(&bytes[..=last]).map_err(malformed)?.addresses {
        v1::Addresses::Tcp4(ends) => Some(ends.source_address.into()),
        v1::Addresses::Tcp6(ends) => Some(ends.source_address.into()),
        v1::Addresses::Unknown => None,
    };
    Ok(Some((last + 1, client)))
}

fn read_version_2(bytes: &[u8]) -> Result<Option<(usize, Option<IpAddr>)>, Problem> {
    let Some(&[.., high, low]) = bytes.first_chunk::<FIXED_VERSION_2_BYTES>() else {
        return Ok(None);
    };
    let length = FIXED_VERSION_2_BYTES + usize::from(u16::from_be_bytes([high, low]));
    if !bytes.starts_with(v2::PROTOCOL_PREFIX) || length > MAX_FIRST_FRAME_BYTES {
        return Err(malformed("its signature or its length is wrong"));
    }
    let Some(whole) = bytes.get(..length) else {
        return Ok(None);
    };
    let header = v2::Header::try_from(whole).map_err(malformed)?;
    let client = match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => Some(ends.source_address.into()),
        (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => Some(ends.source_address.into()),
        _ => None,
    };
    Ok(Some((length, client)))
}

fn malformed(why: impl std::fmt::Display) -> Problem {
    Problem::new(Code::BadFrame, format!("the PROXY header is malformed: {why}"))
}
