//! Clients that send garbage, too much or nothing, and the goodbyes that they get.

use std::io::Write;
use std::net::Shutdown;

use ringgate_test_support::*;

on_both!(
    a_goodbye_names_the_cause_and_reaches_a_client_that_is_still_writing,
    garbage_costs_only_its_own_connection,
    strangers_make_room_for_a_login,
    a_client_that_has_finished_writing_gets_its_answer,
);

fn a_goodbye_names_the_cause_and_reaches_a_client_that_is_still_writing(io: &str) {
    let gateway = Gateway::new(io).started();
    let after_hello = |bytes: &[u8]| [&encode([Up::Hello(hello("ana", ""))]), bytes].concat();
    let cases = [
        (b"\r\n\r\n\0\r\nQUIT\n".to_vec(), "BAD_FRAME", "proxy.trusted"),
        (vec![0x16, 3, 1], "BAD_FRAME", "tls.cert is not set"),
        (encode([ping()]), "BAD_FRAME", "must be Hello"),
        (16_385_u32.to_be_bytes().to_vec(), "TOO_LARGE", "limit of 16384"),
        (after_hello(&u32::MAX.to_be_bytes()), "TOO_LARGE", "limit of 1048576"),
        (after_hello(&[0, 0, 0, 5, 0x1a, 3, 0x22, 1, 0xff]), "BAD_FRAME", "UTF-8"),
    ];
    for (bytes, code, cause) in cases {
        let mut peer = gateway.connect();
        peer.stream.write_all(&[bytes, vec![0; 1 << 20]].concat()).unwrap();
        let last = std::iter::from_fn(|| peer.try_next()).last();
        let Some(Down::Goodbye(problem)) = last else { panic!("expected a goodbye, got {last:?}") };
        assert!(problem.code().as_str_name() == code && problem.reason.contains(cause), "{problem}");
    }
}

fn garbage_costs_only_its_own_connection(io: &str) {
    let gateway = Gateway::new(io).started();
    let (mut bystander, mut rng) = (gateway.log_in("bystander", ""), fastrand::Rng::with_seed(1));
    for round in 1..=1500 {
        let pull = Up::Pull(wire::Pull { after: rng.u64(..) >> rng.u32(0..64) });
        let mut frames = encode([send(round, None, "user:u1", "hi"), ack(round), pull, signal("user:u1", "x"), ping()]);
        for _ in 0..rng.u8(0..4) {
            let at = rng.usize(..frames.len());
            frames[at] = rng.u8(..);
        }
        let bytes = [encode([Up::Hello(hello(&format!("u{}", round % 7), ""))]), frames].concat();
        let mut peer = gateway.connect();
        let cut = if rng.bool() { bytes.len() } else { rng.usize(..bytes.len()) };
        peer.stream.write_all(&bytes[..cut]).unwrap();
        // Half end in good order, and half with a reset at any point of their way home.
        if rng.bool() {
            peer.stream.shutdown(Shutdown::Write).unwrap();
            while peer.try_next().is_some() {}
        }
    }
    bystander.send(1, "user:bob", "unharmed").unwrap();
    for (series, value) in [("connections", 1), ("pending_connections", 0), ("buffered_bytes", 0)] {
        gateway.await_metric(&format!("ringgate_{series}"), value);
    }
}

fn strangers_make_room_for_a_login(io: &str) {
    let gateway = Gateway::new(io).set("limits.hello_timeout", "1h").under(&["prlimit", "--nofile=512"]).started();
    let mut strangers: Vec<_> = (0..300).map(|_| gateway.connect()).collect();
    gateway.log_in("ana", "").send(1, "user:bob", "through the crowd").unwrap();
    eventually("the lobby is within its share", || gateway.metric("ringgate_pending_connections") <= 128);
    let is_answered = |stranger: &&mut Peer| {
        stranger.stream.set_nonblocking(true).unwrap();
        (stranger.stream.peek(&mut [0]).is_ok(), stranger.stream.set_nonblocking(false).unwrap()).0
    };
    let codes: Vec<_> = strangers.iter_mut().filter(is_answered).map(|stranger| stranger.goodbye().code()).collect();
    assert!(codes.len() >= 150 && codes.iter().all(|&code| code == Code::Full));
}

fn a_client_that_has_finished_writing_gets_its_answer(io: &str) {
    let gateway = Gateway::new(io).started();
    let mut ana = gateway.connect();
    ana.say_all([Up::Hello(hello("ana", "")), send(1, None, "user:bob", "hi")]);
    ana.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(ana.answer().unwrap().position, 1);
    assert_eq!(ana.try_answer(), None);
}
