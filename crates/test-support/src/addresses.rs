//! Loopback addresses for the servers that the tests start.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use socket2::{Domain, Socket, Type};

/// Returns a new loopback address. No other socket of this process takes a port on it, so a server that starts again
/// finds its ports free.
pub fn own_host() -> IpAddr {
    // The first address is random, to keep these apart from the addresses of another test process.
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| Ipv4Addr::new(127, fastrand::u8(2..250), fastrand::u8(..), 1).to_bits().into());
    Ipv4Addr::from_bits(NEXT.fetch_add(1, Relaxed)).into()
}

/// Returns a free port on a new loopback address. Asked twice on one address, the kernel may name the same port.
pub fn free_address() -> SocketAddr {
    free_address_on(own_host())
}

/// Returns a free port on `host`. Every other port that is wanted there must be bound already.
pub fn free_address_on(host: IpAddr) -> SocketAddr {
    // The socket does not listen. A child that another thread is starting holds a copy of it for a moment, and a
    // listener would then block the port.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::new(host, 0).into()).unwrap();
    socket.local_addr().unwrap().as_socket().unwrap()
}
