//! Two servers that only pass signals on. They share the protocol, and differ in how they use io_uring.

mod bare;
mod router;
mod tasks;

use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

/// The first argument of this program when it is to be a relay. The relay's name and address follow.
pub const FLAG: &str = "--relay";
pub const BARE: &str = "bare";
pub const TASKS: &str = "tasks";

/// Runs until it is killed.
pub fn serve(name: &str, address: SocketAddr) -> io::Result<()> {
    ringgate_ring::host::raise_open_file_limit()?;
    let listener = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // Accepted sockets inherit it.
    listener.set_tcp_nodelay(true)?;
    listener.bind(&address.into())?;
    listener.listen(i32::MAX)?;
    match name {
        BARE => bare::serve(listener.into()),
        TASKS => tasks::serve(listener.into()),
        _ => Err(io::Error::other(format!("{name} is not a relay; choose {BARE} or {TASKS}"))),
    }
}
