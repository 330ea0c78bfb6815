//! A client's MQTT 3.1.1, at QoS 0. A user's or a channel's id is its topic. Sections are those of the standard.

use ringgate_protocol::Id;
use ringgate_protocol::framing::MAX_FRAME_BYTES;

use super::{Ending, Notice, Packet, Template};
use crate::names::Names;

pub const PING: &[u8] = &[0xc0, 0];
/// This matches ringgate's default heartbeat, so that both servers carry the same idle load.
pub const PING_INTERVAL_MS: u64 = 180_000;
const KEEP_ALIVE_S: u16 = 300;

/// The first bytes of the packet types, from section 2.2.
const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const SUBSCRIBE: u8 = 0x82;
const SUBACK: u8 = 0x90;
const PINGRESP: u8 = 0xd0;

const LEVEL: u8 = 4;
const CLEAN_SESSION: u8 = 2;
const SERVER_UNAVAILABLE: u8 = 3;

/// Returns all packets of a login at once, since a client need not wait for `CONNACK` (section 3.1.4).
pub fn login(user: &Id, channel: Option<&Id>) -> Vec<u8> {
    let connect =
        [string("MQTT"), vec![LEVEL, CLEAN_SESSION], KEEP_ALIVE_S.to_be_bytes().into(), string(user.as_str())];
    let mut subscribe = 1_u16.to_be_bytes().to_vec();
    for topic in [user].into_iter().chain(channel) {
        subscribe.extend(string(topic.as_str()).into_iter().chain([0]));
    }
    let connect = connect.concat();
    [head(CONNECT, connect.len()), connect, head(SUBSCRIBE, subscribe.len()), subscribe].concat()
}

pub fn signal(names: &Names, to: &Id, size: usize) -> Template {
    let topic = string(to.as_str());
    Template::new(names, &[head(PUBLISH, topic.len() + size), topic].concat(), size, &[])
}

/// Hands each whole packet in `bytes` to `each`, and leaves the incomplete rest in `bytes`.
pub fn read(bytes: &mut &[u8], each: &mut impl FnMut(Packet)) -> Result<(), Ending> {
    while let Some(packet) = take_packet(bytes)? {
        match packet {
            (PUBLISH, [high, low, rest @ ..]) => {
                let body = rest.get(u16::from_be_bytes([*high, *low]).into()..).ok_or_else(not_mqtt)?;
                each(Packet::Message { body, ack_to: &[] });
            }
            (CONNACK, [_, 0]) | (PINGRESP, []) => {}
            (CONNACK, [_, SERVER_UNAVAILABLE]) => return Err(Ending::Lost("the broker is unavailable".into())),
            (CONNACK, [_, code]) => {
                let why = format!("the broker refused a login with code {code}; it has to allow anonymous clients");
                return Err(Ending::Mismatch(why));
            }
            (SUBACK, [_, _, 0] | [_, _, 0, 0]) => each(Packet::Notice(Notice::Confirmed)),
            (SUBACK, _) => return Err(Ending::Mismatch("the broker refused a subscription".into())),
            _ => return Err(not_mqtt()),
        }
    }
    Ok(())
}

/// Takes one packet off `bytes`, and returns its first byte and what follows its length. Returns `None` until the
/// packet is whole.
#[inline]
fn take_packet<'a>(bytes: &mut &'a [u8]) -> Result<Option<(u8, &'a [u8])>, Ending> {
    let (kind, mut rest) = match *bytes {
        [] => return Ok(None),
        [kind @ (PUBLISH | CONNACK | SUBACK | PINGRESP), rest @ ..] => (*kind, rest),
        _ => return Err(not_mqtt()),
    };
    let mut length = 0;
    for shift in [0, 7, 14] {
        let Some(&byte) = rest.split_off_first() else {
            return Ok(None);
        };
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 && length <= MAX_FRAME_BYTES {
            return Ok(rest.split_off(..length).inspect(|_| *bytes = rest).map(|packet| (kind, packet)));
        }
    }
    Err(Ending::Garbled(format!("a packet is over the limit of {MAX_FRAME_BYTES} bytes")))
}

/// Returns a packet's fixed header. Its length is a varint as in protobuf (section 2.2.3).
fn head(kind: u8, length: usize) -> Vec<u8> {
    let mut head = vec![kind];
    prost::encoding::encode_varint(length as u64, &mut head);
    head
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn not_mqtt() -> Ending {
    Ending::Mismatch("the answer is not MQTT 3.1.1 at QoS 0; check --target and --protocol".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::tests::read_in_pieces;

    #[test]
    fn packets_are_read_however_they_are_cut() {
        let bytes = [&b"\x20\x02\0\0\x90\x03\0\x01\0\xd0\0\x30\xcb\x01\0\x01a"[..], &[7; 200]].concat();
        let packets = [Packet::Notice(Notice::Confirmed), Packet::Message { body: &[7; 200], ack_to: b"" }];
        assert_eq!(read_in_pieces(&bytes, &packets, |bytes, mut each| read(bytes, &mut each)), Ok(()));
    }

    #[test]
    fn what_is_not_mqtt_ends_the_connection() {
        let ending = |mut bytes: &[u8]| read(&mut bytes, &mut |_| {}).unwrap_err();
        assert_eq!([ending(b"INFO"), ending(b"\x30\x03\0\x09a"), ending(b"\x30\0")], [(); 3].map(|()| not_mqtt()));
        assert!(matches!(ending(b"\x30\xff\xff\x7f"), Ending::Garbled(_)));
        assert!(matches!(ending(b"\x20\x02\0\x05"), Ending::Mismatch(why) if why.contains("anonymous")));
    }
}
