//! A small record of the last committed batch, kept in the data folder and outside the store.
//!
//! A store can come back without its last batches and not say so: the embedded one from a damaged journal, MySQL from a
//! backup. The commit marker is written after each sync and is not synced itself, so it can lag but never lead. A store
//! that is behind it has lost something.

use std::fs::File;
use std::io::{self, Read as _};
use std::os::unix::fs::FileExt;
use std::path::Path;

use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::Error;

/// The file is a checksum, a length, the record and padding. Its size is fixed, so that it is overwritten in place.
const FILE_BYTES: usize = 256;

pub struct CommitMarker {
    file: File,
}

impl CommitMarker {
    /// Opens the file, and returns the record that was last written to it.
    pub fn open<R: Message + Default>(path: &Path) -> Result<(Self, Option<R>), Error> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::new();
        (&file).take(FILE_BYTES as u64).read_to_end(&mut bytes)?;
        let seen = intact_record(&bytes).map(R::decode).transpose()?;
        if seen.is_none() && !bytes.is_empty() {
            tracing::warn!(
                "{} is damaged, so this start cannot tell whether the store has lost batches",
                path.display()
            );
        }
        Ok((Self { file }, seen))
    }

    /// Reads the record without opening the file for writing, so a command can do it beside a running gateway.
    pub fn peek<R: Message + Default>(path: &Path) -> Option<R> {
        R::decode(intact_record(&std::fs::read(path).ok()?)?).ok()
    }

    pub fn note(&self, record: &impl Message) -> io::Result<()> {
        let record = record.encode_to_vec();
        let mut bytes = [&xxh3_64(&record).to_be_bytes()[..], &[record.len() as u8], &record].concat();
        bytes.resize(FILE_BYTES, 0);
        match self.file.write_all_at(&bytes, 0) {
            // A file system that copies on write may have no room even for this, and the marker is allowed to lag.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
            result => result,
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }
}

fn intact_record(bytes: &[u8]) -> Option<&[u8]> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    let (&length, rest) = rest.split_first()?;
    rest.get(..length.into()).filter(|record| xxh3_64(record).to_be_bytes() == *checksum)
}
