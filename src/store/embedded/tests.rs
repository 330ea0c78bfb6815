use std::fs;

use ringgate_protocol::{Cid, Seq};

use super::*;
use crate::ledger::memory::{Memory, send};
use crate::ledger::{self, Outcome, PageRange, Read, Source, Standing, State, Ticket, Write};
use crate::store::{Reader, Writer};

const UNIX_MS: u64 = 1_767_225_600_001;

fn open(folder: &Path) -> Embedded {
    Embedded::open(folder, MIN_OPEN_FILES).unwrap()
}

fn prepare(store: &mut Embedded, writes: Vec<Write>) -> (Changes, Vec<Outcome>) {
    ledger::apply(State::load(store, &writes).unwrap(), writes, &mut store.ids(), UNIX_MS)
}

fn commit(store: &mut Embedded, writes: Vec<Write>) -> Vec<Outcome> {
    let (changes, outcomes) = prepare(store, writes);
    store.commit(&changes).unwrap();
    outcomes
}

fn one_message_and_its_ack() -> Vec<Write> {
    let send = send("a", "d", 2, "user:b", "hi");
    let cursors = vec![(send.sender.clone(), Seq(1))];
    vec![Write::Send(send), Write::SaveCursors { ticket: Ticket::default(), cursors }]
}

fn standing(store: &Embedded) -> Standing {
    let read = Read::Standing { ticket: Ticket::default(), device: send("a", "d", 0, "user:b", "").sender };
    match store.reader().read(&read).unwrap() {
        Outcome::Standing { standing, .. } => standing.unwrap(),
        other => panic!("{other:?}"),
    }
}

fn page(user: &str, after: u64, through: u64, max_entries: usize, max_bytes: usize) -> Read {
    let range =
        PageRange { user: user.parse().unwrap(), after: Seq(after), through: Seq(through), max_entries, max_bytes };
    Read::Page { ticket: Ticket::default(), range }
}

/// Stored data must open in every later release, so a change here needs a new format and a migration.
#[test]
fn the_records_of_format_1() {
    let folder = tempfile::tempdir().unwrap();
    let (changes, _) = prepare(&mut open(folder.path()), one_message_and_its_ack());
    let records = writer::sorted_records(&changes, &Meta { epoch: 0xe, batch: 2, id_ceiling_ms: 3 });

    let time: &[u8] = b"\x81\xd0\xea\xb6\xb7\x33";
    let message_key: &[u8] = b"c\x2b\xd2\x6cu\x01a\x01be\0\0\0\0\0\0\0\x01";
    let entry = [b"\x01\x0a\x12", message_key, b"\x10", time].concat();
    let message =
        [b"\x01\x08\x80\x80\x80\x02\x12\x01a\x1a\x06user:b\x20\x01\x28", time, b"\x32\x01d\x38\x02\x42\x02hi"].concat();
    let digest: &[u8] = b"\x21\xd3\xf3\xa9\x5d\x26\x66\x5e\xe4\x29\xdc\xbd\x0a\x63\x70\xd9\xbe\xbc";
    let send = [b"\x01\x09\0\0\x40\0\0\0\0\0\x10\x01\x18", time, digest].concat();
    let expected: [(&[u8], Vec<u8>); 12] = [
        (message_key, message),
        (b"c\x2b\xd2\x6cu\x01a\x01bh", [b"\x01\x08\x01\x10\x01\x20", time].concat()),
        (b"u\x21\xc8\x32\x01ae\0\0\0\0\0\0\0\x01", entry.clone()),
        (b"u\x21\xc8\x32\x01ah", b"\x01\x08\x01".into()),
        (b"u\x21\xc8\x32\x01ai\x01de\0\0\0\0\0\0\0\x02", send),
        (b"u\x21\xc8\x32\x01ai\x01dh", [b"\x01\x08\x02\x10", time].concat()),
        (b"u\x21\xc8\x32\x01ai\x01dk", [b"\x01\x09\x0e\0\0\0\0\0\0\0\x10\x01\x18", time].concat()),
        (b"u\x21\xc8\x32\x01apu\x01b", b"\x01".into()),
        (b"u\x94\x47\x47\x01be\0\0\0\0\0\0\0\x01", entry),
        (b"u\x94\x47\x47\x01bh", b"\x01\x08\x01".into()),
        (b"u\x94\x47\x47\x01bpu\x01a", b"\x01".into()),
        (b"~", b"\x01\x09\x0e\0\0\0\0\0\0\0\x10\x02\x18\x03".into()),
    ];
    assert_eq!(records, expected.map(|(key, value)| (key.to_vec(), value)));
}

#[test]
fn it_agrees_with_the_store_in_memory_across_reopening() {
    const USERS: [&str; 5] = ["a", "aB", "Ab", "aB ", "a\u{1f600}"];
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (mut store, mut memory) = (open(folder.path()), Memory::default());
    for round in 1..=30 {
        let writes: Vec<_> = (0..20)
            .map(|_| {
                let to = format!("user:{}", rng.choice(USERS).unwrap());
                Write::Send(send(rng.choice(USERS).unwrap(), "d", round * 4 + rng.u64(0..8), &to, ""))
            })
            .collect();
        assert_eq!(commit(&mut store, writes.clone()), memory.commit(writes, UNIX_MS));
        if round % 10 == 0 {
            store.reopen().unwrap();
        }
    }
    for user in USERS {
        let head = store.heads(&[user.parse().unwrap()]).unwrap()[0].0;
        assert!(head > 10);
        for read in [page(user, 0, head, 1000, 1 << 20), page(user, 3, head, 4, 1 << 20), page(user, 1, 9, 9, 100)] {
            assert_eq!(store.reader().read(&read).unwrap(), memory.read(read));
        }
    }
}

#[test]
fn a_new_epoch_keeps_messages_voids_cursors_and_raises_the_ceiling() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path());
    commit(&mut store, one_message_and_its_ack());
    let (before, ceiling_ms) = (standing(&store), store.meta.id_ceiling_ms);
    assert_eq!((before.head, before.last_cid, before.cursor), (Seq(1), Cid(2), Some(Seq(1))));
    drop(store);
    assert_eq!(standing(&open(folder.path())), before);

    let epoch = Embedded::new_epoch(folder.path(), 0).unwrap();
    let store = open(folder.path());
    assert_ne!(epoch, before.epoch);
    assert_eq!(standing(&store), Standing { epoch, cursor: None, ..before });
    assert!(store.meta.id_ceiling_ms > ceiling_ms);
}

#[test]
fn a_store_that_vanished_is_behind_and_its_ceiling_survives() {
    let folder = tempfile::tempdir().unwrap();
    commit(&mut open(folder.path()), one_message_and_its_ack());
    fs::remove_dir_all(folder.path().join(STORE_FOLDER)).unwrap();
    for _ in 0..2 {
        assert!(matches!(Embedded::open(folder.path(), MIN_OPEN_FILES), Err(Error::Behind(_))));
    }
    Embedded::new_epoch(folder.path(), 0).unwrap();
    assert!(open(folder.path()).meta.id_ceiling_ms > 1001);
}

#[test]
fn a_damaged_witness_does_not_keep_a_good_store_shut() {
    let folder = tempfile::tempdir().unwrap();
    commit(&mut open(folder.path()), one_message_and_its_ack());
    fs::write(folder.path().join(WITNESS_FILE), [9; 64]).unwrap();
    assert_eq!(standing(&open(folder.path())).head, Seq(1));
}

#[test]
fn a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).engine.with(|engine| Ok(engine.records.insert(keys::META, [2])?)).unwrap();
    assert!(matches!(Embedded::open(folder.path(), MIN_OPEN_FILES), Err(Error::Newer(2))));
}

#[test]
fn a_missing_entry_is_damage_and_not_expiry() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path());
    commit(&mut store, (1..=3).map(|cid| Write::Send(send("a", "d", cid, "user:b", ""))).collect());
    store.engine.with(|engine| Ok(engine.records.remove(keys::entry(&"b".parse().unwrap(), Seq(2)))?)).unwrap();
    assert!(matches!(store.reader().read(&page("b", 0, 3, 10, 1000)), Err(Error::Damaged(_))));
}
