//! The floor: what passing a signal on costs when next to nothing is done but the kernel's work.
//!
//! It has multishot accept and recv, shared receive buffers, one system call a turn, at most one send for each
//! connection in a turn, and no allocation for a message.
//!
//! Invariants:
//! - A connection keeps its socket and its send's bytes until its recv and its send have ended.
//! - The relay is never dropped, so nothing that the kernel knows of is freed with it.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};
use std::rc::Rc;
use std::{io, mem};

use io_uring::types::{BufRingEntry, Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use nix::libc;

use super::router::{Key, Outboxes, Router};

/// Under load a turn waits this long for so many arrivals, since waking for each costs more than handling it.
const PATIENCE: Timespec = Timespec::new().nsec(200_000);
const BATCH: usize = 128;

const ENTRIES: u32 = 1024;
/// Room for a send to every connection in one turn.
const COMPLETIONS: u32 = 32_768;
const GROUP: u16 = 0;
const BUFFERS: u16 = 512;
const BUFFER_BYTES: usize = 16 << 10;
/// The kernel wants the buffer ring page-aligned. This is the largest page that Linux uses.
const PAGE_BYTES: usize = 64 << 10;

/// The low byte of a request's `user_data`. Above it is the key, which is the socket's descriptor.
const ACCEPT: u64 = 0;
const RECV: u64 = 1;
const SEND: u64 = 2;

struct Relay {
    ring: IoUring,
    listener: TcpListener,
    buffers: Buffers,
    router: Router,
    connections: Connections,
}

#[derive(Default)]
struct Connections {
    all: Vec<Connection>,
    /// The connections that may have something to send.
    due: Vec<Key>,
    /// Emptied buffers. The latest is used first, while it is in the cache.
    spare: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Connection {
    socket: Option<TcpStream>,
    queued: Option<Frames>,
    sending: Option<Frames>,
    sent_bytes: usize,
    has_ended: bool,
}

enum Frames {
    Own(Vec<u8>),
    Shared(Rc<[u8]>),
}

/// One allocation: a page for the ring's entries, then the buffers.
struct Buffers {
    memory: *mut u8,
    tail: u16,
}

pub fn serve(listener: TcpListener) -> io::Result<()> {
    let mut builder = IoUring::builder();
    builder.setup_cqsize(COMPLETIONS).setup_submit_all().setup_single_issuer().setup_defer_taskrun();
    let ring = builder.build(ENTRIES)?;
    let (buffers, router, connections) = (Buffers::register(&ring)?, Default::default(), Default::default());
    Box::leak(Box::new(Relay { ring, listener, buffers, router, connections })).run()
}

impl Relay {
    fn run(&mut self) -> io::Result<()> {
        let (mut completions, mut is_busy) = (Vec::new(), false);
        self.accept()?;
        loop {
            self.router.flush(&mut self.connections);
            self.start_sends()?;
            self.wait(is_busy)?;
            completions.extend(self.ring.completion());
            is_busy = completions.iter().any(|completion| completion.user_data() & 0xff == RECV);
            for completion in completions.drain(..) {
                let key = (completion.user_data() >> 8) as Key;
                match completion.user_data() & 0xff {
                    ACCEPT => self.complete_accept(&completion)?,
                    RECV => self.complete_recv(key, &completion)?,
                    _ => self.complete_send(key, completion.result())?,
                }
            }
        }
    }

    fn wait(&mut self, is_busy: bool) -> io::Result<()> {
        let result = if is_busy {
            // Sends complete as they are submitted, and must not pass for arrivals.
            let submitted = self.ring.completion().len();
            let wanted = submitted + self.ring.submission().len() + BATCH;
            self.ring.submitter().submit_with_args(wanted, &SubmitArgs::new().timespec(&PATIENCE))
        } else {
            self.ring.submit_and_wait(1)
        };
        match result {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EBUSY)) => Err(error),
            _ => Ok(()),
        }
    }

    fn start_sends(&mut self) -> io::Result<()> {
        for index in 0..self.connections.due.len() {
            let key = self.connections.due[index];
            let connection = &mut self.connections.all[key];
            // A connection has one send in flight, since two on one socket could swap their order.
            if connection.sending.is_none() && connection.queued.is_some() {
                (connection.sending, connection.sent_bytes) = (connection.queued.take(), 0);
                self.send(key)?;
            }
        }
        self.connections.due.clear();
        Ok(())
    }

    fn complete_accept(&mut self, completion: &cqueue::Entry) -> io::Result<()> {
        let key = Key::try_from(completion.result()).map_err(|_| io::Error::from_raw_os_error(-completion.result()))?;
        let all = &mut self.connections.all;
        all.resize_with(all.len().max(key + 1), Connection::default);
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        all[key].socket = Some(unsafe { TcpStream::from_raw_fd(completion.result()) });
        self.router.join(key);
        self.recv(key)?;
        if cqueue::more(completion.flags()) { Ok(()) } else { self.accept() }
    }

    fn complete_recv(&mut self, key: Key, completion: &cqueue::Entry) -> io::Result<()> {
        let result = completion.result();
        if let Some(id) = cqueue::buffer_select(completion.flags()) {
            // SAFETY: the kernel filled this much of the buffer, and leaves it alone until it is given back.
            let bytes = unsafe { std::slice::from_raw_parts(self.buffers.start_of(id), result.max(0) as usize) };
            if let Err(error) = self.router.handle_bytes(key, bytes, &mut self.connections) {
                eprintln!("{error}");
                // That ends the recv, and so the connection.
                _ = self.connections.all[key].socket.as_ref().map(|socket| socket.shutdown(Shutdown::Both));
            }
            self.buffers.give_back(id);
        }
        if cqueue::more(completion.flags()) {
            return Ok(());
        }
        if result > 0 || result == -libc::ENOBUFS {
            return self.recv(key);
        }
        self.router.leave(key);
        self.connections.all[key].has_ended = true;
        self.connections.close_if_done(key);
        Ok(())
    }

    /// A send that fails is dropped: the recv meets the same error.
    fn complete_send(&mut self, key: Key, result: i32) -> io::Result<()> {
        let connection = &mut self.connections.all[key];
        connection.sent_bytes += result.max(0) as usize;
        if result > 0 && !connection.unsent().is_empty() {
            return self.send(key);
        }
        if let Some(Frames::Own(mut buffer)) = connection.sending.take() {
            buffer.clear();
            self.connections.spare.push(buffer);
        }
        self.connections.due.extend(connection.queued.is_some().then_some(key));
        self.connections.close_if_done(key);
        Ok(())
    }

    fn accept(&mut self) -> io::Result<()> {
        self.push(ACCEPT, 0, opcode::AcceptMulti::new(Fd(self.listener.as_raw_fd())).build())
    }

    fn recv(&mut self, key: Key) -> io::Result<()> {
        self.push(RECV, key, opcode::RecvMulti::new(Fd(key as i32), GROUP).build())
    }

    fn send(&mut self, key: Key) -> io::Result<()> {
        let bytes = self.connections.all[key].unsent();
        let send = opcode::Send::new(Fd(key as i32), bytes.as_ptr(), bytes.len().try_into().unwrap_or(u32::MAX));
        self.push(SEND, key, send.flags(libc::MSG_NOSIGNAL).build())
    }

    fn push(&mut self, kind: u64, key: Key, request: squeue::Entry) -> io::Result<()> {
        let request = request.user_data((key as u64) << 8 | kind);
        // SAFETY: a request names the listener, which is never closed, or a connection's socket and the heap bytes of
        // its `sending`, which stay unchanged until the request's last completion.
        while unsafe { self.ring.submission().push(&request) }.is_err() {
            self.ring.submit()?;
        }
        Ok(())
    }
}

impl Connections {
    fn close_if_done(&mut self, key: Key) {
        if self.all[key].has_ended && self.all[key].sending.is_none() {
            self.all[key] = Connection::default();
        }
    }
}

impl Outboxes for Connections {
    fn push(&mut self, to: Key, frames: &[u8]) {
        let queued = &mut self.all[to].queued;
        if let Some(Frames::Own(buffer)) = queued {
            return buffer.extend_from_slice(frames);
        }
        let mut buffer = self.spare.pop().unwrap_or_default();
        match mem::take(queued) {
            Some(earlier) => buffer.extend_from_slice(earlier.bytes()),
            None => self.due.push(to),
        }
        buffer.extend_from_slice(frames);
        *queued = Some(Frames::Own(buffer));
    }

    fn share(&mut self, to: Key, frames: &Rc<[u8]>) {
        if self.all[to].queued.is_some() {
            return self.push(to, frames);
        }
        self.all[to].queued = Some(Frames::Shared(frames.clone()));
        self.due.push(to);
    }
}

impl Connection {
    fn unsent(&self) -> &[u8] {
        &self.sending.as_ref().expect("a send is in flight").bytes()[self.sent_bytes..]
    }
}

impl Frames {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Buffers {
    fn register(ring: &IoUring) -> io::Result<Self> {
        const { assert!(BUFFERS.is_power_of_two() && BUFFERS as usize * size_of::<BufRingEntry>() <= PAGE_BYTES) };
        let layout = Layout::from_size_align(PAGE_BYTES + usize::from(BUFFERS) * BUFFER_BYTES, PAGE_BYTES).unwrap();
        // SAFETY: the layout's size is not zero.
        let memory = unsafe { alloc::alloc_zeroed(layout) };
        if memory.is_null() {
            alloc::handle_alloc_error(layout);
        }
        // SAFETY: the memory starts with that many aligned entries, and is never freed.
        unsafe { ring.submitter().register_buf_ring_with_flags(memory as u64, BUFFERS, GROUP, 0) }?;
        let mut buffers = Self { memory, tail: 0 };
        (0..BUFFERS).for_each(|id| buffers.give_back(id));
        Ok(buffers)
    }

    fn start_of(&self, id: u16) -> *mut u8 {
        self.memory.wrapping_add(PAGE_BYTES + usize::from(id) * BUFFER_BYTES)
    }

    fn give_back(&mut self, id: u16) {
        let entries = self.memory.cast::<BufRingEntry>();
        // SAFETY: the index is within the ring, and the kernel reads this entry only once the tail has passed it.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % BUFFERS)) };
        entry.set_addr(self.start_of(id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the start of the registered ring.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }
}
