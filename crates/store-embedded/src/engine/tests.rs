use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::Path;

use lsm_tree::{AbstractTree, Guard, Slice};
use ringgate_core::ledger::Horizon;

use super::merge::{self, Merge};
use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn engine_config(folder: &Path) -> EngineConfig {
    let expiry = Expiry::new(|_, value| Some(Age::Message(u64::from(*value.first()?))));
    EngineConfig { path: folder.join("store"), open_files: 10, mergers: 2, min_free: None, expiry }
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

fn begin_merge(inputs: &[runs::Run], tables: &Tables) -> Merge {
    Merge::new(inputs, claims::Claims::default().take(inputs, tables).unwrap())
}

/// The length of the first journal file, without the zeros that are written ahead.
fn written_bytes(folder: &Path) -> u64 {
    fs::read(folder.join("store/journal/1")).unwrap().iter().rposition(|&byte| byte != 0).unwrap() as u64 + 1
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
            2..6 => engine.layers.seal_from(1, || engine.journal.try_lock().unwrap().rotate()).unwrap(),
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
    let length = written_bytes(folder.path());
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
    let (file, length) = (journal_file(folder.path(), 1), written_bytes(folder.path()));
    let set_last_byte = |byte| file.write_all_at(&[byte], length - 1).unwrap();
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
    fs::write(&path, old).unwrap();
    assert_eq!(numbers(&open(folder.path())), [2]);
    assert!(!path.exists());
}

#[test]
fn openings_do_not_pile_up_journal_files() {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..60 {
        let engine = open(folder.path());
        engine.layers.await_flush().unwrap();
        put(&engine, number);
    }
    assert!(fs::read_dir(folder.path().join("store/journal")).unwrap().count() <= MOST_JOURNAL_FILES + 1);
    assert!(numbers(&open(folder.path())).into_iter().eq(0..60));
}

#[test]
fn a_store_that_is_refused_is_left_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    drop(open(folder.path()));
    let unlisted = folder.path().join("store/tables/tables/77");
    fs::write(&unlisted, "").unwrap();
    assert!(engine_config(folder.path()).open_if(|_| Err::<(), _>(Error::Newer(9))).is_err());
    assert!(unlisted.exists());
}

#[test]
fn every_way_of_reading_a_damaged_table_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let (engine, path) = (open(folder.path()), folder.path().join("store/tables/tables/0"));
    put_large(&engine, 0, 10, 10_000, 1);
    engine.flush().unwrap();
    File::options().write(true).open(&path).unwrap().write_all_at(b"damage", 500).unwrap();
    let (snapshot, runs) = (engine.snapshot(), engine.layers.tables.runs());
    let errors = [
        snapshot.get(&key(0, 0)).unwrap_err(),
        snapshot.all().find_map(Result::err).unwrap(),
        merge::rewrite(&engine.layers.tables, &runs, 0, &runs[0].tables[0]).unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(&error, Error::Damaged(why) if why.contains(path.to_str().unwrap())), "{error}");
    }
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

fn wait_for(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + Duration::from_secs(120);
    while !is_so() {
        assert!(std::time::Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Writes `count` keys of a family, whose values are of the age `store_ms` and do not compress.
fn put_large(engine: &Engine, family: u8, count: u8, bytes: usize, store_ms: u8) {
    let mut batch = Batch::default();
    for number in 0..count {
        batch.put(&key(family, number), |value| {
            value.push(store_ms);
            value.extend(std::iter::repeat_with(|| fastrand::u128(..).to_le_bytes()).take(bytes / 16).flatten());
        });
    }
    engine.write(&batch, Durability::Unsynced).unwrap();
}

fn table_files_bytes(folder: &Path) -> u64 {
    let files = fs::read_dir(folder.join("store/tables/tables")).unwrap();
    files.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}

#[test]
fn merges_that_are_interrupted_nested_or_given_up_at_any_step_change_nothing_that_is_read() {
    for seed in 0..6 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let config = engine_config(folder.path());
        config.create().unwrap();
        let (mut tables, mut model, mut merges) = (config.tables(Some(10)).unwrap(), Model::new(), Vec::<Merge>::new());
        for round in 0..250_u32 {
            let runs = tables.runs();
            let is_free = |run: &runs::Run| merges.iter().all(|merge| !merge.involves(run));
            let start = random.usize(..runs.len().max(1));
            let free = runs.iter().skip(start).take(random.usize(1..6)).take_while(|run| is_free(run)).count();
            match random.u8(..20) {
                0..3 => {
                    let value = |random: &mut fastrand::Rng| random.bool().then(|| round.to_le_bytes().repeat(6));
                    let changes: BTreeMap<_, _> =
                        (0..30).map(|_| (key(random.u8(..5), random.u8(..20)).to_vec(), value(&mut random))).collect();
                    let versions =
                        changes.iter().map(|(key, value)| Ok((Slice::new(key), value.as_deref().map(Slice::new))));
                    tables.add_run(versions).unwrap();
                    model.retain(|key, _| !changes.contains_key(key));
                    model.extend(changes.into_iter().filter_map(|(key, value)| Some((key, value?))));
                }
                3..5 if free > 0 => {
                    merges.push(begin_merge(&runs[start..start + free], &tables));
                    merges.last_mut().unwrap().table_bytes = random.u64(10..80);
                }
                5 if free > 0 => {
                    merge::rewrite(&tables, &runs, start, random.choice(&runs[start].tables).unwrap()).unwrap();
                }
                6 if random.u8(..3) == 0 => {
                    merges.clear();
                    tables = config.tables(Some(10)).unwrap();
                    tables.delete_unlisted().unwrap();
                }
                _ if !merges.is_empty() => {
                    let index = random.usize(..merges.len());
                    if !merges[index].step(&tables).unwrap() {
                        merges.remove(index);
                    }
                }
                _ => {}
            }
            drop(runs);
            tables.delete_replaced();
            assert_shows(&Snapshot { memtables: Default::default(), runs: tables.runs() }, &model, &mut random);
        }

        // An older ringgate opens the tables with lsm-tree's own tree, and must get as far as the format number.
        drop((merges, tables));
        let path = folder.path().join("store/tables");
        let tree = lsm_tree::Config::new(path, Default::default(), Default::default()).open().unwrap();
        let found = tree.iter(u64::MAX, None).map(|found| found.into_inner().unwrap());
        assert!(found.map(|(key, value)| (key.to_vec(), value.to_vec())).eq(model));
    }
}

#[test]
fn a_merge_frees_its_inputs_as_it_goes() {
    let folder = tempfile::tempdir().unwrap();
    let engine = open(folder.path());
    for run in 0..2 {
        (0..4).for_each(|family| put_large(&engine, 2 * family + run, 200, 60_000, 0));
        engine.flush().unwrap();
    }
    drop(engine);
    let tables = engine_config(folder.path()).tables(Some(10)).unwrap();
    let (before, mut merge) = (table_files_bytes(folder.path()), begin_merge(&tables.runs(), &tables));
    while merge.step(&tables).unwrap() {
        tables.delete_replaced();
        assert!(table_files_bytes(folder.path()) < before + 3 * table::SMALL_TABLE_BYTES);
    }
    assert!(before > 10 * table::SMALL_TABLE_BYTES && tables.runs().len() == 1);
}

#[test]
fn what_has_expired_is_freed_table_by_table_without_any_write() {
    let folder = tempfile::tempdir().unwrap();
    let engine = open(folder.path());
    (0..60).for_each(|family| put_large(&engine, family, 50, 8000, 1 + family % 3));
    engine.flush().unwrap();
    let before = table_files_bytes(folder.path());
    engine.layers.tables.expiry.set_horizon(Horizon { messages_ms: 3, ..Horizon::default() });
    wait_for("two thirds are freed", || table_files_bytes(folder.path()) < before * 2 / 5);
    assert_eq!(numbers(&engine).iter().filter(|&&age| age == 3).count(), 20 * 50);
}

#[test]
fn removed_values_are_freed_although_no_tier_fills() {
    let folder = tempfile::tempdir().unwrap();
    let (engine, mut removal) = (open(folder.path()), Batch::default());
    put_large(&engine, 0, 100, 10_000, 0);
    engine.flush().unwrap();
    (1..100).for_each(|number| removal.remove(&key(0, number)));
    engine.write(&removal, Durability::Unsynced).unwrap();
    engine.flush().unwrap();
    wait_for("they are freed", || table_files_bytes(folder.path()) < 20_000);
    assert_eq!(numbers(&engine).len(), 1);
}

#[test]
fn a_peek_beside_flushes_and_merges_sees_every_batch_that_was_written_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let (engine, written) = (open(folder.path()), std::sync::atomic::AtomicU8::new(0));
    let written_so_far = || written.load(std::sync::atomic::Ordering::SeqCst);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for number in 1..=200 {
                put(&engine, number);
                written.store(number, std::sync::atomic::Ordering::SeqCst);
                if number % 2 == 0 {
                    engine.flush().unwrap();
                }
            }
        });
        let mut earlier = Vec::new();
        while !writer.is_finished() {
            let (least, snapshot) = (written_so_far(), engine_config(folder.path()).peek().unwrap());
            earlier.truncate(5);
            earlier.push((least, snapshot));
            for (least, snapshot) in &earlier {
                let seen: Vec<u8> =
                    snapshot.range(key(0, 0)..=key(0, 255), Order::Rising).map(|found| found.unwrap().1[0]).collect();
                assert!(seen.len() >= usize::from(*least) && seen.iter().copied().eq(1..=seen.len() as u8));
            }
        }
    });
}

#[test]
fn a_replay_of_two_memtables_needs_no_flush() {
    let folder = tempfile::tempdir().unwrap();
    let config = engine_config(folder.path());
    config.create().unwrap();
    let (mut journal, mut batch) = (Journal::resume(folder.path().join("store/journal"), 0), Batch::default());
    batch.put(&key(0, 1), |value| value.resize(value.len() + FULL_BYTES, 1));
    for _ in 0..2 {
        journal.append(batch.bytes()).unwrap();
        journal.rotate();
    }
    let (memtables, last) = replay(&config.journal_files().unwrap(), 0).unwrap();
    assert_eq!((memtables.sealed.unwrap().1, memtables.active.len(), last), (1, batch.bytes().len(), 2));
}

#[test]
fn a_batch_shows_only_once_it_is_published_and_a_flush_waits_for_it() {
    let folder = tempfile::tempdir().unwrap();
    let (engine, mut batch) = (open(folder.path()), Batch::default());
    put(&engine, 1);
    batch.put(&key(0, 2), |value| value.push(2));
    engine.append(&batch, Durability::Synced).unwrap();
    assert_eq!(numbers(&engine), [1]);
    thread::scope(|scope| {
        scope.spawn(|| engine.flush().unwrap());
        while engine.journal.try_lock().is_ok() {
            thread::yield_now();
        }
        engine.publish(&batch).unwrap();
    });
    drop(engine);
    assert_eq!(fs::read_dir(folder.path().join("store/journal")).unwrap().count(), 0);
    assert_eq!(numbers(&open(folder.path())), [1, 2]);
}

#[test]
fn small_commits_seldom_make_the_journal_grow() {
    let folder = tempfile::tempdir().unwrap();
    let engine = open(folder.path());
    let mut lengths = Vec::from_iter((1..=200).map(|number| {
        put(&engine, number);
        journal_file(folder.path(), 1).metadata().unwrap().len()
    }));
    lengths.dedup();
    drop(engine);
    assert!(lengths.len() == 1 && numbers(&open(folder.path())).len() == 200);
}

#[test]
fn a_run_can_be_claimed_once_and_only_as_it_is_now() {
    let folder = tempfile::tempdir().unwrap();
    let (engine, claims) = (open(folder.path()), claims::Claims::default());
    for number in 1..=3 {
        put(&engine, number);
        engine.flush().unwrap();
    }
    let (tables, runs) = (&engine.layers.tables, engine.layers.tables.runs());
    let mut merge = Merge::new(&runs[..2], claims.take(&runs[..2], tables).unwrap());
    assert!(claims.take(&runs[1..], tables).is_none() && claims.take(&runs[2..], tables).is_some());
    while merge.step(tables).unwrap() {}
    assert!(claims.take(&tables.runs(), tables).is_none());
    drop(merge);
    assert!(claims.take(&runs[1..], tables).is_none() && claims.take(&tables.runs(), tables).is_some());
}
