//! `ringgate upgrade`: a running gateway hands its listeners, its store and its connections to a new process.
//!
//! | The old process | The new one |
//! |---|---|
//! | | Reads its settings, makes its rings, and connects |
//! | `Offer`, with the listeners and the folder's lock | Checks that it can take it all: `Proceed` |
//! | Flushes the store. Pauses its clients, lets what is in flight end, and closes the store: `StoreReleased` | Opens the store, unless that needs a migration |
//! | `Connections`, with copies of their descriptors | Puts each into its shard: `Proceed` |
//! | `End`, with the metrics' counts | Has the store open: `Proceed` |
//! | `Go` | Starts |
//!
//! Invariants:
//! - Until `Go`, the new process reads, writes and accepts on no socket, and the old one has given nothing up. So the
//!   old one can go on, whatever happens before.
//! - After `Go`, the old process writes nothing to a connection that it has sent. So only one of the two ever encrypts
//!   with a connection's keys.
//! - The two never have the store open together.

mod messages;
mod new_process;
mod old_process;
mod socket;

pub use new_process::take_over;
pub use old_process::{OldProcess, Outcome};
