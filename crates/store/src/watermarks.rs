//! Records how many batches of each recent epoch have been served from this data folder, by whichever store.
//!
//! A move copies an epoch from one store to another, with its count of batches. So a store's own commit marker is not
//! enough: the store that was left behind, an export that is moved in a second time, or a dump loaded after a start on
//! an empty database would each give out seqs that clients already have.

use std::io;
use std::path::Path;

use ringgate_core::ledger::Epoch;

use super::Error;
use super::commit_marker::CommitMarker;

include!(concat!(env!("OUT_DIR"), "/ringgate.watermarks.rs"));

const FILE: &str = "served";
const EPOCHS: usize = 8;

pub struct EpochWatermarks {
    file: CommitMarker,
    watermarks: Watermarks,
}

impl EpochWatermarks {
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let (file, watermarks) = CommitMarker::open(&data_dir.join(FILE))?;
        Ok(Self { file, watermarks: watermarks.unwrap_or_default() })
    }

    pub fn loss(&self, epoch: Epoch, batches: u64) -> Option<String> {
        self.watermarks.loss(epoch, batches)
    }

    pub fn note(&mut self, Epoch(epoch): Epoch, batches: u64) -> io::Result<()> {
        self.watermarks.all.retain(|watermark| watermark.epoch != epoch);
        self.watermarks.all.insert(0, Watermark { epoch, batches });
        self.watermarks.all.truncate(EPOCHS);
        self.file.note(&self.watermarks)
    }
}

impl Watermarks {
    /// Reads the file without opening it for writing, so a command can do it beside a running gateway.
    pub fn peek(data_dir: &Path) -> Self {
        CommitMarker::peek(&data_dir.join(FILE)).unwrap_or_default()
    }

    /// Describes the loss, if more than `batches` batches of `epoch` have been served before.
    pub fn loss(&self, epoch: Epoch, batches: u64) -> Option<String> {
        let known =
            self.all.iter().find(|watermark| watermark.epoch == epoch.0 && watermark.batches > batches)?.batches;
        Some(format!(
            "it holds {batches} batches of epoch {epoch}, but {known} have been served, from this store or another"
        ))
    }
}
