use super::records;
use crate::keys::{Suite, TrafficKeys};
use crate::records::{ALERT, APPLICATION_DATA, HANDSHAKE, KEY_UPDATE, MAX_CONTENT_BYTES, RECORDS_PER_KEY, seal_record};
use crate::{Error, Flow, Records, State};

const SUITE: Suite = Suite::Aes128Gcm;
const UP: &[u8] = &[1; 32];
const DOWN: &[u8] = &[2; 32];
const REQUEST: [u8; 5] = [24, 0, 0, 1, 1];

/// A content type and a content.
type Record<'a> = (u8, &'a [u8]);

fn server() -> Records {
    records(SUITE as u16, (UP, 0), (DOWN, 0))
}

fn client() -> Records {
    records(SUITE as u16, (DOWN, 0), (UP, 0))
}

/// Seals any records at all, as a client that breaks the rules could. The key changes after each whole `KeyUpdate`.
fn forge(all: &[Record]) -> Vec<u8> {
    let (mut keys, mut out, mut message) = (TrafficKeys::new(SUITE, UP, 0).unwrap(), Vec::new(), Vec::<u8>::new());
    for &(content_type, content) in all {
        let cipher = keys.cipher();
        seal_record(&mut keys, &cipher, content_type, content, &mut out);
        message.extend(content.iter().filter(|_| content_type == HANDSHAKE));
        if message.len() >= KEY_UPDATE.len() {
            keys.update();
            message.clear();
        }
    }
    out
}

fn open(records: &mut Records, bytes: &[u8]) -> (Result<Flow, Error>, Vec<u8>) {
    let mut plain = Vec::new();
    (records.open(&mut &bytes[..], &mut plain), plain)
}

#[test]
fn each_fault_gets_its_alert_and_ends_both_directions() {
    let padded = [&[7; MAX_CONTENT_BYTES][..], &[APPLICATION_DATA]].concat();
    let good = (APPLICATION_DATA, &b"good"[..]);
    let sealed: [(&[Record], u8); 14] = [
        (&[(0, &[0, 0])], 10),
        (&[(20, &[1])], 10),
        (&[(ALERT, &[])], 10),
        (&[(HANDSHAKE, &[])], 10),
        (&[(HANDSHAKE, &[4, 0, 0, 1, 0])], 10),
        (&[(HANDSHAKE, &[24, 0]), good], 10),
        (&[(HANDSHAKE, &[24, 0]), (ALERT, &[1, 0])], 10),
        (&[(HANDSHAKE, &[24, 0, 0, 1, 0, 24])], 10),
        (&[(APPLICATION_DATA, &[7; MAX_CONTENT_BYTES + 1])], 22),
        (&[(0, &padded)], 22),
        (&[(HANDSHAKE, &[24, 0, 0, 1, 2])], 47),
        (&[(HANDSHAKE, &[24, 0, 0, 2, 0, 0])], 50),
        (&[(ALERT, &[1])], 50),
        (&[(ALERT, &[1, 0, 1, 0])], 50),
    ];
    let raw: [(&[u8], u8); 5] = [
        (&[20, 3, 3, 0, 1, 1], 10),
        (&[21, 3, 3, 0, 2, 1, 0], 10),
        (&[23, 3, 3, 0x41, 1], 22),
        (&[23, 3, 3, 0, 0], 20),
        (&forge(&[good]), 20),
    ];
    let sealed = sealed.map(|(bad, alert)| (forge(&[&[good], bad].concat()), alert));
    for (bytes, alert) in sealed.into_iter().chain(raw.map(|(bad, alert)| ([&forge(&[good]), bad].concat(), alert))) {
        let (mut server, mut out) = (server(), Vec::new());
        let (result, plain) = open(&mut server, &bytes);
        server.fail(result.unwrap_err(), &mut out);
        assert_eq!((plain, open(&mut client(), &out).0), (b"good".into(), Err(Error::Alert(alert))), "{result:?}");

        out.clear();
        server.seal(b"more", &mut out);
        server.close(&mut out);
        assert!(out.is_empty() && server.state().is_none());
        assert_eq!(open(&mut server, &bytes), (Ok(Flow::Closed), Vec::new()));
    }
}

#[test]
fn an_error_alert_is_not_answered_whatever_its_level_and_a_cancel_waits_for_the_close() {
    let (mut failed, mut out) = (server(), Vec::new());
    assert_eq!(open(&mut failed, &forge(&[(ALERT, &[1, 200])])).0, Err(Error::Alert(200)));
    failed.fail(Error::Alert(200), &mut out);
    assert!(out.is_empty());

    let mut server = server();
    let bytes = forge(&[(ALERT, &[1, 90]), (APPLICATION_DATA, b"a"), (ALERT, &[1, 0]), (APPLICATION_DATA, b"b")]);
    assert_eq!(open(&mut server, &bytes), (Ok(Flow::Closed), b"a".into()));
    server.seal(b"answer", &mut out);
    assert_eq!(open(&mut client(), &out), (Ok(Flow::Open), b"answer".into()));
}

#[test]
fn a_key_update_may_be_split_anywhere_also_over_two_processes() {
    for cut in 1..REQUEST.len() {
        let bytes = forge(&[(HANDSHAKE, &REQUEST[..cut]), (HANDSHAKE, &REQUEST[cut..]), (APPLICATION_DATA, b"new")]);
        let (mut server, mut rest, mut plain) = (server(), &bytes[..0], Vec::new());
        for end in 1..=bytes.len() {
            rest = &bytes[end - 1 - rest.len()..end];
            assert_eq!(server.open(&mut rest, &mut plain), Ok(Flow::Open));
            server = Records::new(server.state().unwrap()).unwrap();
        }
        assert!(plain == b"new" && server.state().unwrap().owes_update);
    }
}

#[test]
fn many_requests_get_one_update_which_precedes_the_next_data() {
    let (mut server, mut client, mut out) = (server(), client(), Vec::new());
    assert_eq!(open(&mut server, &forge(&[(HANDSHAKE, &REQUEST[..]); 3])).0, Ok(Flow::Open));
    server.seal(b"one", &mut out);
    server.seal(b"two", &mut out);
    assert_eq!(open(&mut client, &out), (Ok(Flow::Open), b"onetwo".into()));
    let State { receiving, owes_update, .. } = client.state().unwrap();
    assert!(out.len() == 27 + 2 * 25 && receiving.secret != DOWN && receiving.seq == 2 && !owes_update);
}

#[test]
fn records_without_data_must_be_paid_for_with_data() {
    for useless in [(HANDSHAKE, &KEY_UPDATE[..]), (APPLICATION_DATA, &[]), (ALERT, &[1, 90])] {
        let is_taken = |all: &[Record]| open(&mut server(), &forge(all)).0.is_ok();
        assert!(is_taken(&[useless; 32]) && !is_taken(&[useless; 33]));
        assert!(is_taken(&[useless, (APPLICATION_DATA, &[7; 234])].repeat(500)));
        assert!(!is_taken(&[useless, (APPLICATION_DATA, &[7])].repeat(40)));
    }
}

#[test]
fn a_key_is_replaced_before_it_wears_out_and_no_number_wraps() {
    let seq = RECORDS_PER_KEY - 3;
    let (mut server, mut client) =
        (records(0x1301, (UP, u64::MAX), (DOWN, seq)), records(0x1301, (DOWN, seq), (UP, 0)));
    let (data, mut out) = (vec![7; 5 * MAX_CONTENT_BYTES], Vec::new());
    server.seal(&data, &mut out);
    assert_eq!(open(&mut client, &out), (Ok(Flow::Open), data));
    assert_eq!(server.state().unwrap().sending.seq, 3);
    assert!(matches!(open(&mut server, &forge(&[(APPLICATION_DATA, b"a")])).0, Err(Error::Unexpected(_))));
}

#[test]
fn a_state_that_no_connection_can_have_is_refused() {
    let server = server();
    let changes: [fn(&mut State); 5] = [
        |state| state.suite = 0x1304,
        |state| state.suite = 0x1302,
        |state| state.receiving.secret = &[],
        |state| state.sending.seq = RECORDS_PER_KEY,
        |state| state.update_bytes = 5,
    ];
    for change in changes {
        let mut state = server.state().unwrap();
        change(&mut state);
        assert!(Records::new(state).is_none());
    }
}

/// Whatever is done to the bytes, the data that comes out is a start of what was sealed.
#[test]
fn fuzz_tls_ciphertext() {
    let all = [(APPLICATION_DATA, &b"one"[..]), (HANDSHAKE, &REQUEST), (APPLICATION_DATA, b"two")];
    let seeds = [forge(&all), [forge(&all[..1]), vec![23, 3, 3, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0]].concat()];
    ringgate_fuzz::fuzz(&seeds, |bytes| {
        let (result, plain) = open(&mut server(), bytes);
        assert!(b"onetwo".starts_with(&plain));
        result.is_ok()
    });
}

/// No mutation gets past a tag, so here the input is sealed first. It is a list of a type, a length and a content.
#[test]
fn fuzz_tls_contents() {
    let seed = b"\x17\x05hello\x16\x02\x18\0\x16\x03\0\x01\x01\0\x04pad\x17\x17\0\x15\x02\x01\x5a\x15\x02\x01\0";
    ringgate_fuzz::fuzz(&[seed], |mut input| {
        let mut all = Vec::new();
        while let Some((&[content_type, length], rest)) = input.split_first_chunk()
            && let Some((content, rest)) = rest.split_at_checked(length.into())
        {
            all.push((content_type, content));
            input = rest;
        }
        let (bytes, mut at_once, mut moving) = (forge(&all), server(), server());
        let (result, plain) = open(&mut at_once, &bytes);

        // A connection that changes its process after every record reads the same, apart from its debt.
        let (mut rest, mut moved_plain) = (&bytes[..], Vec::new());
        while let Some(record) = crate::record_length(rest).unwrap().and_then(|length| rest.split_off(..length))
            && moving.open(&mut { record }, &mut moved_plain) == Ok(Flow::Open)
        {
            moving = Records::new(moving.state().unwrap()).unwrap();
        }
        assert!(if all.len() <= 32 { moved_plain == plain } else { moved_plain.starts_with(&plain) });

        let mut out = Vec::new();
        at_once.seal(b"answer", &mut out);
        assert_eq!(open(&mut client(), &out), (Ok(Flow::Open), b"answer".into()));
        result.is_ok()
    });
}
