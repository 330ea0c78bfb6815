use crate::{TICKET_LIFETIME_S, TicketKeys};

const HOUR_S: u64 = 3600;

#[test]
fn a_ticket_opens_under_the_same_private_key_for_its_lifetime_and_under_seven_days() {
    for made_s in (0..12).map(|hours| 1_800_000_000 + hours * HOUR_S) {
        let ticket = TicketKeys::new(b"ours").seal(b"session", made_s).unwrap();
        let open = |key: &[u8], unix_s| TicketKeys::new(key).open(&ticket, unix_s);
        for unix_s in [made_s - HOUR_S, made_s, made_s + u64::from(TICKET_LIFETIME_S)] {
            assert_eq!((open(b"ours", unix_s).unwrap(), open(b"theirs", unix_s)), (b"session".into(), None));
        }
        assert_eq!([made_s - 12 * HOUR_S, made_s + 7 * 24 * HOUR_S].map(|unix_s| open(b"ours", unix_s)), [None, None]);
    }
}

#[test]
fn no_two_tickets_share_a_key_and_none_survives_a_change() {
    let keys = TicketKeys::new(b"ours");
    let [one, other] = [(); 2].map(|()| keys.seal(&[0; 32], 24 * HOUR_S).unwrap());
    assert_ne!(one[24..56], other[24..56]);
    for at in 0..one.len() {
        let mut changed = one.clone();
        changed[at] ^= 1;
        assert_eq!([&changed, &one[..at]].map(|ticket| keys.open(ticket, 24 * HOUR_S)), [None, None]);
    }
}
