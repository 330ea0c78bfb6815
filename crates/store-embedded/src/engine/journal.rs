//! The write-ahead log: it keeps on disk the batches that are not in the tables yet.
//!
//! Frames are numbered 1, 2, 3 through all files, and a file is named after its first. A frame is a checksum of all the
//! rest in eight bytes, the format in one, its number and its batch's length in eight each, and the batch.
//!
//! A sync of a file that has grown must also write the file system's own journal, which can take most of its time. So a
//! small frame that reaches the end of its file is followed by zeros, and the next frames overwrite those.
//!
//! Invariants:
//! - Replay stops before the first frame that is damaged or missing, so it gives the state after some batch.
//! - Nothing is appended to a file from an earlier opening, so no frame lies behind a torn one.
//! - Opening changes nothing. What a damaged journal still holds stays until the first append.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use ringgate_store::Error;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::disk;

const FORMAT: u8 = 1;
const CHECKSUM_BYTES: usize = 8;
const HEAD_BYTES: usize = CHECKSUM_BYTES + 1 + 8 + 8;
const READ_BYTES: usize = 256 << 10;
/// How many zeros are written ahead. Blocks that are only allocated would not do, since their first write changes
/// metadata too.
const AHEAD_BYTES: usize = 256 << 10;
/// A larger frame writes no zeros. They would double what it writes, and spare few syncs.
const SMALL_FRAME_BYTES: usize = AHEAD_BYTES / 8;

pub struct Journal {
    folder: PathBuf,
    /// The current file. The first append after an opening or a rotation creates it.
    file: Option<File>,
    /// The length of the whole frames in `file`.
    length: u64,
    /// Where the zeros end. It is `u64::MAX` once the disk has had no room for them, so that none are tried again.
    zeros_end: u64,
    last: u64,
}

/// The journal's files as they were at one moment, each with the number of its first frame. They are open, so they stay
/// readable if a running gateway deletes them.
pub struct Files(Vec<(u64, File)>);

/// One batch of a replay.
pub struct Frame<'a> {
    pub number: u64,
    pub batch: &'a [u8],
    pub begins_file: bool,
}

impl Files {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mut opened = Vec::new();
        for (first, path) in files(folder)? {
            match File::open(path) {
                Ok(file) => opened.push((first, file)),
                // It has just been flushed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self(opened))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Makes reads give what is really on the disk. A killed process leaves pages that are not synced yet, so the files
    /// are synced first. After a failed sync, Linux keeps pages that never reached the disk and calls them clean, so the
    /// cached pages are dropped.
    pub fn bypass_cache(&self) -> io::Result<()> {
        for (_, file) in &self.0 {
            file.sync_data()?;
            posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        }
        Ok(())
    }

    /// Calls `replay` with each frame whose number is above `flushed`, and returns the number of the last.
    pub fn replay(&self, flushed: u64, mut replay: impl FnMut(Frame)) -> Result<u64, Error> {
        let (mut last, mut frame) = (flushed, Vec::new());
        for (index, (first, file)) in self.0.iter().enumerate().filter(|(_, (first, _))| *first > flushed) {
            if *first != last + 1 {
                break;
            }
            // A frame whose sync failed may reach the disk after all, when a later file has taken its number.
            let end = self.0.get(index + 1).map_or(u64::MAX, |(next, _)| *next);
            let mut file = BufReader::with_capacity(READ_BYTES, file);
            while last + 1 < end
                && let Some(batch) = read_frame(&mut file, last + 1, &mut frame)?
            {
                last += 1;
                replay(Frame { number: last, batch, begins_file: last == *first });
            }
        }
        Ok(last)
    }
}

impl Journal {
    /// Goes on after frame `last`, where a replay has ended.
    pub fn resume(folder: PathBuf, last: u64) -> Self {
        Self { folder, file: None, length: 0, zeros_end: 0, last }
    }

    /// Appends a batch as the next frame, without a sync. After an error, only `undo_append` may follow.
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
        let end = self.length + (head.len() + batch.len()) as u64;
        if end > self.zeros_end && batch.len() <= SMALL_FRAME_BYTES {
            self.zeros_end = match file.write_all_at(&vec![0; AHEAD_BYTES], end) {
                Ok(()) => end + AHEAD_BYTES as u64,
                Err(error) if disk::is_full(&error) => file.set_len(end).map(|()| u64::MAX)?,
                Err(error) => return Err(error),
            };
        }
        self.length = end;
        self.last = number;
        Ok(())
    }

    /// Cuts off what a failed append has written, so that the journal can go on.
    pub fn undo_append(&mut self) -> io::Result<()> {
        self.zeros_end = u64::MAX;
        let Some(file) = &mut self.file else {
            return Ok(());
        };
        file.set_len(self.length)?;
        file.seek(SeekFrom::Start(self.length)).map(drop)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), File::sync_data)
    }

    /// Ends the current file, so that the next append starts a new one. Returns the number of the last frame.
    pub fn rotate(&mut self) -> u64 {
        self.file = None;
        self.length = 0;
        self.zeros_end = 0;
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

/// Reads the next frame into `frame` and returns its batch, if the frame is whole and has this `number`.
fn read_frame<'a>(file: &mut impl Read, number: u64, frame: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, Error> {
    frame.clear();
    file.take(HEAD_BYTES as u64).read_to_end(frame)?;
    let Some(&head) = frame.first_chunk::<HEAD_BYTES>() else {
        return Ok(None);
    };
    let field = |at: usize| u64::from_be_bytes(*head[at..].first_chunk().expect("it lies in the head"));
    let length = field(HEAD_BYTES - 8);
    let is_whole = file.take(length).read_to_end(frame)? as u64 == length;
    if !is_whole || field(0) != xxh3_64(&frame[CHECKSUM_BYTES..]) || field(CHECKSUM_BYTES + 1) != number {
        return Ok(None);
    }
    if head[CHECKSUM_BYTES] > FORMAT {
        return Err(Error::Newer(head[CHECKSUM_BYTES].into()));
    }
    Ok(Some(&frame[HEAD_BYTES..]))
}
