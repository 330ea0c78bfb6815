//! Sockets on io_uring: multishot accept and recv, shared receive buffers, and one system call a turn.
//!
//! Invariants:
//! - A slot keeps its descriptor and its send's bytes until the last completion of every request that names them.
//! - The kernel touches receive buffers only inside `Queues::enter`, which needs `&mut self`. So no event's bytes can
//!   change while they are borrowed.

mod buffers;
mod queues;
mod resets;
mod table;

use std::collections::VecDeque;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use io_uring::{cqueue, opcode, squeue, types};
use nix::errno::Errno;
use nix::libc;

use crate::probe::multishot_accept_is_safe;
use crate::{
    Accepting, Backend, CAREFUL_ACCEPTS, Disposal, Event, Key, LOOK_AHEAD, Options, Place, Sending, Until, Waker,
    prefetch, slot_for,
};
use buffers::Buffers;
use queues::Queues;
use resets::{ResetCheck, ResetChecks};
use table::{Descriptor, FileTable, request};

/// How many single accepts stand in for a multishot one, on kernels where that is not safe.
const SINGLE_ACCEPTS: usize = 64;

pub struct Uring {
    queues: Queues,
    buffers: Buffers,
    table: FileTable,
    slots: Vec<Slot>,
    /// Sockets whose recv is to be armed. Those that found no buffer last time go before those that got some bytes.
    starved: VecDeque<Key>,
    unarmed: VecDeque<Key>,
    reset_checks: ResetChecks,
    now: Instant,
    released: VecDeque<Key>,
    listener: Option<Arc<TcpListener>>,
    accepting: Accepting,
    accepts_armed: usize,
    has_multishot_accept: bool,
    waker: Waker,
    waker_armed: bool,
}

#[derive(Default)]
struct Slot {
    descriptor: Option<Descriptor>,
    sending: Option<Box<Sending>>,
    disposal: Option<Disposal>,
    recv: Recv,
    reset_check: ResetCheck,
    reading: bool,
    shutting_down: bool,
    recalling: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Recv {
    #[default]
    Idle,
    /// Waiting in `starved` or `unarmed`.
    Queued,
    Armed {
        fed: bool,
    },
    /// The stream has ended or failed.
    Over,
}

/// The low byte of a request's `user_data`; the key is above it.
#[derive(Clone, Copy)]
enum Op {
    Recv,
    Send,
    Shutdown,
    Accept,
    Wake,
    Check,
    Cancel,
    Install,
}

/// An event whose bytes, if it has any, are not borrowed yet.
enum Found {
    Event(Event<'static>),
    Bytes { key: Key, buffer: u16, length: usize },
}

impl Uring {
    pub fn new(options: Options, waker: Waker) -> io::Result<Self> {
        let queues = Queues::new(options.entries)?;
        Ok(Self {
            table: FileTable::register(queues.ring(), options.file_table)?,
            buffers: Buffers::register(queues.ring(), options.buffers)?,
            queues,
            slots: Vec::with_capacity(options.sockets),
            starved: VecDeque::new(),
            unarmed: VecDeque::new(),
            reset_checks: ResetChecks::default(),
            now: Instant::now(),
            released: VecDeque::new(),
            listener: None,
            accepting: Accepting::No,
            accepts_armed: 0,
            has_multishot_accept: multishot_accept_is_safe(),
            waker,
            waker_armed: false,
        })
    }

    fn push(&mut self, op: Op, key: Key, request: squeue::Entry) {
        // SAFETY: a request names a slot's descriptor and send, the listener, or the waker. `release_if_done` keeps
        // a slot until its requests are complete (a check is, once submitted), the other two live as long as the
        // ring, and `drop` leaks any send.
        unsafe { self.queues.push(request.user_data(op.tag(key))) };
    }

    /// Requests are issued in order, so a cancel never meets a later request with the same tag.
    fn cancel(&mut self, op: Op, key: Key) {
        self.push(Op::Cancel, key, opcode::AsyncCancel::new(op.tag(key)).build().flags(squeue::Flags::SKIP_SUCCESS));
    }

    fn arm(&mut self) {
        if !std::mem::replace(&mut self.waker_armed, true) {
            let eventfd = types::Fd(self.waker.eventfd().as_raw_fd());
            self.push(Op::Wake, 0, opcode::PollAdd::new(eventfd, libc::POLLIN as u32).multi(true).build());
        }
        self.arm_accepts();
        self.check_for_resets();
        // No more recvs are armed than there are buffers, since the rest would only fail for want of one.
        for _ in 0..self.buffers.count() {
            let Some(key) = self.starved.pop_front().or_else(|| self.unarmed.pop_front()) else {
                break;
            };
            let slot = &mut self.slots[key as usize];
            if slot.reading {
                slot.recv = Recv::Armed { fed: false };
                let recv = request!(slot.descriptor(), |socket| opcode::RecvMulti::new(socket, buffers::GROUP));
                self.push(Op::Recv, key, recv);
            } else {
                slot.recv = Recv::Idle;
                self.release_if_done(key);
            }
        }
    }

    /// Tests the sockets that are due with an empty send, which posts a completion only if it fails. A socket with a
    /// real send in flight needs no test.
    fn check_for_resets(&mut self) {
        while let Some(key) = self.reset_checks.pop_due(self.now) {
            let slot = &mut self.slots[key as usize];
            if self.reset_checks.needs_check(key, &mut slot.reset_check, self.now)
                && slot.reading
                && slot.sending.is_none()
            {
                let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
                let check = request!(slot.descriptor(), |socket| opcode::Send::new(socket, null(), 0).flags(flags));
                self.push(Op::Check, key, check.flags(squeue::Flags::SKIP_SUCCESS));
            }
        }
    }

    /// Arms the accept requests. `Accepting::Carefully` uses single ones, since a multishot accept empties the backlog
    /// in one go.
    fn arm_accepts(&mut self) {
        let Some(listener) = self.listener.as_ref().map(|listener| types::Fd(listener.as_raw_fd())) else {
            return;
        };
        let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        let single = || opcode::Accept::new(listener, null_mut(), null_mut()).flags(flags).build();
        let (wanted, accept) = match self.accepting {
            Accepting::No => return,
            Accepting::Carefully => (CAREFUL_ACCEPTS, single()),
            Accepting::Freely if self.has_multishot_accept => {
                (1, opcode::AcceptMulti::new(listener).flags(flags).build())
            }
            Accepting::Freely => (SINGLE_ACCEPTS, single()),
        };
        while self.accepts_armed < wanted {
            self.accepts_armed += 1;
            self.push(Op::Accept, 0, accept.clone());
        }
    }

    fn push_send(&mut self, key: Key) {
        let slot = &self.slots[key as usize];
        let rest = slot.sending.as_ref().expect("a send is in flight").rest();
        let length = u32::try_from(rest.len()).unwrap_or(u32::MAX);
        let send = request!(slot.descriptor(), |socket| {
            opcode::Send::new(socket, rest.as_ptr(), length).flags(libc::MSG_NOSIGNAL)
        });
        self.push(Op::Send, key, send);
    }

    /// Frees a closed or detached slot once its last completion has come. Closing a socket cancels none of its
    /// requests.
    fn release_if_done(&mut self, key: Key) {
        let slot = &self.slots[key as usize];
        let busy = slot.sending.is_some() || slot.shutting_down || !matches!(slot.recv, Recv::Idle | Recv::Over);
        if slot.disposal.is_some() && !busy {
            self.released.push_back(key);
        }
    }

    fn vacate(&mut self, key: Key) -> Event<'static> {
        let slot = std::mem::take(&mut self.slots[key as usize]);
        match slot.descriptor.expect("the key is attached") {
            Descriptor::Process(socket) => {
                Event::Released(key, (slot.disposal == Some(Disposal::Detach)).then_some(socket))
            }
            Descriptor::Table(index) => {
                self.table.close(self.queues.ring(), index);
                Event::Released(key, None)
            }
        }
    }

    fn complete(&mut self, completion: &cqueue::Entry) -> Option<Found> {
        let (op, key) = Op::from_tag(completion.user_data());
        let result = usize::try_from(completion.result()).map_err(|_| Errno::from_raw(-completion.result()));
        let more = cqueue::more(completion.flags());
        match op {
            Op::Recv => {
                if more && !cqueue::sock_nonempty(completion.flags()) {
                    self.reset_checks.note_read_dry(key, &mut self.slots[key as usize].reset_check, self.now);
                }
                self.complete_recv(key, result, more, cqueue::buffer_select(completion.flags()))
            }
            Op::Send => self.complete_send(key, result).map(Found::Event),
            Op::Accept => self.complete_accept(result, more).map(Found::Event),
            Op::Shutdown => {
                self.slots[key as usize].shutting_down = false;
                self.release_if_done(key);
                None
            }
            Op::Wake => {
                self.waker_armed = more;
                None
            }
            // The check has found a reset. The recv is armed anew, and then reports the remaining bytes and the end.
            Op::Check => {
                self.cancel(Op::Recv, key);
                None
            }
            Op::Cancel | Op::Install => None,
        }
    }

    /// Takes in the completions that carry on where `length` bytes from `buffer` end, and returns the whole length.
    fn join_following(&mut self, key: Key, buffer: u16, mut length: usize) -> usize {
        while let Some(next) = Buffers::following(buffer, length)
            && let Some(completion) = self.queues.next_completion_if(|completion| {
                completion.user_data() == Op::Recv.tag(key)
                    && completion.result() > 0
                    && cqueue::buffer_select(completion.flags()) == Some(next)
            })
        {
            self.complete(&completion);
            length += completion.result() as usize;
        }
        length
    }

    fn complete_recv(
        &mut self,
        key: Key,
        result: nix::Result<usize>,
        more: bool,
        buffer: Option<u16>,
    ) -> Option<Found> {
        if let Some(buffer) = buffer {
            // The buffer is given back before it is read. That is safe, because the kernel fills it only in the next
            // wait.
            self.buffers.give_back(buffer);
        }
        let slot = &mut self.slots[key as usize];
        let starved = result == Err(Errno::ENOBUFS) && slot.recv == Recv::Armed { fed: false };
        let (found, over) = match (result, buffer) {
            (Ok(length @ 1..), Some(buffer)) => (Some(Found::Bytes { key, buffer, length }), false),
            (Ok(_), _) => (Some(Found::Event(Event::Ended(key))), true),
            (Err(Errno::ENOBUFS | Errno::ECANCELED | Errno::EINTR | Errno::EAGAIN), _) => (None, false),
            (Err(errno), _) => (Some(Found::Event(Event::Broken(key, errno.into()))), true),
        };
        // A detached socket's next owner reads its end for itself.
        let wanted = slot.disposal.is_none() || (slot.disposal == Some(Disposal::Detach) && !over);
        if more {
            slot.recv = Recv::Armed { fed: true };
        } else if slot.reading && !over {
            // The request ended for want of buffers or of room in the completion queue.
            slot.recv = Recv::Queued;
            if starved { &mut self.starved } else { &mut self.unarmed }.push_back(key);
        } else {
            slot.recv = if over { Recv::Over } else { Recv::Idle };
            self.release_if_done(key);
        }
        found.filter(|_| wanted)
    }

    fn complete_send(&mut self, key: Key, result: nix::Result<usize>) -> Option<Event<'static>> {
        let slot = &mut self.slots[key as usize];
        let mut sending = slot.sending.take().expect("a send is in flight");
        let is_recalled = std::mem::take(&mut slot.recalling);
        if slot.disposal.is_some() {
            self.release_if_done(key);
            return None;
        }
        match result {
            Ok(taken) if taken == sending.rest().len() => Some(Event::Flushed(key)),
            Ok(_) | Err(Errno::EINTR | Errno::EAGAIN | Errno::ECANCELED) if is_recalled => {
                sending.taken += result.unwrap_or(0);
                Some(Event::Recalled(key, sending.into_rest()))
            }
            Ok(_) | Err(Errno::EINTR | Errno::EAGAIN) => {
                sending.taken += result.unwrap_or(0);
                slot.sending = Some(sending);
                self.push_send(key);
                None
            }
            Err(errno) => Some(Event::Broken(key, errno.into())),
        }
    }

    fn complete_accept(&mut self, result: nix::Result<usize>, more: bool) -> Option<Event<'static>> {
        self.accepts_armed -= usize::from(!more);
        match result {
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            Ok(socket) => Some(Event::Accepted(unsafe { OwnedFd::from_raw_fd(socket as i32) })),
            Err(Errno::ECANCELED | Errno::ECONNABORTED | Errno::EINTR | Errno::EAGAIN) => None,
            Err(_) if self.accepting == Accepting::No => None,
            Err(errno) => {
                self.set_accepting(Accepting::No);
                Some(Event::AcceptFailed(errno.into()))
            }
        }
    }
}

impl Backend for Uring {
    fn listen(&mut self, listener: Arc<TcpListener>) {
        assert!(self.listener.replace(listener).is_none(), "a ring has one listener");
    }

    fn set_accepting(&mut self, accepting: Accepting) {
        if std::mem::replace(&mut self.accepting, accepting) != accepting {
            let every_accept = types::CancelBuilder::user_data(Op::Accept.tag(0)).all();
            self.push(
                Op::Cancel,
                0,
                opcode::AsyncCancel2::new(every_accept).build().flags(squeue::Flags::SKIP_SUCCESS),
            );
        }
    }

    fn attach(&mut self, key: Key, socket: OwnedFd, place: Place) {
        let slot = slot_for(&mut self.slots, key);
        assert!(slot.descriptor.is_none(), "key {key} is in use");
        slot.descriptor = Some(match place {
            Place::Process => Descriptor::Process(socket),
            Place::Ring => self.table.admit(self.queues.ring(), socket),
        });
    }

    fn set_reading(&mut self, key: Key, reading: bool) {
        let slot = &mut self.slots[key as usize];
        assert!(slot.disposal.is_none());
        match (std::mem::replace(&mut slot.reading, reading), reading, slot.recv) {
            (false, true, Recv::Idle) => {
                slot.recv = Recv::Queued;
                self.unarmed.push_back(key);
            }
            (true, false, Recv::Armed { .. }) => self.cancel(Op::Recv, key),
            _ => {}
        }
    }

    fn send(&mut self, key: Key, sending: Box<Sending>) {
        let slot = &mut self.slots[key as usize];
        assert!(slot.sending.is_none() && slot.disposal.is_none());
        slot.sending = Some(sending);
        slot.reset_check.note_send();
        self.push_send(key);
    }

    fn recall(&mut self, key: Key) {
        let slot = &mut self.slots[key as usize];
        if slot.sending.is_some() {
            slot.recalling = true;
            self.cancel(Op::Send, key);
        }
    }

    fn is_still(&self) -> bool {
        let is_still = |slot: &Slot| !slot.recalling && (slot.reading || matches!(slot.recv, Recv::Idle | Recv::Over));
        self.accepts_armed == 0 && self.released.is_empty() && self.slots.iter().all(is_still)
    }

    fn duplicate(&mut self, keys: &[Key]) -> io::Result<Vec<OwnedFd>> {
        let (mut copies, mut awaited) = (Vec::with_capacity(keys.len()), 0);
        for (place, &key) in (0..).zip(keys) {
            copies.push(match *self.slots[key as usize].descriptor() {
                Descriptor::Process(ref socket) => Some(socket.try_clone()),
                Descriptor::Table(index) => {
                    self.push(Op::Install, place, opcode::FixedFdInstall::new(types::Fixed(index), 0).build());
                    awaited += 1;
                    None
                }
            });
        }
        while awaited > 0 {
            self.queues.enter(Duration::ZERO, Until::FirstEvent)?;
            for completion in self.queues.take_completions(|tag| matches!(Op::from_tag(tag), (Op::Install, _))) {
                copies[Op::from_tag(completion.user_data()).1 as usize] = Some(match completion.result() {
                    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
                    socket @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(socket) }),
                    errno => Err(io::Error::from_raw_os_error(-errno)),
                });
                awaited -= 1;
            }
        }
        copies.into_iter().flatten().collect()
    }

    fn shut_down(&mut self, key: Key) {
        let slot = &mut self.slots[key as usize];
        assert!(slot.sending.is_none() && slot.disposal.is_none() && !slot.shutting_down);
        slot.shutting_down = true;
        let shutdown = request!(slot.descriptor(), |socket| opcode::Shutdown::new(socket, libc::SHUT_WR));
        self.push(Op::Shutdown, key, shutdown);
    }

    fn release(&mut self, key: Key, disposal: Disposal) {
        self.set_reading(key, false);
        let slot = &mut self.slots[key as usize];
        assert!(disposal == Disposal::Close || matches!(slot.descriptor(), Descriptor::Process(_)));
        slot.disposal = Some(disposal);
        if slot.sending.is_some() {
            self.cancel(Op::Send, key);
        }
        self.release_if_done(key);
    }

    fn wait(&mut self, timeout: Duration, until: Until) -> io::Result<()> {
        self.now = Instant::now();
        if self.queues.is_drained() {
            self.buffers.rewind(self.now);
        }
        self.arm();
        let timeout = timeout.min(self.reset_checks.time_left(self.now));
        let idle = self.starved.is_empty() && self.unarmed.is_empty() && self.released.is_empty();
        let result = self.queues.enter(if idle { timeout } else { Duration::ZERO }, until);
        self.now = Instant::now();
        result
    }

    fn look_ahead(&self, each: &mut dyn FnMut(Key)) {
        let tags = self.queues.completions().map(|completion| Op::from_tag(completion.user_data()));
        for (_, key) in tags.filter(|(op, _)| matches!(op, Op::Recv)).take(LOOK_AHEAD) {
            prefetch(&self.slots[key as usize]);
            each(key);
        }
    }

    fn next_event(&mut self) -> Option<Event<'_>> {
        while let Some(completion) = self.queues.next_completion() {
            match self.complete(&completion) {
                Some(Found::Event(event)) => return Some(event),
                Some(Found::Bytes { key, buffer, length }) => {
                    let length = self.join_following(key, buffer, length);
                    // SAFETY: the kernel writes to buffers only in `wait`, which the borrow of `self` rules out.
                    return Some(Event::Received(key, unsafe { self.buffers.filled(buffer, length) }));
                }
                None => {}
            }
        }
        let key = self.released.pop_front()?;
        Some(self.vacate(key))
    }
}

impl Drop for Uring {
    /// The kernel takes a ring down in its own time, so memory that it may still use is leaked.
    fn drop(&mut self) {
        self.slots.iter_mut().for_each(|slot| std::mem::forget(slot.sending.take()));
        if self.queues.ring().submitter().unregister_buf_ring(buffers::GROUP).is_ok() {
            // SAFETY: no recv can pick a buffer any more, and this is the last use of `self.buffers`.
            unsafe { self.buffers.free() };
        }
    }
}

impl Slot {
    fn descriptor(&self) -> &Descriptor {
        self.descriptor.as_ref().expect("the key is attached")
    }
}

impl Op {
    const ALL: [Self; 8] =
        [Self::Recv, Self::Send, Self::Shutdown, Self::Accept, Self::Wake, Self::Check, Self::Cancel, Self::Install];

    fn tag(self, key: Key) -> u64 {
        u64::from(key) << 8 | self as u64
    }

    fn from_tag(tag: u64) -> (Self, Key) {
        (Self::ALL[usize::from(tag as u8)], (tag >> 8) as Key)
    }
}

const _: () = assert!(size_of::<Slot>() <= 24);
