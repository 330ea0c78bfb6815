//! Has the store put a login in order with its device's logins on other gateways, and ends the session that loses.
//!
//! A session is registered before it asks for its [number](LoginNumber). So it hears of every login with a higher one,
//! even if that news overtakes its own answer.

use crate::ledger::{Command, DeviceKey, LoginNumber, Write};
use crate::shard::Key;
use crate::shard::context::Context;
use crate::shard::state::{Connections, SessionMut};

/// The number of a session whose client has already shut its side down. That may be a login which was given up, so it asks
/// for no number and replaces nobody on another gateway. It ends by itself once it has had its answers.
pub const UNORDERED: LoginNumber = LoginNumber(u64::MAX);

pub fn needs_number(session: &mut SessionMut, cx: &Context) -> bool {
    if session.info.ended {
        session.state.login_number = UNORDERED;
    }
    cx.config.may_have_peers && session.state.login_number != UNORDERED
}

/// A login that `has_replaced_another` on this shard gives way to none, since that one's write may be the last.
pub fn ask_for_number(session: &SessionMut, has_replaced_another: bool, cx: &mut Context) {
    let arrived_unix_ms = (!has_replaced_another).then_some(session.state.since_unix_ms);
    cx.effects.writes.push(Write::Command {
        ticket: cx.ticket(session.key, session.info.serial),
        command: Command::LogIn { device: session.device_key(), attempt: session.state.attempt, arrived_unix_ms },
        stale_at_ms: cx.config.stale_at_ms(session.info.since_ms + cx.config.store_timeout_ms),
    });
}

/// Gives the session its number, and returns false if a login with a higher one has been heard of meanwhile.
pub fn take_number(session: &mut SessionMut, number: LoginNumber) -> bool {
    session.state.login_number = number;
    session.state.joining.as_ref().is_none_or(|start| start.highest_heard <= number)
}

/// Notes that the device has a login with this number, and returns the sessions that it replaces.
pub fn note_login(connections: &mut Connections, device: &DeviceKey, number: LoginNumber) -> Vec<Key> {
    let of_device = connections.sessions_by_id(&device.user).filter(|session| session.state.device == device.device);
    let mut keys: Vec<_> = of_device.map(|session| session.key).collect();
    keys.retain(|&key| {
        let session = connections.session(key).expect("it was just listed").state;
        if let Some(start) = &mut session.joining {
            start.highest_heard = start.highest_heard.max(number);
        }
        session.is_welcomed() && session.login_number < number
    });
    keys
}
