//! The embedded store's side of `ringgate store export` and `import`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message as _;
use ringgate_core::ledger::counters::{self, Counter};
use ringgate_core::ledger::{Changes, Conversation, Item, Record, StoredMessage};
use ringgate_protocol::{Cid, Seq, wire};
use ringgate_store::CommitMarker;
use ringgate_store::backup::{Import, Snapshot, StoreMetadata};
use ringgate_store::{Error, FORMAT, Writer};

use super::engine::{Durability, Engine};
use super::keys::{self, ParsedKey};
use super::records::{self, InboxEntry, Meta, Number, decode};
use super::view::View;
use super::writer::encode;
use super::{COMMIT_MARKER_FILE, Embedded, MIN_OPEN_FILES, STORE_FOLDER, engine_config};

const DRAFT_FOLDER: &str = "store.import";

/// An import in progress. It fills a separate folder, which replaces the store once it is complete.
pub struct EmbeddedImport {
    engine: Engine,
    meta: Meta,
    data_dir: PathBuf,
    /// The ceilings of the sequences, which MySQL counts key by key and this store by sections.
    sections: BTreeMap<usize, u64>,
}

impl Snapshot for Embedded {
    fn metadata(&self) -> StoreMetadata {
        let Meta { id_ceiling_ms, batch: batches, store_ms, retention, .. } = self.meta;
        StoreMetadata { epoch: self.epoch(), id_ceiling_ms, batches, store_ms, retention }
    }

    fn format(&self) -> u32 {
        if self.is_current() { FORMAT } else { 1 }
    }

    fn export(self, mut put: impl FnMut(Record) -> Result<(), Error>) -> Result<bool, Error> {
        self.engine.with(|engine| {
            let view = self.view(engine);
            for found in view.snapshot.all() {
                let (key, value) = found?;
                view.record(keys::parse(&key)?, &value)?.map(&mut put).transpose()?;
            }
            Ok(true)
        })
    }
}

impl View<'_> {
    /// Converts a stored value for an export. Returns `None` for a cursor of an earlier epoch, an entry whose message
    /// is gone, and the indexes that an import rebuilds.
    pub(super) fn record(&self, parsed: ParsedKey, value: &[u8]) -> Result<Option<Record>, Error> {
        Ok(match parsed {
            ParsedKey::Message(conversation) => Some(Record::Message(Box::new(stored_message(conversation, value)?))),
            ParsedKey::Own { conversation, user, position } => {
                let records::Own { count, store_ms } = decode(value)?;
                Some(Record::Own { conversation, user, position, count, store_ms })
            }
            ParsedKey::Entry(user, seq) => {
                let entry: InboxEntry = decode(value)?;
                let stamp = entry.stamp();
                self.item(entry)?.map(|item| Record::Entry { user, seq, stamp, item })
            }
            ParsedKey::Idempotency(key) => Some(Record::Idempotency { key, record: decode(value)? }),
            ParsedKey::Cursor(device) => Some(decode::<records::Cursor>(value)?)
                .filter(|saved| saved.epoch == self.epoch.0)
                .map(|saved| Record::Cursor { device, seq: Seq(saved.seq) }),
            ParsedKey::ConversationHead(conversation) => {
                let head = decode::<records::ConversationHead>(value)?.into();
                Some(Record::Conversation { conversation, head, is_new: true })
            }
            ParsedKey::Member { group, user } => {
                Some(Record::Member { group, user, member: Some(decode::<records::Member>(value)?.into()) })
            }
            ParsedKey::InboxHead(user) => {
                Some(Record::Inbox { user, head: Seq(decode::<Number>(value)?.number), is_new: true })
            }
            ParsedKey::LastCid(device) => {
                Some(Record::Device { device, last_cid: Cid(decode::<records::LastCid>(value)?.cid), is_new: true })
            }
            ParsedKey::Revocation(holder) => {
                Some(Record::Revocation { holder, through_s: decode::<Number>(value)?.number })
            }
            ParsedKey::Job(_) => Some(Record::Job { before: None, after: Some(Arc::new(decode(value)?)) }),
            ParsedKey::Destination(name) => {
                Some(Record::Destination { name, destination: Some(decode(value)?), is_new: true })
            }
            ParsedKey::Counter(name) => Some(Record::Counter { name, counter: decode(value)?, is_new: true }),
            ParsedKey::Contact(_) | ParsedKey::JobIndex(_) | ParsedKey::Send | ParsedKey::Meta => None,
        })
    }

    fn item(&self, InboxEntry { message_key, note, .. }: InboxEntry) -> Result<Option<Item>, Error> {
        if let Some(note) = note {
            return Ok(Some(Item::Note(note)));
        }
        let (ParsedKey::Message(conversation), Some(value)) =
            (keys::parse(&message_key)?, self.snapshot.get(&keys::stored_message(&message_key)?)?)
        else {
            return Ok(None);
        };
        Ok(Some(Item::Message(Arc::new(stored_message(conversation, &value)?.pointer()))))
    }
}

impl EmbeddedImport {
    /// Begins an import. An existing store is replaced only if it has never contained anything.
    pub fn begin(data_dir: &Path, metadata: StoreMetadata) -> Result<Self, Error> {
        let [store, draft] =
            [STORE_FOLDER, DRAFT_FOLDER].map(|name| engine_config(data_dir.join(name), MIN_OPEN_FILES));
        if store.path.try_exists()? && !store.open().and_then(|engine| is_blank(&engine)).unwrap_or(false) {
            let path = store.path.display();
            return Err(Error::Unusable(format!("{path} already holds data; move it away, or set another data_dir")));
        }
        if draft.path.try_exists()? {
            fs::remove_dir_all(&draft.path)?;
        }
        let StoreMetadata { epoch, id_ceiling_ms, batches: batch, store_ms, retention } = metadata;
        let meta = Meta { epoch: epoch.0, batch, id_ceiling_ms, store_ms, retention };
        Ok(Self { engine: draft.open()?, meta, data_dir: data_dir.into(), sections: BTreeMap::new() })
    }

    fn put(&self, records: Vec<Record>) -> Result<(), Error> {
        let changes = Changes { time_ms: ringgate_core::clock::unix_ms(), records, ..Changes::default() };
        self.engine.write(&encode(&changes, &self.meta), Durability::Unsynced)
    }
}

impl Import for EmbeddedImport {
    fn write(&mut self, mut records: Vec<Record>) -> Result<(), Error> {
        records.retain(|record| {
            let Record::Counter { name, counter, .. } = record else {
                return true;
            };
            let ceiling = counters::section_under(name).map(|section| self.sections.entry(section).or_default());
            ceiling.map(|ceiling| *ceiling = counter.value.max(*ceiling)).is_none()
        });
        self.put(records)
    }

    fn finish(self) -> Result<(), Error> {
        let ceiling = |(&section, &value)| Record::Counter {
            name: counters::section(section),
            counter: Counter { value, step: 0 },
            is_new: true,
        };
        self.put(self.sections.iter().map(ceiling).collect())?;
        let Self { engine, meta, data_dir, .. } = self;
        engine.flush()?;
        drop(engine);
        let store = data_dir.join(STORE_FOLDER);
        if store.try_exists()? {
            fs::remove_dir_all(&store)?;
        }
        let (commit_marker, _) = CommitMarker::open::<Meta>(&data_dir.join(COMMIT_MARKER_FILE))?;
        commit_marker.note(&meta).and_then(|()| commit_marker.sync())?;
        fs::rename(data_dir.join(DRAFT_FOLDER), store)?;
        Ok(fs::File::open(data_dir)?.sync_all()?)
    }
}

fn stored_message(conversation: Conversation, value: &[u8]) -> Result<StoredMessage, Error> {
    let (store_ms, encoded) = records::message(value)?;
    Ok(StoredMessage::new(conversation, wire::Message::decode(encoded)?, store_ms))
}

/// Tells whether the store contains nothing but its own [`Meta`], which sorts last.
fn is_blank(engine: &Engine) -> Result<bool, Error> {
    let first = engine.snapshot().all().next().transpose()?;
    Ok(first.is_none_or(|(key, _)| matches!(keys::parse(&key), Ok(ParsedKey::Meta))))
}
