use prost::Message as _;
use ringgate_protocol::framing::{MAX_BODY_BYTES, MAX_FRAME_BYTES};

use super::*;

#[test]
fn a_read_moves_forward_only_and_tells_both_users() {
    let mut memory = Memory::default();
    (0..3).for_each(|_| _ = memory.say("ana", "user:bob", ""));
    [2, 1, 2, 99, 99].into_iter().for_each(|position| assert!(memory.mark("bob", "user:ana", position).is_ok()));
    assert_eq!(memory.inbox("bob")[3..], ["bob read user:ana 2", "bob read user:ana 3"]);
    assert_eq!(memory.inbox("ana")[3..], ["bob read user:bob 2", "bob read user:bob 3"]);
    assert!(memory.mark("bob", "user:stranger", 5).is_ok() && memory.inbox("stranger").is_empty());
}

#[test]
fn a_read_in_a_group_tells_only_the_reader() {
    let mut memory = Memory::default();
    memory.run(set_group("g", ["ana", "bob"])).unwrap();
    memory.say("ana", "group:g", "").unwrap();
    memory.mark("bob", "group:g", 1).unwrap();
    assert_eq!((memory.inbox("ana").len(), &memory.inbox("bob")[2][..]), (2, "bob read group:g 1"));
}

#[test]
fn a_list_has_the_most_recent_first_and_pages_without_a_repeat() {
    let mut memory = Memory::default();
    memory.run(set_group("g", ["ana", "bob"])).unwrap();
    for (from, to) in
        [("ana", "user:eve"), ("bob", "user:ana"), ("bob", "group:g"), ("ana", "user:ana"), ("bob", "user:ana")]
    {
        memory.say(from, to, "").unwrap();
    }
    let first = memory.list("ana", "", 3);
    let second = memory.list("ana", &first.next, 3);
    let all = first.conversations.iter().chain(&second.conversations);
    let seen =
        all.map(|one| (&one.address[..], one.last.as_ref().unwrap().position, one.read, one.unread, one.peer_read));
    let expected =
        [("user:bob", 2, 0, 2, 2), ("user:ana", 1, 1, 0, 1), ("group:g", 1, 0, 1, 0), ("user:eve", 1, 1, 0, 0)];
    assert_eq!((seen.collect::<Vec<_>>(), &second.next[..]), (expected.to_vec(), ""));
}

#[test]
fn history_pages_both_ways() {
    let mut memory = Memory::default();
    (0..600).for_each(|_| _ = memory.say("ana", "user:bob", ""));
    let mut page = |before, after, limit| memory.page("bob", "user:ana", before, after, limit).unwrap();
    assert_eq!(page(0, None, 0), ((551..=600).collect(), true));
    assert_eq!(page(0, None, 9999), ((101..=600).collect(), true));
    assert_eq!(page(3, None, 2), (vec![1, 2], false));
    assert_eq!(page(0, Some(597), 2), (vec![598, 599], true));
    assert_eq!(page(7, Some(4), 9), (vec![5, 6], false));
    assert_eq!([page(1, None, 1), page(0, Some(u64::MAX), 1)], [(vec![], false), (vec![], false)]);
}

#[test]
fn pages_and_lists_end_where_a_frame_is_full() {
    let (mut memory, long) = (Memory::default(), |letter: &str| letter.repeat(128));
    for (peer, size) in [("a", 400_000), ("b", 400_000), ("c", 400_000), ("d", MAX_BODY_BYTES), ("d", MAX_BODY_BYTES)] {
        let cid = u64::MAX - 9 + memory.messages.len() as u64;
        memory
            .run(Write::Send(send(&long("u"), &long("d"), cid, &format!("user:{}", long(peer)), &"x".repeat(size))))
            .unwrap();
    }
    assert_eq!(memory.page(&long("u"), &format!("user:{}", long("d")), 0, None, 0), Ok((vec![2], true)));
    let mut next = String::new();
    for count in [1, 2, 1] {
        let list = memory.list(&long("u"), &next, 0);
        assert!(list.conversations.len() == count && list.encoded_len() + 16 < MAX_FRAME_BYTES);
        next = list.next;
    }
    assert_eq!(next, "");
}

#[test]
fn pages_of_any_size_give_every_conversation_once_by_its_last_activity() {
    let (mut memory, mut rng, mut recent_last) = (Memory::default(), fastrand::Rng::with_seed(1), Vec::<String>::new());
    for round in 0..3000 {
        let (number, is_group) = (rng.u32(..if round % 1000 < 500 { 400 } else { 6 }), rng.u8(..4) == 0);
        let address = if is_group { format!("group:{number}") } else { format!("user:{number}") };
        let is_known = recent_last.contains(&address);
        recent_last.retain(|other| *other != address);
        match (is_group, is_known) {
            (true, true) if rng.u8(..4) == 0 => {
                memory.run(change_group(&number.to_string(), GroupChange::Remove(id("ana")))).unwrap();
                continue;
            }
            (true, false) => memory.run(set_group(&number.to_string(), ["ana", "bob"])),
            (true, true) => memory.say("bob", &address, ""),
            (false, _) => memory.say("ana", &address, ""),
        }
        .unwrap();
        recent_last.push(address);
    }
    for limit in [1, 7, 128, 500] {
        let (mut listed, mut page) = (Vec::new(), Some(String::new()));
        while let Some(list) = page.map(|page| memory.list("ana", &page, limit)) {
            assert!(list.conversations.len() == limit as usize || list.next.is_empty());
            listed.extend(list.conversations.into_iter().map(|one| one.address));
            page = Some(list.next).filter(|next| !next.is_empty());
        }
        assert!(listed.iter().eq(recent_last.iter().rev()), "pages of {limit}");
    }
}

#[test]
fn a_user_with_few_conversations_moves_each_only_once() {
    let mut memory = Memory::default();
    for round in 0..2000 {
        memory.say("ana", &format!("user:{}", round % 20), "").unwrap();
    }
    assert_eq!(memory.heads[&id("ana")].list_moves, 20);
}
