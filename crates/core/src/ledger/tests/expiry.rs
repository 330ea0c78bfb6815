use super::*;

#[test]
fn a_page_begins_at_the_first_entry_that_is_left_however_many_have_expired() {
    for (expired, kept) in [(0, 3000), (1023, 5), (1024, 5), (1025, 2000), (5000, 1), (5000, 0), (1000, 600)] {
        let mut memory = Memory::default();
        memory.retention = Some(Retention::set(None, Periods { messages: None, inbox: Some(Period(1000)) }, 0));
        let sends = |cids: std::ops::Range<u64>| {
            cids.map(|cid| Write::Send(send("ana", "d", cid + 1, "user:bob", ""))).collect()
        };
        memory.commit(sends(0..expired), UNIX_MS);
        memory.commit(sends(expired..expired + kept), UNIX_MS + 5000);
        memory.store_ms = UNIX_MS + 5000;
        let Ok(Found::Inbox { events, .. }) = memory.ask(Query::inbox(id("bob"), Seq(0), None, 500)) else { panic!() };
        assert!(events.iter().map(|event| event.seq).eq((expired + 1..=expired + kept).take(500)), "{expired} {kept}");
    }
}
