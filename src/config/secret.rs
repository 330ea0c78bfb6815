//! The secret that signs tokens, and its file in the data folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::Error;

const FILE_NAME: &str = "auth.secret";
/// HS256 is no stronger than its key, and asks for one as long as its hash (RFC 7518, section 3.2).
const MIN_BYTES: usize = 32;

/// Used as the bytes that were typed. It does not show in `Debug`.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() < MIN_BYTES {
            return Err(format!("it has {} bytes, and needs at least {MIN_BYTES}", text.len()));
        }
        Ok(Self(text.into()))
    }

    pub fn read(data_dir: &Path) -> Result<Self, Error> {
        let path = data_dir.join(FILE_NAME);
        let text = fs::read_to_string(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error(format!(
                "there is no secret at {}; start `ringgate serve` first, run this from its folder, give its \
                 --data-dir or --config, or set RINGGATE_AUTH__SECRET",
                path.display()
            )),
            _ => Error(format!("cannot read {}: {error}", path.display())),
        })?;
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        Self::parse(text).map_err(|why| Error(format!("{}: bad secret: {why}", path.display())))
    }

    /// Makes the file, for its owner alone, unless it is there. The caller holds the folder's lock.
    pub fn create_if_missing(data_dir: &Path) -> io::Result<()> {
        let path = data_dir.join(FILE_NAME);
        if path.try_exists()? {
            return Ok(());
        }
        let mut random = [0; MIN_BYTES];
        getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
        let draft = path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{}", random.map(|byte| format!("{byte:02x}")).concat())?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(data_dir)?.sync_all()
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret(hidden)")
    }
}
