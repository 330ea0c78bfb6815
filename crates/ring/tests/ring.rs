//! The interface's promises, on real sockets and on both backends.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ringgate_ring::{Accepting, Event, Io, Options, Place, Ring};

const PATIENCE: Duration = Duration::from_secs(60);

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod uring { $(#[test] fn $test() { super::$test(super::Io::Uring) })* }
        mod epoll { $(#[test] fn $test() { super::$test(super::Io::Epoll) })* }
    };
}

on_both!(
    two_rings_wake_each_other_a_million_times,
    a_detached_socket_loses_no_byte,
    a_paused_socket_is_quiet_and_then_resumes,
    looking_ahead_names_the_reads_that_wait_and_takes_none,
    a_reset_right_behind_bytes_is_noticed,
    streams_stay_exact_through_bursts_and_lulls,
    short_sends_keep_the_stream_exact,
    closing_ends_a_stuck_send_and_frees_the_key,
    a_full_file_table_falls_back_on_ordinary_descriptors,
    accepting_can_be_paused_or_slowed,
    a_copy_of_a_still_socket_goes_on_with_both_streams,
);

fn pair() -> (TcpStream, std::os::fd::OwnedFd) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    let (ours, _) = listener.accept().unwrap();
    ours.set_nonblocking(true).unwrap();
    socket2::SockRef::from(&ours).set_send_buffer_size(4096).unwrap();
    (peer, ours.into())
}

/// Turns the ring until `pick` takes an event.
fn until<T>(ring: &mut Ring, mut pick: impl FnMut(Event) -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut picked = None;
    while picked.is_none() {
        assert!(Instant::now() < deadline, "the event never came");
        ring.wait(Duration::from_millis(100)).unwrap();
        while let Some(event) = ring.next_event() {
            picked = pick(event).or(picked);
        }
    }
    picked.unwrap()
}

fn assert_quiet(ring: &mut Ring) {
    for _ in 0..3 {
        ring.wait(Duration::from_millis(20)).unwrap();
        assert!(ring.next_event().is_none());
    }
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

fn two_rings_wake_each_other_a_million_times(io: Io) {
    const ROUNDS: u64 = 1_000_000;
    let rings = [(); 2].map(|()| Ring::new(Options::new(io)).unwrap());
    let wakers = [rings[1].waker(), rings[0].waker()];
    let ball = AtomicU64::new(0);
    std::thread::scope(|scope| {
        for ((side, mut ring), other) in (0..).zip(rings).zip(wakers) {
            let ball = &ball;
            scope.spawn(move || {
                for turn in (side..ROUNDS).step_by(2) {
                    while ball.load(SeqCst) != turn {
                        let asleep = Instant::now();
                        ring.wait(PATIENCE).unwrap();
                        assert!(asleep.elapsed() < PATIENCE, "wake-up {turn} was lost");
                        assert!(ring.next_event().is_none());
                    }
                    ball.store(turn + 1, SeqCst);
                    other.wake();
                }
            });
        }
    });
    assert_eq!(ball.into_inner(), ROUNDS);
}

fn a_detached_socket_loses_no_byte(io: Io) {
    let (mut peer, socket) = pair();
    let sent = noise(8 << 20);
    let writer = std::thread::spawn({
        let sent = sent.clone();
        move || peer.write_all(&sent).unwrap()
    });
    let mut rings = [(); 2].map(|()| Ring::new(Options { buffers: 8, ..Options::new(io) }).unwrap());
    let (mut socket, mut received, mut moves) = (socket, Vec::new(), 0);
    while received.len() < sent.len() {
        let ring = &mut rings[moves % 2];
        let mut keep = |event: Event| match event {
            Event::Received(_, bytes) => {
                received.extend_from_slice(bytes);
                Some(None)
            }
            Event::Released(_, socket) => Some(socket),
            _ => None,
        };
        ring.attach(3, socket, Place::Process);
        ring.set_reading(3, true);
        until(ring, &mut keep);
        ring.detach(3);
        socket = until(ring, |event| keep(event).flatten());
        moves += 1;
    }
    writer.join().unwrap();
    assert!(moves > 10 && received == sent);
}

fn a_paused_socket_is_quiet_and_then_resumes(io: Io) {
    let (mut peer, socket) = pair();
    let mut ring = Ring::new(Options::new(io)).unwrap();
    ring.attach(0, socket, Place::Process);
    ring.set_reading(0, true);
    assert_quiet(&mut ring);
    ring.set_reading(0, false);
    assert_quiet(&mut ring);
    peer.write_all(b"late").unwrap();
    drop(peer);
    assert_quiet(&mut ring);
    ring.set_reading(0, true);
    let mut received = Vec::new();
    until(&mut ring, |event| match event {
        Event::Received(_, bytes) => {
            received.extend_from_slice(bytes);
            None
        }
        other => matches!(other, Event::Ended(0)).then_some(()),
    });
    assert_eq!(received, b"late");
    assert_quiet(&mut ring);
}

fn looking_ahead_names_the_reads_that_wait_and_takes_none(io: Io) {
    let mut ring = Ring::new(Options::new(io)).unwrap();
    let mut peers = [0, 1, 2].map(|key| {
        let (peer, socket) = pair();
        ring.attach(key, socket, Place::Process);
        ring.set_reading(key, true);
        peer
    });
    // More sends complete ahead of the reads than the ring looks at.
    let _receivers: Vec<_> = (3..200)
        .map(|key| {
            let (peer, socket) = pair();
            ring.attach(key, socket, Place::Process);
            ring.send(key, b"no read".to_vec());
            peer
        })
        .collect();
    peers[0].write_all(b"a").unwrap();
    peers[2].write_all(b"b").unwrap();
    let (mut named, mut read, deadline) = (Vec::new(), Vec::new(), Instant::now() + PATIENCE);
    while read.len() < 2 {
        assert!(Instant::now() < deadline, "only {read:?} were read");
        ring.wait(Duration::from_millis(100)).unwrap();
        ring.look_ahead(|key| named.push(key));
        while let Some(event) = ring.next_event() {
            if let Event::Received(key, _) = event {
                read.push(key);
            }
        }
    }
    assert_eq!(named, read);
}

fn a_reset_right_behind_bytes_is_noticed(io: Io) {
    let mut ring = Ring::new(Options::new(io)).unwrap();
    let (peers, resets) = std::sync::mpsc::sync_channel::<TcpStream>(64);
    std::thread::spawn(move || {
        for mut peer in resets {
            socket2::SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
            peer.write_all(b"last").unwrap();
        }
    });
    let (rounds, mut released, started) = (20_000, 0, Instant::now());
    let mut take_events = |ring: &mut Ring, timeout| {
        ring.wait(timeout).unwrap();
        while let Some(event) = ring.next_event() {
            match event {
                Event::Ended(key) | Event::Broken(key, _) => ring.close(key),
                Event::Released(..) => released += 1,
                _ => {}
            }
        }
        released
    };
    for key in 0..rounds {
        let (peer, socket) = pair();
        ring.attach(key, socket, Place::Process);
        ring.set_reading(key, true);
        peers.send(peer).unwrap();
        // The arming is moved across the bytes and the reset, a step at a time.
        let armed_at = Instant::now() + Duration::from_nanos(u64::from(key) % 1000 * 100);
        while Instant::now() < armed_at {}
        take_events(&mut ring, Duration::from_millis(1));
    }
    while take_events(&mut ring, Duration::from_millis(100)) < rounds {
        assert!(started.elapsed() < Duration::from_mins(2), "a reset was never noticed");
    }
}

/// Small reads rewind the buffers, large ones span several, and the pauses give their pages up.
fn streams_stay_exact_through_bursts_and_lulls(io: Io) {
    let gather = Duration::from_micros(200);
    let mut ring = Ring::new(Options { entries: 2, buffers: 256, gather, ..Options::new(io) }).unwrap();
    let byte = |key: usize, at: usize| ((at * (key + 1)) % 251) as u8;
    let writers = (0..8).map(|key| {
        let (mut peer, socket) = pair();
        ring.attach(key as u32, socket, Place::Process);
        ring.set_reading(key as u32, true);
        std::thread::spawn(move || {
            let mut written = 0;
            for length in [1 << 20, 0, 1, 4096, 5000, 0, 1 << 20].into_iter().chain([100; 300]) {
                std::thread::sleep(Duration::from_millis(if length == 0 { 1100 } else { 1 }));
                peer.write_all(&(written..written + length).map(|at| byte(key, at)).collect::<Vec<_>>()).unwrap();
                written += length;
            }
            written
        })
    });
    let (writers, mut read, mut ended) = (writers.collect::<Vec<_>>(), [0; 8], 0);
    while ended < writers.len() {
        ring.wait(Duration::from_millis(100)).unwrap();
        while let Some(event) = ring.next_event() {
            match event {
                Event::Received(key, bytes) => {
                    let (key, start) = (key as usize, read[key as usize]);
                    assert!(bytes.iter().zip(start..).all(|(&found, at)| found == byte(key, at)));
                    read[key] += bytes.len();
                }
                Event::Ended(_) => ended += 1,
                other => panic!("{other:?}"),
            }
        }
    }
    assert!(writers.into_iter().map(|writer| writer.join().unwrap()).eq(read));
}

fn short_sends_keep_the_stream_exact(io: Io) {
    let (mut peer, socket) = pair();
    let reader = std::thread::spawn(move || {
        let mut received = Vec::new();
        peer.read_to_end(&mut received).unwrap();
        received
    });
    let mut ring = Ring::new(Options { file_table: 1, ..Options::new(io) }).unwrap();
    ring.attach(0, socket, Place::Ring);
    let sent = noise(1 << 20);
    for piece in sent.chunks(300_007) {
        ring.send(0, piece.to_vec());
        until(&mut ring, |event| matches!(event, Event::Flushed(0)).then_some(()));
    }
    ring.shut_down(0);
    assert_quiet(&mut ring);
    assert!(reader.join().unwrap() == sent);
}

fn closing_ends_a_stuck_send_and_frees_the_key(io: Io) {
    let mut ring = Ring::new(Options { file_table: 1, ..Options::new(io) }).unwrap();
    for _ in 0..3 {
        let (mut peer, socket) = pair();
        ring.attach(0, socket, Place::Ring);
        ring.set_reading(0, true);
        ring.send(0, vec![1; 16 << 20]);
        assert_quiet(&mut ring);
        ring.close(0);
        assert!(until(&mut ring, |event| Some(matches!(event, Event::Released(0, None)))));
        let received = peer.read_to_end(&mut Vec::new()).unwrap();
        assert!(0 < received && received < 16 << 20);
    }
}

fn a_full_file_table_falls_back_on_ordinary_descriptors(io: Io) {
    let mut ring = Ring::new(Options { entries: 2, file_table: 2, ..Options::new(io) }).unwrap();
    let peers = [0, 1, 2, 3, 4].map(|key| {
        let (peer, socket) = pair();
        ring.attach(key, socket, Place::Ring);
        ring.send(key, vec![key as u8]);
        ring.close(key);
        peer
    });
    let mut released = 0;
    until(&mut ring, |_| {
        released += 1;
        (released == 5).then_some(())
    });
    for (key, mut peer) in (0..).zip(peers) {
        let mut received = Vec::new();
        peer.read_to_end(&mut received).unwrap();
        assert_eq!(received, [key]);
    }
}

fn accepting_can_be_paused_or_slowed(io: Io) {
    let listener = Arc::new(TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let mut ring = Ring::new(Options::new(io)).unwrap();
    ring.listen(listener.clone());
    for accepting in [Accepting::Freely, Accepting::Carefully, Accepting::Freely] {
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert_quiet(&mut ring);
        ring.set_accepting(accepting);
        let socket = until(&mut ring, |event| if let Event::Accepted(socket) = event { Some(socket) } else { None });
        assert_eq!(TcpStream::from(socket).peer_addr().unwrap(), peer.local_addr().unwrap());
        ring.set_accepting(Accepting::No);
        assert_quiet(&mut ring);
    }

    let _crowd = [(); 100].map(|()| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    ring.set_accepting(Accepting::Carefully);
    let mut accepted = 0;
    while accepted < 100 {
        ring.wait(PATIENCE).unwrap();
        let this_turn = std::iter::from_fn(|| ring.next_event().map(drop)).count();
        assert!((1..=16).contains(&this_turn));
        accepted += this_turn;
    }
}

#[test]
fn an_old_kernel_gets_single_accepts_and_a_full_completion_queue_loses_none() {
    /// Makes `uname` report Linux 2.6, to the calling thread alone.
    const UNAME26: nix::libc::c_ulong = 0x2_0000;
    #[allow(unsafe_code)]
    // SAFETY: the call takes a number, and touches no memory of this process.
    let set_personality = |flags| assert!(unsafe { nix::libc::personality(flags) } >= 0);

    let listener = Arc::new(TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    // With 2 entries, the completion queue holds 16.
    for entries in [2, 512] {
        set_personality(UNAME26);
        let mut ring = Ring::new(Options { entries, ..Options::new(Io::Uring) }).unwrap();
        set_personality(0);
        let crowd = [(); 100].map(|()| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let mut awaited: std::collections::HashSet<_> = crowd.iter().map(|peer| peer.local_addr().unwrap()).collect();
        ring.listen(listener.clone());
        ring.set_accepting(Accepting::Freely);
        let deadline = Instant::now() + PATIENCE;
        while !awaited.is_empty() {
            assert!(Instant::now() < deadline, "{} connections were lost", awaited.len());
            let before = awaited.len();
            ring.wait(Duration::from_millis(100)).unwrap();
            while let Some(event) = ring.next_event() {
                let Event::Accepted(socket) = event else { panic!("{event:?}") };
                assert!(awaited.remove(&TcpStream::from(socket).peer_addr().unwrap()));
            }
            assert!(before - awaited.len() <= 64, "only a multishot accept takes so many in a turn");
        }
        ring.set_accepting(Accepting::No);
        while !ring.is_still() {
            assert_quiet(&mut ring);
        }
    }
}

#[test]
fn the_probes_pass_where_the_tests_run() {
    assert_eq!(ringgate_ring::probe_uring(), Ok(()));
    assert_eq!(ringgate_ring::probe_file_table(), Ok(()));
}

#[test]
fn a_probe_interrupts_no_later_call() {
    let (mut socket, _silent) = std::os::unix::net::UnixStream::pair().unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    ringgate_ring::probe_uring().unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

fn a_copy_of_a_still_socket_goes_on_with_both_streams(io: Io) {
    let (mut ring, sent) = (Ring::new(Options { file_table: 1, ..Options::new(io) }).unwrap(), noise(4 << 20));
    let peers = [0, 1].map(|key| {
        let (peer, socket) = pair();
        ring.attach(key, socket, Place::Ring);
        ring.set_reading(key, true);
        ring.send(key, sent.clone());
        peer
    });
    assert_quiet(&mut ring);
    [0, 1].into_iter().for_each(|key| (ring.set_reading(key, false), ring.recall(key)).0);
    let mut rests = [Vec::new(), Vec::new()];
    while !ring.is_still() {
        ring.wait(Duration::from_millis(1)).unwrap();
        while let Some(event) = ring.next_event() {
            let Event::Recalled(key, rest) = event else { panic!("{event:?}") };
            rests[key as usize] = rest;
        }
    }
    let copies = ring.duplicate(&[0, 1]).unwrap();
    drop(ring);
    for ((mut peer, copy), rest) in peers.into_iter().zip(copies).zip(rests) {
        let (mut copy, mut received, mut word) = (TcpStream::from(copy), Vec::new(), [0; 5]);
        assert!((1..sent.len()).contains(&rest.len()));
        copy.set_nonblocking(false).unwrap();
        socket2::SockRef::from(&copy).set_send_buffer_size(1 << 20).unwrap();
        peer.write_all(b"later").unwrap();
        copy.read_exact(&mut word).unwrap();
        std::thread::spawn(move || copy.write_all(&rest).unwrap());
        peer.read_to_end(&mut received).unwrap();
        assert!(received == sent && word == *b"later");
    }
}
