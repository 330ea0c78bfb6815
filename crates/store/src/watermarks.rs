//! How far each recent epoch has been served from this data folder, by whichever store.
//!
//! A move copies an epoch from one store to another, with its count of batches. So a store's own witness is not
//! enough: the store that was left behind, an export that is moved in a second time, or a dump loaded after a start on
//! an empty database would each give out seqs that clients already hold.

use std::io;
use std::path::Path;

use prost::Message;
use ringgate_core::ledger::Epoch;

use super::Error;
use super::commit_marker::CommitMarker;

const FILE: &str = "served";
const EPOCHS: usize = 8;

pub struct EpochWatermarks {
    commit_marker: CommitMarker,
    marks: Marks,
}

#[derive(Message)]
struct Marks {
    /// The latest first.
    #[prost(message, repeated, tag = "1")]
    all: Vec<Mark>,
}

#[derive(Message)]
struct Mark {
    #[prost(fixed64, tag = "1")]
    epoch: u64,
    #[prost(uint64, tag = "2")]
    batches: u64,
}

impl EpochWatermarks {
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let (commit_marker, marks) = CommitMarker::open(&data_dir.join(FILE))?;
        Ok(Self { commit_marker, marks: marks.unwrap_or_default() })
    }

    /// What shows that a store with so many batches in `epoch` lacks some.
    pub fn loss(&self, epoch: Epoch, batches: u64) -> Option<String> {
        let known = self.marks.all.iter().find(|mark| mark.epoch == epoch.0 && mark.batches > batches)?.batches;
        Some(format!(
            "it holds {batches} batches of epoch {epoch}, but {known} have been served, from this store or another"
        ))
    }

    pub fn note(&mut self, Epoch(epoch): Epoch, batches: u64) -> io::Result<()> {
        self.marks.all.retain(|mark| mark.epoch != epoch);
        self.marks.all.insert(0, Mark { epoch, batches });
        self.marks.all.truncate(EPOCHS);
        self.commit_marker.note(&self.marks)
    }
}
