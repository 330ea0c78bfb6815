use super::*;

/// The user's read position and unread count in their most recent conversation, and how far the other has read.
fn counts(memory: &mut Memory, user: &str) -> [u64; 3] {
    let listed = memory.list(user, "", 1).conversations.remove(0);
    [listed.read, listed.unread, listed.peer_read]
}

#[test]
fn sending_passes_nobody_elses_messages_and_ones_own_are_never_unread() {
    for (to_seller, to_buyer) in [("user:seller", "user:buyer"), ("group:g", "group:g")] {
        let mut memory = Memory::default();
        memory.run(set_group("g", ["buyer", "seller"])).unwrap();
        (0..3).for_each(|_| _ = memory.say("buyer", to_seller, "").unwrap());
        memory.say("seller", to_buyer, "queued while offline").unwrap();
        memory
            .run(command(Command::SendMessages {
                messages: vec![backend_message(Some("seller"), to_buyer, "")],
                key: None,
            }))
            .unwrap();
        assert_eq!((&counts(&mut memory, "seller")[..2], counts(&mut memory, "buyer")), (&[0, 3][..], [3, 2, 0]));

        memory.say("buyer", to_seller, "").unwrap();
        for (position, unread) in [(2, 2), (4, 1), (5, 1), (6, 0)] {
            memory.mark("seller", to_buyer, position).unwrap();
            assert_eq!(counts(&mut memory, "seller")[..2], [position, unread]);
        }
        memory.say("seller", to_buyer, "").unwrap();
        assert_eq!(counts(&mut memory, "seller")[..2], [7, 0]);
    }
}

#[test]
fn what_has_expired_is_not_unread() {
    let retention = Retention::settle(None, Periods { messages: Some(Period(100)), inbox: None }, 0).ok();
    let mut memory = Memory::default();
    memory.retention = retention;
    for (time_ms, from, to) in [(10, "ana", "bob"), (20, "bob", "ana"), (30, "ana", "bob"), (40, "bob", "ana")] {
        memory.commit(vec![Write::Send(send(from, "d", time_ms, &format!("user:{to}"), ""))], time_ms);
    }
    for (store_ms, unread) in [(110, [2, 2]), (111, [2, 1]), (121, [1, 1]), (131, [1, 0]), (141, [0, 0])] {
        memory.store_ms = store_ms;
        assert_eq!(["ana", "bob"].map(|user| counts(&mut memory, user)[1]), unread, "at {store_ms}");
    }
}
