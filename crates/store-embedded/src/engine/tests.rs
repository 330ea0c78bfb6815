use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn engine_config(folder: &Path) -> EngineConfig {
    let expiry = Expiry::new(|_, _, _| false);
    EngineConfig { path: folder.join("store"), open_files: 10, expiry }
}

fn open(folder: &Path) -> Engine {
    engine_config(folder).open().unwrap()
}

fn key(family: u8, number: u8) -> Key {
    Key::family([b'a', 0, 0, family / 2, family][..].into()).with(&[number])
}

fn put(engine: &Engine, number: u8) {
    let mut batch = Batch::default();
    batch.put(&key(0, number), |value| value.push(number));
    engine.write(&batch, Durability::Synced).unwrap();
}

fn numbers(engine: &Engine) -> Vec<u8> {
    engine
        .snapshot()
        .all()
        .map(Result::unwrap)
        .filter(|(key, _)| **key != *FLUSHED)
        .map(|(_, value)| value[0])
        .collect()
}

fn journal_file(folder: &Path, first: u64) -> File {
    File::options().read(true).write(true).open(folder.join(format!("store/journal/{first}"))).unwrap()
}

fn assert_shows(snapshot: &Snapshot, model: &Model, random: &mut fastrand::Rng) {
    let owned =
        |found: Result<lsm_tree::KvPair, Error>| found.map(|(key, value)| (key.to_vec(), value.to_vec())).unwrap();
    assert!(snapshot.all().map(owned).filter(|(key, _)| key != FLUSHED).eq(model.clone()));
    for family in 0..6 {
        let first = random.u8(..20);
        let keys = key(family, first)..=key(family, random.u8(first..24));
        assert_eq!(snapshot.get(keys.start()).unwrap().as_deref(), model.get(&**keys.start()).map(|value| &value[..]));
        let expected =
            model.range(keys.start().to_vec()..=keys.end().to_vec()).map(|(key, value)| (key.clone(), value.clone()));
        assert!(snapshot.range(keys.clone(), Order::Rising).map(owned).eq(expected.clone()));
        assert!(snapshot.range(keys, Order::Falling).map(owned).eq(expected.rev()));
    }
}

#[test]
fn snapshots_agree_with_a_map_through_flushes_compactions_and_reopenings() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (mut engine, mut model, mut kept) = (open(folder.path()), Model::new(), Vec::new());
    for round in 0..1500_u32 {
        let mut batch = Batch::default();
        for _ in 0..random.usize(..6) {
            let key = key(random.u8(..5), random.u8(..20));
            if random.u8(..4) == 0 {
                batch.remove(&key);
                model.remove(&*key);
            } else {
                let value = round.to_be_bytes().repeat(random.usize(..10));
                batch.put(&key, |out| out.extend(&value));
                model.insert(key.to_vec(), value);
            }
        }
        engine.write(&batch, Durability::Unsynced).unwrap();
        match random.u8(..100) {
            0..2 => engine.flush().unwrap(),
            2..5 => engine.layers.seal(engine.journal().rotate(), new_memtable()).unwrap(),
            5 => engine.compact().unwrap(),
            6 => {
                kept.clear();
                drop(engine);
                engine = open(folder.path());
            }
            7..12 => kept.push((engine.snapshot(), model.clone())),
            12..14 => kept.clear(),
            _ => {}
        }
        assert_shows(&engine.snapshot(), &model, &mut random);
        kept.iter().for_each(|(snapshot, model)| assert_shows(snapshot, model, &mut random));
    }
}

#[test]
fn a_journal_that_is_cut_anywhere_gives_whole_batches_and_takes_more() {
    let folder = tempfile::tempdir().unwrap();
    let engine = open(folder.path());
    (1..=2).for_each(|number| put(&engine, number));
    drop(engine);
    let length = journal_file(folder.path(), 1).metadata().unwrap().len();
    for cut in (length / 2..length).rev() {
        journal_file(folder.path(), 1).set_len(cut).unwrap();
        assert_eq!(numbers(&open(folder.path())), [1]);
    }
    put(&open(folder.path()), 3);
    assert_eq!(numbers(&open(folder.path())), [1, 3]);
}

#[test]
fn what_lies_beyond_a_damaged_frame_is_kept_until_a_write_and_then_never_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    for of_one_opening in [&[1, 2][..], &[3], &[4]] {
        let engine = open(folder.path());
        of_one_opening.iter().for_each(|&number| put(&engine, number));
    }
    let file = journal_file(folder.path(), 1);
    let set_last_byte = |byte| file.write_all_at(&[byte], file.metadata().unwrap().len() - 1).unwrap();
    for (byte, expected) in [(0, &[1][..]), (2, &[1, 2, 3, 4]), (0, &[1])] {
        set_last_byte(byte);
        assert_eq!(numbers(&open(folder.path())), expected);
    }
    put(&open(folder.path()), 9);
    set_last_byte(2);
    assert_eq!(numbers(&open(folder.path())), [1, 9]);
}

#[test]
fn a_flushed_journal_that_comes_back_is_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let (engine, path) = (open(folder.path()), folder.path().join("store/journal/1"));
    put(&engine, 1);
    let (old, mut removal) = (fs::read(&path).unwrap(), Batch::default());
    engine.flush().unwrap();
    removal.remove(&key(0, 1));
    engine.write(&removal, Durability::Synced).unwrap();
    engine.flush().unwrap();
    put(&engine, 2);
    drop(engine);
    assert!(!path.exists());
    fs::write(path, old).unwrap();
    assert_eq!(numbers(&open(folder.path())), [2]);
}

#[test]
fn a_failed_flush_stops_writes_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (engine, tables) = (open(folder.path()), folder.path().join("store/tables/tables"));
    put(&engine, 1);
    fs::remove_dir(&tables).unwrap();
    assert!(engine.flush().unwrap_err().to_string().contains("the flusher has failed"));
    assert!(engine.write(&Batch::default(), Durability::Synced).is_err());
    assert_eq!(numbers(&engine), [1]);
    drop(engine);
    fs::create_dir(tables).unwrap();
    assert_eq!(numbers(&open(folder.path())), [1]);
}

#[test]
fn a_damaged_list_of_tables_opens_nothing_and_deletes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let engine = open(folder.path());
    put(&engine, 1);
    engine.flush().unwrap();
    drop(engine);
    let files = fs::read_dir(folder.path().join("store/tables")).unwrap().map(|entry| entry.unwrap().path());
    let mut lists: Vec<_> = files.filter(|path| path.is_file()).collect();
    lists.sort();
    for path in [lists.first().unwrap(), lists.last().unwrap()] {
        let whole = fs::read(path).unwrap();
        for at in (0..24).map(Some).chain([None]) {
            let mut damaged = whole.clone();
            match at.map(|at| damaged[at] ^= 1) {
                Some(()) => fs::write(path, damaged).unwrap(),
                None => fs::remove_file(path).unwrap(),
            }
            assert!(matches!(engine_config(folder.path()).open(), Err(Error::Damaged(_))), "{path:?} at {at:?}");
        }
        fs::write(path, whole).unwrap();
    }
    assert_eq!(numbers(&open(folder.path())), [1]);
}
