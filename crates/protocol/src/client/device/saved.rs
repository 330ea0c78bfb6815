//! What a device keeps across a restart of its app. Apps hold these bytes, so a field is never renumbered or reused.

use crate::wire;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Saved {
    /// The user that the state belongs to. It is empty only in a state that is not stored, until the first `Welcome`.
    #[prost(string, tag = "1")]
    pub user: String,
    #[prost(string, tag = "2")]
    pub device: String,
    #[prost(string, tag = "3")]
    pub epoch: String,
    /// The last seq that the app has finished with.
    #[prost(uint64, optional, tag = "4")]
    pub cursor: Option<u64>,
    /// The unsettled sends, oldest first. One that has never gone out has cid 0.
    #[prost(message, repeated, tag = "5")]
    pub unsettled: Vec<wire::Send>,
    /// The mark of the event at `cursor`, or 0 if it is not known.
    #[prost(fixed32, tag = "6")]
    pub mark: u32,
}
