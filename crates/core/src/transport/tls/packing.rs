//! A connection's TLS state, for the process that takes its socket over.
//!
//! Both processes then have the keys, and a nonce would repeat if both sealed with them. So the old one seals nothing
//! while it stands still, and wipes its keys when it leaves. The new one seals nothing before its first turn.

use std::fmt;

use ringgate_tls::{Direction, Records, State};
use zeroize::Zeroize;

use super::{Layer, Sealed, Tls};
use crate::packed::PackedTls;

impl Tls {
    /// Only TLS 1.3 can be packed, once its handshake is done.
    pub fn can_be_packed(&self) -> bool {
        self.state().is_some()
    }

    pub fn pack(&self) -> PackedTls {
        let State { suite, receiving, sending, owes_update, update_bytes } = self.state().expect("it can be packed");
        PackedTls {
            suite: suite.into(),
            receiving_secret: receiving.secret.into(),
            receiving_seq: receiving.seq,
            sending_secret: sending.secret.into(),
            sending_seq: sending.seq,
            owes_update,
            update_bytes: update_bytes.into(),
            sealed: self.sealed.bytes().into(),
        }
    }

    /// Returns `None` if the state is not understood.
    pub fn unpack(mut packed: PackedTls) -> Option<Self> {
        let records = Records::new(State {
            suite: packed.suite.try_into().ok()?,
            receiving: Direction { secret: &packed.receiving_secret, seq: packed.receiving_seq },
            sending: Direction { secret: &packed.sending_secret, seq: packed.sending_seq },
            owes_update: packed.owes_update,
            update_bytes: packed.update_bytes.try_into().ok()?,
        })?;
        let mut sealed = Sealed::default();
        sealed.push(std::mem::take(&mut packed.sealed));
        Some(Self { layer: Layer::Records(records), sealed })
    }

    fn state(&self) -> Option<State<'_>> {
        if let Layer::Records(records) = &self.layer { records.state() } else { None }
    }
}

impl Drop for PackedTls {
    fn drop(&mut self) {
        self.receiving_secret.zeroize();
        self.sending_secret.zeroize();
    }
}

/// It shows no secret.
impl fmt::Debug for PackedTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedTls").finish_non_exhaustive()
    }
}
