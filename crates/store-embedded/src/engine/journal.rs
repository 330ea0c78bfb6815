//! The write-ahead log: it keeps on disk the batches that are not in the tables yet.
//!
//! Frames are numbered 1, 2, 3 through all files, and a file is named after its first. A frame is a checksum of all the
//! rest in eight bytes, the format in one, its number and its batch's length in eight each, and the batch.
//!
//! Invariants:
//! - Replay stops before the first frame that is damaged or missing, so it gives the state after some batch.
//! - Nothing is appended to a file from an earlier opening, so no frame lies behind a torn one.
//! - Opening changes nothing. What a damaged journal still holds stays until the first append.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use ringgate_store::Error;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const FORMAT: u8 = 1;
const CHECKSUM_BYTES: usize = 8;
const HEAD_BYTES: usize = CHECKSUM_BYTES + 1 + 8 + 8;

pub struct Journal {
    folder: PathBuf,
    /// The current file. The first append after an opening or a rotation creates it.
    file: Option<File>,
    last: u64,
}

impl Journal {
    /// Opens the journal, and calls `replay` with each batch whose number is above `flushed`.
    pub fn open(folder: PathBuf, flushed: u64, mut replay: impl FnMut(&[u8])) -> Result<Self, Error> {
        let (files, mut last) = (files(&folder)?, flushed);
        for (index, (first, path)) in files.iter().enumerate().filter(|(_, (first, _))| *first > flushed) {
            if *first != last + 1 {
                break;
            }
            // A frame whose sync failed may reach the disk after all, when a later file has taken its number.
            let end = files.get(index + 1).map_or(u64::MAX, |(next, _)| *next);
            let bytes = read_from_disk(path)?;
            let mut rest = &bytes[..];
            while last + 1 < end
                && let Some(batch) = take_frame(&mut rest, last + 1)?
            {
                replay(batch);
                last += 1;
            }
        }
        Ok(Self { folder, file: None, last })
    }

    /// Appends a batch as the next frame, without a sync. After an error the journal must be opened again.
    pub fn append(&mut self, batch: &[u8]) -> io::Result<()> {
        let number = self.last + 1;
        let mut head =
            [&[0; CHECKSUM_BYTES][..], &[FORMAT], &number.to_be_bytes(), &(batch.len() as u64).to_be_bytes()].concat();
        let mut checksum = Xxh3::new();
        checksum.update(&head[CHECKSUM_BYTES..]);
        checksum.update(batch);
        head[..CHECKSUM_BYTES].copy_from_slice(&checksum.digest().to_be_bytes());
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(begin_file(&self.folder, number)?),
        };
        file.write_all(&head)?;
        file.write_all(batch)?;
        self.last = number;
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), File::sync_data)
    }

    /// Ends the current file, so that the next append starts a new one. Returns the number of the last frame.
    pub fn rotate(&mut self) -> u64 {
        self.file = None;
        self.last
    }
}

/// Deletes the files that end at or before frame `last`, a number that [`Journal::rotate`] returned.
pub fn forget_through(folder: &Path, last: u64) -> io::Result<()> {
    files(folder)?.into_iter().filter(|(first, _)| *first <= last).try_for_each(|(_, path)| fs::remove_file(path))
}

/// Lists the journal's files in order, each with the number of its first frame.
fn files(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        files.extend(entry.file_name().to_str().and_then(|name| name.parse().ok()).map(|first| (first, entry.path())));
    }
    files.sort_unstable();
    Ok(files)
}

/// Creates the file that starts at frame `number`. Later files, left behind a damaged frame, are deleted first, or a
/// replay would one day run on into them.
fn begin_file(folder: &Path, number: u64) -> io::Result<File> {
    files(folder)?.into_iter().filter(|(first, _)| *first >= number).try_for_each(|(_, path)| fs::remove_file(path))?;
    let file = File::create_new(folder.join(number.to_string()))?;
    File::open(folder)?.sync_all()?;
    Ok(file)
}

/// Reads what is really on the disk. A killed process leaves pages that are not synced yet, so the file is synced
/// first. After a failed sync, Linux keeps pages that never reached the disk and calls them clean, so the cached pages
/// are dropped.
fn read_from_disk(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.sync_data()?;
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Takes the next frame off `bytes` and returns its batch, if the frame is whole and has this `number`.
fn take_frame<'a>(bytes: &mut &'a [u8], number: u64) -> Result<Option<&'a [u8]>, Error> {
    let Some((head, rest)) = bytes.split_first_chunk::<HEAD_BYTES>() else {
        return Ok(None);
    };
    let field = |at: usize| u64::from_be_bytes(*head[at..].first_chunk().expect("it lies in the head"));
    let Some((batch, rest)) = rest.split_at_checked(field(HEAD_BYTES - 8) as usize) else {
        return Ok(None);
    };
    if field(0) != xxh3_64(&bytes[CHECKSUM_BYTES..HEAD_BYTES + batch.len()]) || field(CHECKSUM_BYTES + 1) != number {
        return Ok(None);
    }
    if head[CHECKSUM_BYTES] > FORMAT {
        return Err(Error::Newer(head[CHECKSUM_BYTES].into()));
    }
    *bytes = rest;
    Ok(Some(batch))
}
