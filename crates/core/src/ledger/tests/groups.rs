use super::*;

#[test]
fn changes_and_messages_of_one_batch_have_one_order() {
    let mut memory = Memory::default();
    let say = |from, cid| Write::Send(send(from, "d", cid, "group:g", ""));
    let (remove, add) = (change_group("g", GroupChange::Remove(id("u"))), change_group("g", GroupChange::Add(id("v"))));
    memory.commit(
        vec![say("ana", 1), set_group("g", ["ana", "u"]), say("ana", 2), remove, add, say("u", 1), say("v", 1)],
        UNIX_MS,
    );
    assert_eq!(memory.inbox("ana"), ["joined group:g", "group:g 1", "group:g 2"]);
    assert_eq!(memory.inbox("u"), ["joined group:g", "group:g 1", "left group:g"]);
    assert_eq!(memory.inbox("v"), ["joined group:g", "group:g 2"]);
    assert_eq!(memory.page("v", "group:g", 0, None, 0), Ok((vec![2], false)));
    assert_eq!(memory.page("v", "group:g", 0, Some(0), 0), Ok((vec![2], false)));
    assert_eq!(memory.page("u", "group:g", 0, None, 0), Err(Code::Forbidden));
    assert_eq!((memory.mark("u", "group:g", 1), memory.list("u", "", 0).conversations), (Err(Code::Forbidden), vec![]));
}

#[test]
fn a_newcomer_has_nothing_unread_and_no_last_message() {
    let mut memory = Memory::default();
    memory.run(set_group("g", ["ana"])).unwrap();
    memory.say("ana", "group:g", "before").unwrap();
    memory.run(set_group("g", ["ana", "bob"])).unwrap();
    let listed = wire::Conversation { address: "group:g".into(), read: 1, ..Default::default() };
    assert_eq!(memory.list("bob", "", 0).conversations, [listed]);
    assert_eq!(memory.inbox("ana"), ["joined group:g", "group:g 1"]);
}

#[test]
fn a_group_that_is_made_again_goes_on_counting_and_shows_nothing_of_its_past() {
    let mut memory = Memory::default();
    memory.run(set_group("g", ["ana"])).unwrap();
    memory.say("ana", "group:g", "").unwrap();
    memory.run(change_group("g", GroupChange::Delete)).unwrap();
    assert_eq!(memory.say("ana", "group:g", ""), Err(Code::Forbidden));
    assert_eq!(memory.run(change_group("g", GroupChange::Add(id("ana")))), Err(Code::NotFound));
    memory.run(set_group("g", ["ana"])).unwrap();
    assert_eq!(memory.say("ana", "group:g", ""), Ok(vec![2]));
    assert_eq!(memory.page("ana", "group:g", 0, None, 0), Ok((vec![2], false)));
}

#[test]
fn a_full_group_takes_nobody_and_its_messages_share_out_over_batches() {
    let (mut memory, users) = (Memory::default(), |count| (0..count).map(|number| format!("u{number}")));
    assert_eq!(memory.run(set_group("g", users(2001))), Err(Code::TooLarge));
    memory.run(set_group("g", users(2000))).unwrap();
    assert_eq!(memory.run(change_group("g", GroupChange::Add(id("late")))), Err(Code::Full));
    let sends: Vec<_> = (1..=12).map(|cid| Write::Send(send("u0", "d", cid, "group:g", ""))).collect();
    assert_eq!(State::load(&mut memory, &sends, Context::default()).unwrap().fits, 5);
    let outsiders: Vec<_> = (1..=12).map(|cid| Write::Send(send("eve", "d", cid, "group:g", ""))).collect();
    let state = State::load(&mut memory, &outsiders, Context::default()).unwrap();
    assert!(state.fits == 12 && state.members.is_empty());
    memory.commit(sends, UNIX_MS);
    assert_eq!(memory.inbox("u1999").len(), 13);

    let post = |count| {
        command(Command::SendMessages { messages: vec![backend_message(None, "group:g", ""); count], key: None })
    };
    assert_eq!(memory.run(post(26)), Err(Code::TooLarge));
    let outcomes = memory.commit(vec![change_group("g", GroupChange::Remove(id("u1"))), post(26)], UNIX_MS);
    assert!(
        matches!(outcomes.last(), Some(Outcome::Done { result: Err(problem), .. }) if problem.code() == Code::TooLarge)
    );
    assert_eq!(memory.run(post(6)), Ok((13..=18).collect()));
}

#[test]
fn the_backend_posts_all_or_none_and_once_under_a_key() {
    let mut memory = Memory::default();
    let post = |to: &str, digest| {
        let messages = vec![backend_message(None, "user:ana", ""), backend_message(Some("outsider"), to, "")];
        command(Command::SendMessages { messages, key: Some(IdempotencyKey { key: "k".into(), digest }) })
    };
    assert_eq!(memory.run(post("group:g", 1)), Err(Code::NotFound));
    memory.commit(vec![set_group("g", ["ana"]), post("group:g", 1), post("group:g", 1)], UNIX_MS);
    assert_eq!(
        (memory.run(post("group:g", 1)), memory.run(post("user:bob", 2))),
        (Ok(vec![1, 1]), Err(Code::Conflict))
    );
    assert_eq!(memory.inbox("ana"), ["joined group:g", "user:ana 1", "group:g 1"]);
    assert_eq!((memory.page("ana", "system", 0, None, 0), memory.inbox("outsider")), (Ok((vec![1], false)), vec![]));
}
