//! Merges neighbouring runs into one, in steps.
//!
//! Each table that a merge finishes is listed at once, in a run that stands before the inputs and so hides their older
//! values. The input tables that it has read to their ends are deleted then. So a merge of any size needs room for only
//! one table of each run, and it can be interrupted or given up between any two steps.

use std::iter::Peekable;
use std::sync::Arc;

use lsm_tree::merge::Merger;
use lsm_tree::{InternalValue, Slice};
use ringgate_store::Error;

use super::claims::Claim;
use super::runs::{self, Run};
use super::table::{LARGE_TABLE_BYTES, SMALL_TABLE_BYTES, Table, TableWriter, store_error};
use super::tables::Tables;

/// A step reads about this many bytes of records.
const STEP_BYTES: usize = 4 << 20;
/// A merge writes about this many tables, where the limits on a table's size allow.
const TABLES_PER_RUN: u64 = 256;

type Records = Peekable<Merger<Box<dyn Iterator<Item = lsm_tree::Result<InternalValue>>>>>;

pub struct Merge {
    /// It has the ids of the runs that are merged, and of the run that they become.
    claim: Claim,
    pub raw_bytes: u64,
    pub table_bytes: u64,
    records: Records,
    writer: Option<TableWriter>,
}

impl Merge {
    pub fn new(inputs: &[Run], claim: Claim) -> Self {
        let raw_bytes: u64 = inputs.iter().map(Run::raw_bytes).sum();
        // Each table is let go as soon as its file is open, so that it can be deleted when the merge has passed it.
        let scan = |run: &Run| Box::new(run.tables.clone().into_iter().flat_map(|table| table.scan())) as _;
        Self {
            claim,
            raw_bytes,
            table_bytes: (raw_bytes / TABLES_PER_RUN).clamp(SMALL_TABLE_BYTES, LARGE_TABLE_BYTES),
            records: Merger::new(inputs.iter().map(scan).collect()).peekable(),
            writer: None,
        }
    }

    pub fn involves(&self, run: &Run) -> bool {
        self.claim.covers(run.id)
    }

    /// The free space that a step needs.
    pub fn room_bytes(&self) -> u64 {
        2 * self.table_bytes.min(self.raw_bytes)
    }

    /// Merges some more records. Returns false once the merge is complete.
    pub fn step(&mut self, tables: &Tables) -> Result<bool, Error> {
        let mut writer = match self.writer.take() {
            Some(writer) => writer,
            None => tables.begin_table(self.table_bytes)?,
        };
        let runs = tables.runs();
        let oldest = runs.iter().rposition(|run| self.involves(run)).map_or(0, |index| index + 1);
        let (has_expired, mut read_bytes) = (tables.expiry.test(), 0);
        while read_bytes < STEP_BYTES && !writer.is_full() {
            let Some((record, hides_another)) = next_key(&mut self.records)? else {
                break;
            };
            read_bytes += record.key.user_key.len() + record.value.len();
            // An input's value may outlive the input's tombstone for it, so that tombstone stays until the next merge.
            if (record.is_tombstone() && hides_another) || is_needed(&record, &runs[oldest..], &has_expired)? {
                writer.copy(record)?;
            }
        }
        if let Some(Err(error)) = self.records.next_if(Result::is_err) {
            return Err(store_error(error));
        }
        let next = match self.records.peek() {
            Some(Ok(next)) if writer.is_full() => Some(next.key.user_key.clone()),
            Some(_) => {
                self.writer = Some(writer);
                return Ok(true);
            }
            None => None,
        };
        self.install(writer.finish(&tables.folder)?, next.as_ref(), tables)?;
        Ok(next.is_some())
    }

    /// Lists a finished table, and unlists the input tables that end before the key `next`, or else all of them.
    fn install(&self, finished: Option<Table>, next: Option<&Slice>, tables: &Tables) -> Result<(), Error> {
        tables.change(|runs| {
            let first = runs.iter().position(|run| self.involves(run)).expect("only this merge changes its runs");
            if runs[first].id != self.claim.output {
                runs.insert(first, Run { id: self.claim.output, tables: Vec::new() });
            }
            runs[first].tables.extend(finished.map(Arc::new));
            for run in runs.iter_mut().filter(|run| self.claim.inputs.contains(&run.id)) {
                run.tables.retain(|table| next.is_some_and(|next| table.last_key() >= &**next));
            }
        })
    }
}

/// Replaces a table of the run at `index` with one that lacks what has expired.
pub fn rewrite(tables: &Tables, runs: &[Run], index: usize, table: &Table) -> Result<(), Error> {
    let (mut writer, has_expired) = (tables.begin_table(u64::MAX)?, tables.expiry.test());
    let mut records = Merger::new(vec![table.scan()]).peekable();
    while let Some((record, _)) = next_key(&mut records)? {
        if is_needed(&record, &runs[index + 1..], &has_expired)? {
            writer.copy(record)?;
        }
    }
    replace(tables, table, writer.finish(&tables.folder)?)
}

/// Reads a table of format 1, to give it the summary that it lacks.
pub fn summarize(tables: &Tables, table: &Table) -> Result<(), Error> {
    let mut sampler = tables.expiry.sampler();
    for record in table.scan() {
        let record = record.map_err(store_error)?;
        sampler.add(&record.key.user_key, &record.value);
    }
    let summary = Some(sampler.finish(table.id()));
    replace(tables, table, Some(Table { file: table.file.clone(), bytes: table.bytes, summary }))
}

fn replace(tables: &Tables, old: &Table, new: Option<Table>) -> Result<(), Error> {
    tables.change(|runs| {
        let place = |run: &Run| run.tables.iter().position(|table| table.id() == old.id());
        let (index, run) = runs.iter_mut().find_map(|run| Some((place(run)?, run))).expect("the table is listed");
        run.tables.splice(index..=index, new.map(Arc::new));
    })
}

/// Takes the newest record of the next key, and tells whether that key had older ones.
fn next_key(records: &mut Records) -> Result<Option<(InternalValue, bool)>, Error> {
    let Some(newest) = records.next().transpose().map_err(store_error)? else {
        return Ok(None);
    };
    let mut had_older = false;
    while records.next_if(|next| next.as_ref().is_ok_and(|next| next.key.user_key == newest.key.user_key)).is_some() {
        had_older = true;
    }
    Ok(Some((newest, had_older)))
}

/// A value is needed until it expires, and a tombstone while one of the `older` runs has a value for it to hide.
fn is_needed(record: &InternalValue, older: &[Run], has_expired: impl Fn(&[u8], &[u8]) -> bool) -> Result<bool, Error> {
    let key = &record.key.user_key;
    Ok(if record.is_tombstone() { runs::get(older, key)?.is_some() } else { !has_expired(key, &record.value) })
}
