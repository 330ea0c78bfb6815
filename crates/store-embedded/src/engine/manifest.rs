//! The manifest: the list of the tables that make up the store.
//!
//! Its format is that of `lsm-tree`, which wrote it in format 1, with one more section for the summaries. Each change
//! writes a new file `vN`, and then replaces the file `current`, which has N and that file's checksum. All numbers are
//! little-endian.

use std::fs::{self, File};
use std::io::{self, Cursor, Write};
use std::path::Path;

use bytes::{Buf, BufMut, TryGetError};
use foldhash::HashMap;
use prost::Message as _;
use ringgate_store::Error;
use xxhash_rust::xxh3::xxh3_128;

use super::expiry::Summaries;
use super::table::TableEntry;

const CURRENT: &str = "current";
const DRAFT: &str = "current.new";
const TABLES_SECTION: &str = "tables";
const SUMMARIES_SECTION: &str = "ringgate_summaries";
/// `lsm-tree` sorts runs into this many levels. They are read as one list, and all written to the first level.
const LEVELS: u8 = 7;
/// A level's count of runs takes one byte.
pub const MAX_RUNS: usize = u8::MAX as usize;
/// The sections that `lsm-tree` needs and that never change. With them, an older ringgate gets as far as the store's
/// format number, and says that it is newer.
const FIXED_SECTIONS: [(&str, &[u8]); 6] = [
    ("format_version", &[3]),
    ("tree_type", &[0]),
    ("level_count", &[LEVELS]),
    ("filter_hash_type", &[0]),
    ("blob_files", &[0; 4]),
    ("blob_gc_stats", &[0; 4]),
];

#[derive(Default)]
pub struct Manifest {
    pub number: u64,
    /// The runs from newest to oldest, each with its tables in the order of their keys.
    pub runs: Vec<Vec<TableEntry>>,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let read = |name: &str| match fs::read(folder.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::Damaged(format!("{} is missing", folder.join(name).display())))
            }
            result => Ok(result?),
        };
        let damaged = || Error::Damaged(format!("the list of tables in {} fails its checksum", folder.display()));
        let (number, checksum, bytes) = loop {
            let current = read(CURRENT)?;
            let (number, checksum) = current.split_first_chunk().ok_or_else(damaged)?;
            let number = u64::from_le_bytes(*number);
            match read(&format!("v{number}")) {
                // A gateway in another process has replaced the manifest just now.
                Err(_) if read(CURRENT)? != current => {}
                bytes => break (number, checksum.to_vec(), bytes?),
            }
        };
        if !checksum.starts_with(&xxh3_128(&bytes).to_le_bytes()) {
            return Err(damaged());
        }
        let archive = sfa::Reader::from_reader(&mut Cursor::new(&bytes)).map_err(|_| damaged())?;
        let section = |name: &str| {
            let entry = archive.toc().section(name.as_bytes())?;
            bytes.get(entry.pos() as usize..)?.get(..entry.len() as usize)
        };
        let summaries = Summaries::decode(section(SUMMARIES_SECTION).unwrap_or_default())?;
        let runs = decode_runs(section(TABLES_SECTION).unwrap_or_default(), summaries).map_err(|_| damaged())?;
        Ok(Self { number, runs })
    }

    /// Writes and syncs all that [`publish`] needs. After an error, the store is as it was.
    pub fn prepare(self, folder: &Path) -> io::Result<()> {
        let number = self.number;
        let bytes = self.encode()?;
        write_synced(&folder.join(format!("v{number}")), &bytes)?;
        let current = [&number.to_le_bytes()[..], &xxh3_128(&bytes).to_le_bytes(), &[0]].concat();
        write_synced(&folder.join(DRAFT), &current)?;
        File::open(folder)?.sync_all()
    }

    fn encode(self) -> io::Result<Vec<u8>> {
        let count = u8::try_from(self.runs.len()).map_err(|_| io::Error::other("the store has too many runs"))?;
        let (mut tables, mut summaries) = (vec![LEVELS, count], Summaries::default());
        for run in self.runs {
            tables.put_u32_le(run.len() as u32);
            for TableEntry { id, checksum, seqno, summary } in run {
                tables.put_u64_le(id);
                // The kind of checksum is XXH3.
                tables.put_u8(0);
                tables.put_u128_le(checksum);
                tables.put_u64_le(seqno);
                summaries.tables.extend(summary);
            }
        }
        tables.put_bytes(0, usize::from(LEVELS) - 1);
        let summaries = summaries.encode_to_vec();

        let mut archive = sfa::Writer::from_writer(Cursor::new(Vec::new()));
        let sections = [(TABLES_SECTION, &tables[..]), (SUMMARIES_SECTION, &summaries)];
        for (name, bytes) in FIXED_SECTIONS.into_iter().chain(sections) {
            archive.start(name)?;
            archive.write_all(bytes)?;
        }
        Ok(archive.into_inner().map_err(io::Error::other)?.into_inner())
    }
}

/// Makes the prepared manifest the current one. After an error it is unknown which is current.
pub fn publish(folder: &Path) -> io::Result<()> {
    fs::rename(folder.join(DRAFT), folder.join(CURRENT))?;
    File::open(folder)?.sync_all()
}

/// Deletes every manifest but the one with this number.
pub fn delete_others(folder: &Path, number: u64) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let own = entry.file_name().to_str().and_then(|name| name.strip_prefix('v')?.parse::<u64>().ok());
        if own.is_some_and(|own| own != number) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn decode_runs(mut bytes: &[u8], summaries: Summaries) -> Result<Vec<Vec<TableEntry>>, TryGetError> {
    let mut summaries: HashMap<_, _> = summaries.tables.into_iter().map(|summary| (summary.table, summary)).collect();
    let mut runs = Vec::new();
    for _level in 0..bytes.try_get_u8()? {
        for _run in 0..bytes.try_get_u8()? {
            let mut run = Vec::new();
            for _table in 0..bytes.try_get_u32_le()? {
                let id = bytes.try_get_u64_le()?;
                let _checksum_kind = bytes.try_get_u8()?;
                let (checksum, seqno) = (bytes.try_get_u128_le()?, bytes.try_get_u64_le()?);
                run.push(TableEntry { id, checksum, seqno, summary: summaries.remove(&id) });
            }
            runs.push(run);
        }
    }
    Ok(runs)
}

fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}
