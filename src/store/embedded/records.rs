//! The values of format 1: the format's number, then a protobuf message. Fields may be added; none is ever reused.

use bytes::Bytes;
use prost::Message;

use crate::store::Error;

const FORMAT: u8 = 1;

/// Written by every batch.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Meta {
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub batch: u64,
    #[prost(uint64, tag = "3")]
    pub id_ceiling_ms: u64,
}

#[derive(Message)]
pub struct SendByCid {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub position: u64,
    #[prost(uint64, tag = "3")]
    pub time_ms: u64,
    #[prost(fixed64, tag = "4")]
    pub digest_high: u64,
    #[prost(fixed64, tag = "5")]
    pub digest_low: u64,
}

#[derive(Message)]
pub struct InboxEntry {
    #[prost(bytes = "vec", tag = "1")]
    pub message_key: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub time_ms: u64,
}

#[derive(Message)]
pub struct InboxHead {
    #[prost(uint64, tag = "1")]
    pub seq: u64,
}

#[derive(Message)]
pub struct ConversationHead {
    #[prost(uint64, tag = "1")]
    pub position: u64,
    #[prost(uint64, tag = "2")]
    pub first_user_read: u64,
    #[prost(uint64, tag = "3")]
    pub second_user_read: u64,
    #[prost(uint64, tag = "4")]
    pub time_ms: u64,
}

#[derive(Message)]
pub struct LastCid {
    #[prost(uint64, tag = "1")]
    pub cid: u64,
    #[prost(uint64, tag = "2")]
    pub time_ms: u64,
}

/// It names its epoch, so a new epoch voids every cursor without touching one.
#[derive(Message)]
pub struct Cursor {
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub seq: u64,
    #[prost(uint64, tag = "3")]
    pub time_ms: u64,
}

pub fn encode(record: &impl Message) -> Vec<u8> {
    let mut value = Vec::with_capacity(1 + record.encoded_len());
    value.push(FORMAT);
    record.encode(&mut value).expect("a Vec has room");
    value
}

pub fn decode<R: Message + Default>(value: &[u8]) -> Result<R, Error> {
    R::decode(payload(value)?).map_err(|error| Error::Damaged(error.to_string()))
}

/// A message is stored as it goes to clients.
pub fn encode_message(encoded: &[u8]) -> Vec<u8> {
    [&[FORMAT], encoded].concat()
}

pub fn decode_message(value: &[u8]) -> Result<Bytes, Error> {
    payload(value).map(Bytes::copy_from_slice)
}

fn payload(value: &[u8]) -> Result<&[u8], Error> {
    match value.split_first() {
        Some((&FORMAT, payload)) => Ok(payload),
        Some((&format, _)) if format > FORMAT => Err(Error::Newer(format)),
        _ => Err(Error::Damaged("a record has no format number".into())),
    }
}
