//! Loopback addresses for the servers that the tests start.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use socket2::{Domain, Socket, Type};

/// No other socket of this process takes a port on it, so a server that starts again finds its ports free.
pub fn own_host() -> IpAddr {
    // Apart from those of another test process, too.
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| Ipv4Addr::new(127, fastrand::u8(2..250), fastrand::u8(..), 1).to_bits().into());
    Ipv4Addr::from_bits(NEXT.fetch_add(1, Relaxed)).into()
}

/// On a host of its own: asked twice on one, the kernel may name the same port.
pub fn free_address() -> SocketAddr {
    free_address_on(own_host())
}

/// Every other port that is wanted on `host` must be bound already.
pub fn free_address_on(host: IpAddr) -> SocketAddr {
    // A child that another thread is starting holds a copy for a moment. Unlike a listener, it is in nobody's way.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::new(host, 0).into()).unwrap();
    socket.local_addr().unwrap().as_socket().unwrap()
}
