//! The backup file: a store's records in no store's own form, streamed and checksummed.
//!
//! After the magic line come blocks: a 4-byte length, a protobuf [`Block`], and 8 bytes of XXH3 over both, seeded with
//! the checksum before it. So no block can be changed, lost, doubled or moved unnoticed. The first holds the header
//! and the last the trailer. Numbers are big-endian.

mod proto;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use prost::Message;
use ringgate_core::ledger::{Epoch, Holder, Record, Retention, counters, first_store_ms};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Error, FORMAT};
use proto::{Block, Header, Row, Trailer};

const MAGIC: &[u8; 16] = b"ringgate export\n";
/// A block ends with the record that reaches this.
const BLOCK_BYTES: usize = 1 << 20;
const MAX_BLOCK_BYTES: usize = 4 << 20;

/// What a backup records of a store apart from its records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoreMetadata {
    pub epoch: Epoch,
    /// A time above that of every id which the store's gateways have given out.
    pub id_ceiling_ms: u64,
    /// How many batches have written records.
    pub batches: u64,
    /// The time of its store clock. It is 0 for a store of format 1, which has none.
    pub store_ms: u64,
    /// The store's retention. It is `None` until a gateway has opened the store in format 2.
    pub retention: Option<Retention>,
}

/// A store as it was at one moment.
pub trait Snapshot {
    fn metadata(&self) -> StoreMetadata;
    /// The store's format, which the file gets too: the version that wrote a store can restore its backup.
    fn format(&self) -> u32 {
        FORMAT
    }
    /// Calls `put` with every record. Returns true if no gateway wrote to the store meanwhile.
    fn export(self, put: impl FnMut(Record) -> Result<(), Error>) -> Result<bool, Error>;
}

/// An empty store being filled. Until `finish`, no gateway serves from it.
pub trait Import {
    fn write(&mut self, records: Vec<Record>) -> Result<(), Error>;
    fn finish(self) -> Result<(), Error>;
}

/// What an export wrote, or an import read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// The epoch of the store that was exported, or that the import made.
    pub epoch: Epoch,
    pub records: u64,
    pub messages: u64,
    pub settled: bool,
}

pub fn export(snapshot: impl Snapshot, mut file: impl Write) -> Result<Summary, Error> {
    let StoreMetadata { epoch, id_ceiling_ms, batches, store_ms, retention } = snapshot.metadata();
    let version = snapshot.format();
    file.write_all(MAGIC)?;
    let mut checksum = 0;
    let mut write = |block: Block| {
        let mut bytes = (block.encoded_len() as u32).to_be_bytes().to_vec();
        block.encode(&mut bytes).expect("a Vec has room");
        checksum = xxh3_64_with_seed(&bytes, checksum);
        bytes.extend(checksum.to_be_bytes());
        file.write_all(&bytes)
    };
    write(Block {
        header: Some(Header { version, epoch: epoch.0, id_ceiling_ms, batches, store_ms, retention }),
        ..Block::default()
    })?;
    let (mut summary, mut rows, mut bytes) = (Summary::new(epoch), Vec::new(), 0);
    summary.settled = snapshot.export(|record| {
        let is_message = matches!(record, Record::Message(_));
        let Some(row) = Row::of(record).map(|row| row.in_format(version)) else {
            return Ok(());
        };
        summary.count(is_message);
        bytes += row.encoded_len();
        rows.push(row);
        if bytes >= BLOCK_BYTES {
            write(Block { rows: std::mem::take(&mut rows), ..Block::default() })?;
            bytes = 0;
        }
        Ok(())
    })?;
    write(Block { header: None, rows, trailer: Some(Trailer { settled: summary.settled }) })?;
    file.flush()?;
    Ok(summary)
}

/// Imports `file` into the store that `begin` makes. That store starts a new epoch, unless `is_move` is set.
pub fn import<I: Import>(
    file: impl Read,
    is_move: bool,
    begin: impl FnOnce(StoreMetadata) -> Result<I, Error>,
) -> Result<Summary, Error> {
    restore(file, if is_move { Restore::Move } else { Restore::NewEpoch }, begin)
}

/// What a backup is read for.
#[derive(Clone, Copy, PartialEq)]
enum Restore {
    NewEpoch,
    Move,
    Check,
}

fn restore<I: Import>(
    file: impl Read,
    purpose: Restore,
    begin: impl FnOnce(StoreMetadata) -> Result<I, Error>,
) -> Result<Summary, Error> {
    let keeps_epoch = purpose != Restore::NewEpoch;
    let mut blocks = Blocks::open(file)?;
    let header = blocks.next()?.header.ok_or_else(|| blocks.damaged("it has no header"))?;
    if header.version > FORMAT {
        let version = header.version;
        return Err(Error::Unusable(format!(
            "it is in format {version}, which a newer ringgate wrote; run that version"
        )));
    }
    if !ringgate_core::snowflake::is_ceiling(header.id_ceiling_ms) {
        return Err(blocks.damaged("its ids are beyond any time"));
    }
    if header.store_ms > i64::MAX as u64 {
        return Err(blocks.damaged("its clock is beyond any time"));
    }
    let Header { epoch, id_ceiling_ms, batches, store_ms, retention, .. } = header;
    let (mut metadata, now_ms) = (
        StoreMetadata { epoch: Epoch(epoch), id_ceiling_ms, batches, store_ms, retention },
        ringgate_core::clock::unix_ms(),
    );
    let mut implied = (store_ms == 0).then(ImpliedRevocations::default);
    if store_ms == 0 {
        metadata.store_ms = first_store_ms(now_ms, id_ceiling_ms);
    }
    if !keeps_epoch {
        metadata.epoch = Epoch(super::random()?);
        metadata.id_ceiling_ms = ringgate_core::snowflake::raised_ceiling_ms(id_ceiling_ms, now_ms);
    }
    let (mut store, mut summary) = (begin(metadata)?, Summary::new(metadata.epoch));
    let trailer = loop {
        let Block { rows, trailer, .. } = blocks.next()?;
        let records: Option<Vec<_>> = rows.into_iter().map(Row::into_record).collect();
        let mut records = records.ok_or_else(|| blocks.damaged("a record makes no sense"))?;
        for record in &records {
            summary.count(matches!(record, Record::Message(_)));
            if let (Some(implied), Record::Revocation { holder, through_s }) = (&mut implied, record) {
                implied.add(holder, *through_s);
            }
        }
        records.retain(|record| keeps_epoch || !matches!(record, Record::Cursor { .. }));
        store.write(records)?;
        if let Some(trailer) = trailer {
            break trailer;
        }
    };
    if blocks.file.read(&mut [0])? > 0 {
        return Err(blocks.damaged("more follows its end"));
    }
    if purpose == Restore::Move && !trailer.settled {
        return Err(Error::Unusable(
            "a gateway was running during this export, so clients may have seen more than it holds; stop every \
             gateway and export again, or import without --move"
                .into(),
        ));
    }
    if let Some(implied) = implied {
        store.write(implied.into_records())?;
    }
    if !keeps_epoch {
        store.write(vec![counters::raised_floor(metadata.id_ceiling_ms)])?;
    }
    store.finish()?;
    Ok(Summary { settled: trailer.settled, ..summary })
}

/// Reads `file` as an import would, and stores nothing.
pub fn verify(file: impl Read) -> Result<Summary, Error> {
    struct Nowhere;

    impl Import for Nowhere {
        fn write(&mut self, _: Vec<Record>) -> Result<(), Error> {
            Ok(())
        }

        fn finish(self) -> Result<(), Error> {
            Ok(())
        }
    }

    restore(file, Restore::Check, |_| Ok(Nowhere))
}

/// The revocations that those of devices imply, which format 1 did not store.
#[derive(Default)]
pub struct ImpliedRevocations(BTreeMap<Holder, u64>);

impl ImpliedRevocations {
    pub fn add(&mut self, holder: &Holder, through_s: u64) {
        if let Some(implied) = holder.implied() {
            let latest_s = self.0.entry(implied).or_default();
            *latest_s = through_s.max(*latest_s);
        }
    }

    pub fn into_records(self) -> Vec<Record> {
        self.0.into_iter().map(|(holder, through_s)| Record::Revocation { holder, through_s }).collect()
    }
}

impl Summary {
    fn new(epoch: Epoch) -> Self {
        Self { epoch, records: 0, messages: 0, settled: false }
    }

    fn count(&mut self, is_message: bool) {
        self.records += 1;
        self.messages += u64::from(is_message);
    }
}

struct Blocks<R> {
    file: R,
    /// Where the block that was read last begins, and where the next does.
    start: usize,
    end: usize,
    checksum: u64,
}

impl<R: Read> Blocks<R> {
    fn open(mut file: R) -> Result<Self, Error> {
        let mut magic = Vec::new();
        file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if magic != MAGIC {
            return Err(Error::Unusable("it is not a file that `ringgate store export` wrote".into()));
        }
        Ok(Self { file, start: 0, end: MAGIC.len(), checksum: 0 })
    }

    fn next(&mut self) -> Result<Block, Error> {
        let (mut length, mut checksum) = ([0; 4], [0; 8]);
        self.start = self.end;
        self.fill(&mut length)?;
        let size = u32::from_be_bytes(length) as usize;
        if size > MAX_BLOCK_BYTES {
            return Err(self.damaged("a length is wrong"));
        }
        let mut bytes = length.to_vec();
        bytes.resize(length.len() + size, 0);
        self.fill(&mut bytes[length.len()..])?;
        self.fill(&mut checksum)?;
        self.checksum = xxh3_64_with_seed(&bytes, self.checksum);
        if self.checksum.to_be_bytes() != checksum {
            return Err(self.damaged("a checksum does not match"));
        }
        Block::decode(&bytes[length.len()..]).map_err(|error| self.damaged(&error.to_string()))
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        self.end += bytes.len();
        self.file.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged("it is cut short"),
            _ => error.into(),
        })
    }

    fn damaged(&self, how: &str) -> Error {
        Error::Unusable(format!("the file is damaged in the block at byte {}: {how}", self.start))
    }
}
