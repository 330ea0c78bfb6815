//! The tests of this crate alone. Those against rustls are with the transport, in `ringgate-core`.

mod records;
mod rfc8448;
mod tickets;

use crate::{Direction, Records, State};

fn records(suite: u16, receiving: (&[u8], u64), sending: (&[u8], u64)) -> Records {
    let [receiving, sending] = [receiving, sending].map(|(secret, seq)| Direction { secret, seq });
    Records::new(State { suite, receiving, sending, owes_update: false, update_bytes: 0 }).unwrap()
}
