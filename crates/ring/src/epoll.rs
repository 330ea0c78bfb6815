//! The fallback: level-triggered epoll, and one receive buffer for all sockets.
//!
//! A ready socket is read once a turn, so a fast sender cannot crowd out the others.

use std::collections::VecDeque;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, Shutdown, recv, send, shutdown};
use socket2::SockRef;

use crate::{
    Accepting, Backend, CAREFUL_ACCEPTS, Disposal, Event, Key, LOOK_AHEAD, Options, Place, Sending, Until, Waker,
    prefetch, slot_for,
};

const LISTENER: u64 = u64::MAX;
const WAKER: u64 = u64::MAX - 1;
const READY_PER_TURN: usize = 512;
const FREE_ACCEPTS: usize = 128;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Epoll {
    poller: epoll::Epoll,
    slots: Vec<Slot>,
    listener: Option<Arc<TcpListener>>,
    accepts_per_turn: usize,
    ready: Vec<EpollEvent>,
    /// The work that waits. It is kept in order, so a key's `Release` comes after all else that names the key.
    steps: VecDeque<Step>,
    buffer: Box<[u8]>,
}

#[derive(Default)]
struct Slot {
    socket: Option<OwnedFd>,
    sending: Option<Box<Sending>>,
    disposal: Option<Disposal>,
    reading: bool,
    ended: bool,
    /// What the poller has been told: readable, writable.
    watched: (bool, bool),
}

enum Step {
    Accept { left: usize },
    AcceptFailed(Errno),
    Read(Key),
    Flushed(Key),
    Recalled(Key, Vec<u8>),
    Broken(Key, Errno),
    Release(Key),
}

impl Epoll {
    pub fn new(options: Options, waker: &Waker) -> io::Result<Self> {
        let poller = epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        poller.add(waker.eventfd(), EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, WAKER))?;
        Ok(Self {
            poller,
            slots: Vec::with_capacity(options.sockets),
            listener: None,
            accepts_per_turn: 0,
            ready: vec![EpollEvent::empty(); READY_PER_TURN],
            steps: VecDeque::new(),
            buffer: vec![0; BUFFER_BYTES].into(),
        })
    }

    /// Brings the poller in line with what the socket waits for.
    fn watch(&mut self, key: Key) {
        let slot = &mut self.slots[key as usize];
        let open = slot.disposal.is_none();
        let wanted = (open && slot.reading && !slot.ended, open && slot.sending.is_some());
        let mut flags = EpollFlags::empty();
        flags.set(EpollFlags::EPOLLIN, wanted.0);
        flags.set(EpollFlags::EPOLLOUT, wanted.1);
        let mut interest = EpollEvent::new(flags, key.into());
        let result = match (slot.watched, wanted) {
            (before, after) if before == after => return,
            // A hang-up is reported whatever the flags, so a socket that waits for nothing must leave the set.
            (_, (false, false)) => self.poller.delete(slot.socket()),
            ((false, false), _) => self.poller.add(slot.socket(), interest),
            _ => self.poller.modify(slot.socket(), &mut interest),
        };
        match result {
            Ok(()) => slot.watched = wanted,
            Err(errno) => self.steps.push_back(Step::Broken(key, errno)),
        }
    }

    fn write(&mut self, key: Key) {
        let slot = &mut self.slots[key as usize];
        let Some(mut sending) = slot.sending.take() else {
            return;
        };
        match send(slot.socket().as_raw_fd(), sending.rest(), MsgFlags::MSG_NOSIGNAL) {
            Ok(taken) if taken == sending.rest().len() => self.steps.push_back(Step::Flushed(key)),
            result @ (Ok(_) | Err(Errno::EAGAIN | Errno::EINTR)) => {
                sending.taken += result.unwrap_or(0);
                slot.sending = Some(sending);
            }
            Err(errno) => self.steps.push_back(Step::Broken(key, errno)),
        }
        self.watch(key);
    }

    /// How many bytes came, 0 at the end of the stream, or `None` if there is nothing to report.
    fn read(&mut self, key: Key) -> Option<nix::Result<usize>> {
        let slot = &mut self.slots[key as usize];
        if !slot.watched.0 {
            return None;
        }
        let result = recv(slot.socket().as_raw_fd(), &mut self.buffer, MsgFlags::empty());
        match result {
            Err(Errno::EAGAIN | Errno::EINTR) => return None,
            Ok(1..) => {}
            Ok(0) | Err(_) => {
                slot.ended = true;
                self.watch(key);
            }
        }
        Some(result)
    }

    fn accept(&mut self, left: usize) -> Option<OwnedFd> {
        let listener = self.listener.as_deref().filter(|_| self.accepts_per_turn > 0 && left > 0)?;
        match SockRef::from(listener).accept4(nix::libc::SOCK_NONBLOCK | nix::libc::SOCK_CLOEXEC) {
            Ok((socket, _)) => {
                self.steps.push_front(Step::Accept { left: left - 1 });
                Some(socket.into())
            }
            Err(error) => {
                let errno = Errno::from_raw(error.raw_os_error().unwrap_or_default());
                if !matches!(errno, Errno::EAGAIN | Errno::EINTR | Errno::ECONNABORTED) {
                    self.steps.push_front(Step::AcceptFailed(errno));
                }
                None
            }
        }
    }

    fn is_open(&self, key: Key) -> bool {
        let slot = &self.slots[key as usize];
        slot.socket.is_some() && slot.disposal.is_none()
    }
}

impl Backend for Epoll {
    fn listen(&mut self, listener: Arc<TcpListener>) {
        self.listener = Some(listener);
    }

    fn set_accepting(&mut self, accepting: Accepting) {
        let was_on = self.accepts_per_turn > 0;
        self.accepts_per_turn = match accepting {
            Accepting::No => 0,
            Accepting::Carefully => CAREFUL_ACCEPTS,
            Accepting::Freely => FREE_ACCEPTS,
        };
        let Some(listener) = self.listener.as_deref().filter(|_| was_on == (accepting == Accepting::No)) else {
            return;
        };
        let result = if !was_on {
            self.poller.add(listener, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLEXCLUSIVE, LISTENER))
        } else {
            // Removing the listener fails only if adding it did, so the error is ignored.
            self.poller.delete(listener).or(Ok(()))
        };
        self.steps.extend(result.err().map(Step::AcceptFailed));
    }

    fn attach(&mut self, key: Key, socket: OwnedFd, _: Place) {
        let slot = slot_for(&mut self.slots, key);
        assert!(slot.socket.is_none(), "key {key} is in use");
        slot.socket = Some(socket);
    }

    fn set_reading(&mut self, key: Key, reading: bool) {
        self.slots[key as usize].reading = reading;
        self.watch(key);
    }

    fn send(&mut self, key: Key, sending: Box<Sending>) {
        let slot = &mut self.slots[key as usize];
        assert!(slot.sending.is_none() && slot.disposal.is_none());
        slot.sending = Some(sending);
        self.write(key);
    }

    fn recall(&mut self, key: Key) {
        if let Some(sending) = self.slots[key as usize].sending.take() {
            self.steps.push_back(Step::Recalled(key, sending.into_rest()));
            self.watch(key);
        }
    }

    fn is_still(&self) -> bool {
        self.steps.is_empty()
    }

    fn duplicate(&mut self, keys: &[Key]) -> io::Result<Vec<OwnedFd>> {
        keys.iter().map(|&key| self.slots[key as usize].socket().try_clone()).collect()
    }

    fn shut_down(&mut self, key: Key) {
        // A shutdown fails only on a socket that is already broken, which reading reports.
        let _ = shutdown(self.slots[key as usize].socket().as_raw_fd(), Shutdown::Write);
    }

    fn release(&mut self, key: Key, disposal: Disposal) {
        assert!(self.is_open(key), "key {key} is not open");
        self.slots[key as usize].disposal = Some(disposal);
        self.watch(key);
        self.steps.push_back(Step::Release(key));
    }

    fn wait(&mut self, timeout: Duration, until: Until) -> io::Result<()> {
        // epoll cannot wait for more than one event, so the thread sleeps for the time instead.
        if until == Until::ManyEvents {
            std::thread::sleep(timeout);
        }
        let timeout = if self.steps.is_empty() && until == Until::FirstEvent { timeout } else { Duration::ZERO };
        // Rounded up: a wait of 0 ms for less than one would spin.
        let timeout = EpollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(EpollTimeout::MAX);
        let count = match self.poller.wait(&mut self.ready, timeout) {
            Err(Errno::EINTR) => 0,
            result => result?,
        };
        let trouble = EpollFlags::EPOLLERR | EpollFlags::EPOLLHUP;
        for index in 0..count {
            let ready = self.ready[index];
            match ready.data() {
                WAKER => {}
                LISTENER => self.steps.push_back(Step::Accept { left: self.accepts_per_turn }),
                key => {
                    // The socket is read first, so that a peer's last bytes are reported before the failure to write to
                    // it.
                    if ready.events().intersects(EpollFlags::EPOLLIN | trouble) {
                        self.steps.push_back(Step::Read(key as Key));
                    }
                    if ready.events().intersects(EpollFlags::EPOLLOUT | trouble) {
                        self.write(key as Key);
                    }
                }
            }
        }
        Ok(())
    }

    fn look_ahead(&self, each: &mut dyn FnMut(Key)) {
        let reads = self.steps.iter().filter_map(|step| match step {
            Step::Read(key) => Some(*key),
            _ => None,
        });
        for key in reads.take(LOOK_AHEAD) {
            prefetch(&self.slots[key as usize]);
            each(key);
        }
    }

    fn next_event(&mut self) -> Option<Event<'_>> {
        loop {
            return Some(match self.steps.pop_front()? {
                Step::Accept { left } => match self.accept(left) {
                    Some(socket) => Event::Accepted(socket),
                    None => continue,
                },
                Step::AcceptFailed(errno) => {
                    self.set_accepting(Accepting::No);
                    Event::AcceptFailed(errno.into())
                }
                Step::Read(key) => match self.read(key) {
                    Some(Ok(0)) => Event::Ended(key),
                    Some(Ok(count)) => Event::Received(key, &self.buffer[..count]),
                    Some(Err(errno)) => Event::Broken(key, errno.into()),
                    None => continue,
                },
                Step::Flushed(key) | Step::Recalled(key, _) | Step::Broken(key, _) if !self.is_open(key) => continue,
                Step::Flushed(key) => Event::Flushed(key),
                Step::Recalled(key, rest) => Event::Recalled(key, rest),
                Step::Broken(key, errno) => Event::Broken(key, errno.into()),
                Step::Release(key) => {
                    let slot = std::mem::take(&mut self.slots[key as usize]);
                    Event::Released(key, slot.socket.filter(|_| slot.disposal == Some(Disposal::Detach)))
                }
            });
        }
    }
}

impl Slot {
    fn socket(&self) -> &OwnedFd {
        self.socket.as_ref().expect("the key is attached")
    }
}
