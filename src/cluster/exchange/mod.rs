//! Routes and notices in Redis.
//!
//! A gateway writes its routes, and is written to, under a *term*: a random number that it keeps in a roster. A route
//! counts only while its term is there. Whenever a gateway cannot be sure that Redis has had all its changes, it takes
//! a new term and writes all its routes again. So a kill, a failover, a flush and a lost link all have the one cure.
//!
//! | File | Job |
//! |---|---|
//! | `term`, `routes`, `envelope` | What lies in Redis, and what travels through it |
//! | `heartbeat` | Begins and keeps terms, and hears what comes |
//! | `server_state` | Tells from `INFO` that the server has failed over, or has evicted keys |
//! | `route_writer` | Writes this gateway's routes |
//! | `dispatcher` | Reads the others' routes, and sends to them |

mod dispatcher;
mod envelope;
mod heartbeat;
mod route_writer;
mod routes;
mod server_state;
mod term;

use std::time::Duration;

use ringgate_core::ledger::{Holder, Notification, Outcome};
use ringgate_protocol::Address;

pub use dispatcher::Dispatcher;
pub use heartbeat::Heartbeat;
pub use route_writer::RouteWriter;

/// How often a thread with nothing to do looks whether the term has changed, or the gateway has stopped.
const IDLE_CHECK: Duration = Duration::from_millis(100);

/// Whose routes lead to those that an outcome is news for, if it is any.
pub fn place_of(outcome: &Outcome) -> Option<Address> {
    match outcome {
        Outcome::Notification(Notification::Appended { user, .. })
        | Outcome::Notification(Notification::Advanced { user, .. })
        | Outcome::Notification(Notification::Revoked { holder: Holder { user, .. }, .. }) => {
            Some(Address::User(user.clone()))
        }
        Outcome::Notification(Notification::Posted { channel, .. }) => Some(Address::Channel(channel.clone())),
        _ => None,
    }
}
