//! Routes and notices in Redis.
//!
//! A gateway writes its routes, and receives envelopes, under an *incarnation*: a random number that it keeps in a
//! roster. A route counts only while its incarnation is in the roster. Whenever a gateway cannot be sure that Redis has
//! had all its changes, it begins a new incarnation and writes all its routes again, which is a *resync*. So a kill, a
//! failover, a flush and a lost connection all have the same cure.
//!
//! | File | Job |
//! |---|---|
//! | `incarnation`, `routes`, `envelope` | What is stored in Redis, and what is published through it |
//! | `heartbeat` | Begins and renews incarnations, and receives envelopes |
//! | `server_state` | Tells from `INFO` that the server has failed over, or has evicted keys |
//! | `route_writer` | Writes this gateway's routes |
//! | `presence` | Tells from a user's routes whether they have come online or gone offline |
//! | `dispatcher` | Reads the other gateways' routes, and sends to them |

mod disconnects;
mod dispatcher;
mod envelope;
mod heartbeat;
mod incarnation;
mod presence;
mod proto;
mod route_writer;
mod routes;
mod server_state;

pub use dispatcher::Dispatcher;
pub use heartbeat::Heartbeat;
pub use route_writer::RouteWriter;
pub use routes::concerns_peers;
