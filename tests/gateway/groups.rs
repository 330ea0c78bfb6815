//! Groups: changes of members, one order of messages for all, read positions and unread counts.

use ringgate_test_support::*;
use serde_json::{Value, json};

on_both_stores!(
    a_change_of_members_holds_for_the_very_next_send,
    a_full_group_has_one_order_and_gets_signals,
    reads_and_unread_counts_follow_a_user_across_devices_and_a_restart,
);

fn history(peer: &mut Peer, conversation: &str) -> Result<Vec<String>, Code> {
    match peer.ask(Up::History(wire::History { conversation: conversation.into(), ..Default::default() }))? {
        Down::Page(page) => Ok(page.messages.iter().map(|message| text_of(message).into()).collect()),
        other => panic!("{other:?}"),
    }
}

/// The members change through one gateway, and the clients are on another or the same.
pub fn remove_one_and_add_another(backend: &Gateway, clients: &Gateway) {
    backend.set_group("g", ["ana", "u"]);
    let [mut ana, mut u, mut v] = ["ana", "u", "v"].map(|user| clients.log_in(user, ""));
    ana.send(1, "group:g", "before").unwrap();
    assert_eq!(text_of(&u.event(2)), "before");

    backend.call("DELETE /v1/groups/g/members/u", Value::Null);
    backend.call("PUT /v1/groups/g/members/v", Value::Null);
    assert_eq!(ana.send(2, "group:g", "after").unwrap().position, 2);
    assert_eq!(
        v.note(1),
        wire::event::Kind::Membership(wire::Membership { conversation: "group:g".into(), member: true })
    );
    assert_eq!(text_of(&v.event(2)), "after");
    assert_eq!(
        (history(&mut v, "group:g"), history(&mut u, "group:g")),
        (Ok(vec!["after".into()]), Err(Code::Forbidden))
    );
    assert_eq!([u.send(1, "group:g", "").err(), u.ask(signal("group:g", "")).err()], [Some(Code::Forbidden); 2]);

    ana.send(3, "user:u", "only you").unwrap();
    let events = clients.events("u");
    assert_eq!(
        (pluck(&events, "/message/text"), &events[2]["membership"]["member"]),
        (vec!["before".into(), "only you".into()], &json!(false))
    );
    assert_eq!(clients.api("GET /v1/users/u/history?conversation=group:g", "", "").0, 403);
}

fn a_change_of_members_holds_for_the_very_next_send(store: &str) {
    let gateway = Gateway::new(store).started();
    remove_one_and_add_another(&gateway, &gateway);
}

fn a_full_group_has_one_order_and_gets_signals(store: &str) {
    let gateway = Gateway::new(store).started();
    gateway.set_group("all", (0..2000).map(|number| format!("u{number}")));
    assert_eq!(gateway.api("PUT /v1/groups/all/members/late", "", "").1["code"], "FULL");
    let (mut senders, mut listeners) = (gateway.log_in_many("u", 3), gateway.log_in_many("u19", 10));
    senders.iter_mut().for_each(|sender| sender.say_all((1..=5).map(|cid| send(cid, Some(cid - 1), "group:all", ""))));
    let orders: Vec<Vec<_>> =
        listeners.iter_mut().map(|listener| (2..=16).map(|seq| listener.event(seq)).collect()).collect();
    assert!(
        orders.iter().all(|order| *order == orders[0]) && orders[0].iter().map(|message| message.position).eq(1..=15)
    );
    assert_eq!(
        pluck(&gateway.events("u1999"), "/message/id"),
        orders[0].iter().map(|message| message.id.to_string()).collect::<Vec<_>>()
    );

    senders[0].say(signal("group:all", "typing"));
    listeners
        .iter_mut()
        .for_each(|listener| assert!(matches!(listener.next(), Down::Signal(signal) if signal.from == "u0")));
    gateway.await_metric("ringgate_signals_sent_total", 12);
}

fn reads_and_unread_counts_follow_a_user_across_devices_and_a_restart(store: &str) {
    let mut gateway = Gateway::new(store).started();
    let mut ana = gateway.log_in("ana", "");
    ana.send_many(1..=3, "user:bob", number);
    gateway.call("POST /v1/messages", json!({"to": "user:bob", "text": "welcome"}));
    let [mut phone, mut tablet, mut ana] =
        [("bob", "phone"), ("bob", "tablet"), ("ana", "other")].map(|(user, device)| gateway.log_in(user, device));
    assert_eq!(
        phone.ask(Up::Read(wire::Read { conversation: "user:ana".into(), position: 2 })),
        Ok(Down::Done(wire::Done {}))
    );
    let receipt = |conversation: &str| {
        wire::event::Kind::Receipt(wire::Receipt { user: "bob".into(), conversation: conversation.into(), position: 2 })
    };
    assert_eq!((tablet.note(5), ana.note(4)), (receipt("user:ana"), receipt("user:bob")));

    gateway.crash_and_restart();
    let mut tablet = gateway.log_in("bob", "tablet");
    let Ok(Down::Conversations(list)) = tablet.ask(Up::ListConversations(Default::default())) else { panic!() };
    let seen = list
        .conversations
        .iter()
        .map(|one| (&one.address[..], text_of(one.last.as_ref().unwrap()), one.unread, one.peer_read));
    assert_eq!(seen.collect::<Vec<_>>(), [("system", "welcome", 1, 0), ("user:ana", "3", 1, 3)]);
    assert_eq!(gateway.fetch("/v1/users/bob/conversations"), serde_json::to_value(list).unwrap());
    assert_eq!(history(&mut tablet, "user:ana").unwrap(), ["1", "2", "3"]);
    let page = gateway.fetch("/v1/users/bob/history?conversation=user%3Aana&before=3&limit=1");
    assert_eq!((&page["messages"][0]["text"], &page["more"]), (&json!("2"), &json!(true)));
}
