//! One worker's connections, as packets in and out. It knows clients only by their numbers.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use ringgate_protocol::wire::ClientFrame;
use ringgate_ring::{Event, Key, Place, Ring};
use slab::Slab;
use socket2::{Domain, Socket, Type};

use crate::protocol::{Ending, Packet};
use crate::transport::{Route, Wire};

/// A connection counts as full once this many bytes wait to be handed to the kernel.
const MAX_WAITING_BYTES: usize = 256 << 10;

pub struct Sockets {
    ring: Ring,
    links: Slab<Link>,
    /// Links that may have bytes to send.
    unflushed: Vec<Key>,
}

struct Link {
    client: usize,
    route: Arc<Route>,
    wire: Wire,
    sending: bool,
    closed: bool,
}

impl Sockets {
    pub fn new(ring: Ring) -> Self {
        Self { ring, links: Slab::new(), unflushed: Vec::new() }
    }

    /// Starts to connect. Frames can be written at once, and a failure comes later as an `Ending`.
    pub fn connect(&mut self, client: usize, route: Arc<Route>, source: Option<IpAddr>) -> io::Result<Key> {
        let target = route.target.address;
        let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        // With no lingering, closing leaves nothing in TIME_WAIT, so the next run finds its ports free.
        socket.set_linger(Some(Duration::ZERO))?;
        if let Some(source) = source {
            // This option makes the kernel pick the port at connect, where it need only be unique for this target.
            setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        match socket.connect(&target.into()) {
            Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let link = Link { client, wire: Wire::open(&route), route, sending: false, closed: false };
        let key = self.links.insert(link) as Key;
        self.ring.attach(key, socket.into(), Place::Ring);
        self.ring.set_reading(key, true);
        self.unflushed.push(key);
        Ok(key)
    }

    pub fn write(&mut self, key: Key, frame: &ClientFrame) {
        self.wire(key).write(frame);
    }

    #[inline]
    pub fn write_encoded(&mut self, key: Key, packet: &[u8]) {
        self.wire(key).write_encoded(packet);
    }

    #[inline]
    pub fn is_full(&self, key: Key) -> bool {
        self.links[key as usize].wire.waiting_bytes() >= MAX_WAITING_BYTES
    }

    pub fn close(&mut self, key: Key) {
        self.links[key as usize].closed = true;
        self.ring.close(key);
    }

    /// Sends what was written, and waits. Call `receive` next.
    pub fn exchange(&mut self, timeout: Duration) -> io::Result<()> {
        for key in self.unflushed.drain(..) {
            if let Some(link) = self.links.get_mut(key as usize)
                && !(link.sending || link.closed)
                && let bytes = link.wire.take_output()
                && !bytes.is_empty()
            {
                link.sending = true;
                self.ring.send(key, bytes);
            }
        }
        self.ring.wait(timeout)
    }

    /// Hands what has happened to `each`, with its client and its key.
    pub fn receive(&mut self, mut each: impl FnMut(usize, Key, Result<Packet, Ending>)) {
        while let Some(event) = self.ring.next_event() {
            let (key, ending) = match event {
                Event::Received(key, bytes) => {
                    let Link { client, route, wire, .. } = &mut self.links[key as usize];
                    if let Err(ending) = wire.receive(bytes, route, |packet| each(*client, key, Ok(packet))) {
                        (key, ending)
                    } else {
                        // What was read may call for an answer, such as the next step of a handshake or a pong.
                        self.unflushed.extend(wire.has_output().then_some(key));
                        continue;
                    }
                }
                Event::Ended(key) => (key, Ending::Lost("the gateway closed the connection".into())),
                Event::Broken(key, error) => (key, Ending::Lost(error.to_string())),
                Event::Flushed(key) => {
                    self.links[key as usize].sending = false;
                    self.unflushed.push(key);
                    continue;
                }
                Event::Released(key, _) => {
                    self.links.remove(key as usize);
                    continue;
                }
                Event::Recalled(..) => unreachable!("no send is called back"),
                Event::Accepted(_) | Event::AcceptFailed(_) => unreachable!("the ring has no listener"),
            };
            each(self.links[key as usize].client, key, Err(ending));
        }
    }

    #[inline]
    fn wire(&mut self, key: Key) -> &mut Wire {
        let wire = &mut self.links[key as usize].wire;
        if !wire.has_output() {
            self.unflushed.push(key);
        }
        wire
    }
}
