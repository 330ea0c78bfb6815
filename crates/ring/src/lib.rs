//! TCP sockets on io_uring or epoll, behind one small interface.
//!
//! A [`Ring`] belongs to one thread, which calls [`Ring::wait`], takes the [`Event`]s, and gives its orders. Orders are
//! submitted together at the next wait.
//!
//! Invariants:
//! - The caller names each socket with a [`Key`], and may use that key again only after [`Event::Released`]. By then
//!   the kernel is done with the socket, so an event never belongs to an earlier holder of its key.
//! - A socket has one send in flight, and its bytes go out whole and in order.
//! - An idle socket owns no buffer.
//!
//! All the unsafe code that ships is in this crate: the `uring` module, two calls in `host`, and one in `cache`.

pub mod host;

mod cache;
mod epoll;
mod gathering;
mod probe;
#[allow(unsafe_code)]
mod uring;
mod waker;

use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub use cache::prefetch;
use gathering::Gathering;
pub use probe::{explain, probe_file_table, probe_uring};
pub use waker::Waker;

/// How long accepting rests after it has failed, as it does without free descriptors.
const ACCEPT_REST: Duration = Duration::from_millis(100);
const CAREFUL_ACCEPTS: usize = 16;
/// The most sockets that `look_ahead` names. The state of many more would leave the cache again before its turn came.
const LOOK_AHEAD: usize = 128;

/// The caller's name for a socket. Keys index a table, so keep them dense, as a slab does.
pub type Key = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Io {
    Uring,
    Epoll,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub io: Io,
    /// The size of the submission queue; the completion queue has eight times as many. A power of two.
    pub entries: u32,
    /// How many 4 KiB receive buffers the sockets share. A power of two, up to 32,768.
    pub buffers: u16,
    /// The size of the ring's own file table, or 0 for none. At most the open-file limit.
    pub file_table: u32,
    /// How many sockets to expect. Address space for them is reserved at once, so that growth moves nothing.
    pub sockets: usize,
    /// While events come faster than two in this time, a wait lasts this long and not only until the first.
    pub gather: Duration,
}

/// How to take new connections. Those that are not taken wait in the listener's backlog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Accepting {
    /// Accept no connections. A few that were already accepted may still be reported.
    #[default]
    No,
    /// Accept a handful in each turn. It is for when descriptors are scarce.
    Carefully,
    /// Accept as many in one turn as the completion queue holds, or 64 on io_uring before Linux 6.8.
    Freely,
}

/// Where a socket's descriptor is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In the process's table, from where it can be detached.
    Process,
    /// In the ring's own table, where it does not count as an open file. Without room there, in the process's.
    Ring,
}

#[derive(Debug)]
pub enum Event<'a> {
    Accepted(OwnedFd),
    /// Accepting has failed. It resumes by itself after a pause.
    AcceptFailed(io::Error),
    Received(Key, &'a [u8]),
    /// The kernel has taken all of the last send.
    Flushed(Key),
    /// The last send has been called back, and this is what the kernel has not taken of it.
    Recalled(Key, Vec<u8>),
    /// The peer has sent its last byte. It may still be reading.
    Ended(Key),
    /// The socket is of no more use; close it.
    Broken(Key, io::Error),
    /// The key is free again. A detached socket comes with its descriptor.
    Released(Key, Option<OwnedFd>),
}

pub struct Ring {
    backend: Box<dyn Backend + Send>,
    waker: Waker,
    gathering: Gathering,
    accepting: Accepting,
    accept_rests_until: Option<Instant>,
}

/// The part of a [`Ring`] that differs between io_uring and epoll. A method has the contract of the ring's method with
/// its name, and `release` serves both `close` and `detach`.
trait Backend {
    fn listen(&mut self, listener: Arc<TcpListener>);
    fn set_accepting(&mut self, accepting: Accepting);
    fn attach(&mut self, key: Key, socket: OwnedFd, place: Place);
    fn set_reading(&mut self, key: Key, reading: bool);
    fn send(&mut self, key: Key, sending: Box<Sending>);
    fn recall(&mut self, key: Key);
    fn is_still(&self) -> bool;
    fn duplicate(&mut self, keys: &[Key]) -> io::Result<Vec<OwnedFd>>;
    fn shut_down(&mut self, key: Key);
    fn release(&mut self, key: Key, disposal: Disposal);
    fn wait(&mut self, timeout: Duration, until: Until) -> io::Result<()>;
    fn look_ahead(&self, each: &mut dyn FnMut(Key));
    fn next_event(&mut self) -> Option<Event<'_>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Disposal {
    Close,
    Detach,
}

/// What ends a wait before its time is up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    FirstEvent,
    ManyEvents,
}

/// A send in flight.
struct Sending {
    bytes: Buffer,
    taken: usize,
}

enum Buffer {
    Own(Vec<u8>),
    Shared(Bytes),
}

impl Ring {
    /// Any thread may make a ring; from its first use it belongs to the thread that used it.
    pub fn new(options: Options) -> io::Result<Self> {
        let waker = Waker::new()?;
        let backend: Box<dyn Backend + Send> = match options.io {
            Io::Uring => Box::new(uring::Uring::new(options, waker.clone())?),
            Io::Epoll => Box::new(epoll::Epoll::new(options, &waker)?),
        };
        let gathering = Gathering::new(options.gather, Instant::now());
        Ok(Self { backend, waker, gathering, accepting: Accepting::No, accept_rests_until: None })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Gives the ring its one listener, which must be non-blocking. Rings may share it.
    pub fn listen(&mut self, listener: Arc<TcpListener>) {
        self.backend.listen(listener);
    }

    pub fn set_accepting(&mut self, accepting: Accepting) {
        self.accepting = accepting;
        if self.accept_rests_until.is_none() {
            self.backend.set_accepting(accepting);
        }
    }

    /// Takes over a non-blocking socket, which may still be connecting, and reports its events under `key`. The socket
    /// is not read until `set_reading`. `place` says which table keeps its descriptor, and so whether it can be
    /// detached.
    pub fn attach(&mut self, key: Key, socket: OwnedFd, place: Place) {
        self.backend.attach(key, socket, place);
    }

    /// Bytes that the kernel has already handed over are still reported after reading is turned off.
    pub fn set_reading(&mut self, key: Key, reading: bool) {
        self.backend.set_reading(key, reading);
    }

    /// Sends all of `bytes`. The next send on this socket must wait for [`Event::Flushed`].
    pub fn send(&mut self, key: Key, bytes: Vec<u8>) {
        assert!(!bytes.is_empty());
        self.backend.send(key, Sending::new(Buffer::Own(bytes)));
    }

    /// Like [`send`](Self::send), for a buffer that other sockets send too.
    pub fn send_shared(&mut self, key: Key, bytes: Bytes) {
        assert!(!bytes.is_empty());
        self.backend.send(key, Sending::new(Buffer::Shared(bytes)));
    }

    /// Ends the send in flight, with [`Event::Recalled`] unless it is flushed or fails first.
    pub fn recall(&mut self, key: Key) {
        self.backend.recall(key);
    }

    /// Whether every order to stop accepting, reading or sending has taken effect, and its events have been taken.
    pub fn is_still(&self) -> bool {
        self.backend.is_still()
    }

    /// Returns a second descriptor for each socket. It is in the process's table, wherever the first is.
    pub fn duplicate(&mut self, keys: &[Key]) -> io::Result<Vec<OwnedFd>> {
        self.backend.duplicate(keys)
    }

    /// Tells the peer that nothing more will be sent. No send may be in flight.
    pub fn shut_down(&mut self, key: Key) {
        self.backend.shut_down(key);
    }

    /// Closes the socket. A send in flight gets one try. Only [`Event::Released`] follows.
    pub fn close(&mut self, key: Key) {
        self.backend.release(key, Disposal::Close);
    }

    /// Gives back a socket that is in [`Place::Process`] and has no send in flight.
    ///
    /// Bytes that were already taken from it are reported before [`Event::Released`].
    pub fn detach(&mut self, key: Key) {
        self.backend.release(key, Disposal::Detach);
    }

    /// Submits the orders and waits for an event, a [`Waker`] or the timeout. Take every event before waiting again.
    pub fn wait(&mut self, mut timeout: Duration) -> io::Result<()> {
        let now = Instant::now();
        if let Some(until) = self.accept_rests_until {
            match until.checked_duration_since(now) {
                Some(left) => timeout = timeout.min(left),
                None => {
                    self.accept_rests_until = None;
                    self.backend.set_accepting(self.accepting);
                }
            }
        }
        let result = match self.gathering.pause(now) {
            // During this short pause the ring does not count as asleep, so other threads are spared the system call
            // that wakes it.
            Some(pause) => self.backend.wait(timeout.min(pause), Until::ManyEvents),
            None if !timeout.is_zero() && self.waker.fall_asleep() => self.backend.wait(timeout, Until::FirstEvent),
            None => self.backend.wait(Duration::ZERO, Until::FirstEvent),
        };
        self.waker.get_up();
        self.gathering.note_waking(Instant::now());
        result
    }

    /// Names the sockets of the first few reads that wait, so that the caller can [`prefetch`] its state for them.
    pub fn look_ahead(&self, mut each: impl FnMut(Key)) {
        self.backend.look_ahead(&mut each);
    }

    pub fn next_event(&mut self) -> Option<Event<'_>> {
        let event = self.backend.next_event();
        match event {
            Some(Event::Received(..)) => self.gathering.note_input(),
            // The backend has stopped accepting by itself.
            Some(Event::AcceptFailed(_)) => self.accept_rests_until = Some(Instant::now() + ACCEPT_REST),
            _ => {}
        }
        event
    }
}

impl Io {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uring => "uring",
            Self::Epoll => "epoll",
        }
    }
}

impl Options {
    pub fn new(io: Io) -> Self {
        Self { io, entries: 512, buffers: 1024, file_table: 0, sockets: 0, gather: Duration::ZERO }
    }
}

impl Sending {
    fn new(bytes: Buffer) -> Box<Self> {
        Box::new(Self { bytes, taken: 0 })
    }

    fn rest(&self) -> &[u8] {
        match &self.bytes {
            Buffer::Own(bytes) => &bytes[self.taken..],
            Buffer::Shared(bytes) => &bytes[self.taken..],
        }
    }

    fn into_rest(self) -> Vec<u8> {
        self.rest().to_vec()
    }
}

/// Runs `work`, which may close rings, on a thread of its own. The kernel ends a ring some time after it is closed, and
/// then interrupts every thread that has made or used it. A read with a timeout fails of that.
pub fn aside<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let outcome = std::thread::Builder::new().spawn_scoped(scope, work)?.join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Whether the peer has closed its side or is gone, even if bytes of it are still unread. It does not wait.
pub fn peer_has_ended(socket: &OwnedFd) -> bool {
    let ended = PollFd::new(socket.as_fd(), PollFlags::from_bits_retain(nix::libc::POLLRDHUP));
    poll(&mut [ended], PollTimeout::ZERO) == Ok(1)
}

/// The slot of `key`, with the table grown to hold it.
fn slot_for<S: Default>(slots: &mut Vec<S>, key: Key) -> &mut S {
    if slots.len() <= key as usize {
        slots.resize_with(key as usize + 1, S::default);
    }
    &mut slots[key as usize]
}
