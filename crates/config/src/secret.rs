//! The API key and the secrets that sign tokens and callbacks, and their files in the data folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

use crate::error::Error;
use crate::key::variable_for;

/// HS256 is no stronger than its key, and asks for one as long as its hash (RFC 7518, section 3.2).
pub(crate) const MIN_BYTES: usize = 32;
/// The prefix and the least length of a signing key are those of the Standard Webhooks specification.
const WEBHOOK_PREFIX: &str = "whsec_";
const MIN_WEBHOOK_BYTES: usize = 24;
/// A token that is wrong is tried against every secret, so there may be only a few.
pub const MOST_EXTRAS: usize = 4;

/// A secret, which is used as the bytes that were typed and is not decoded. `Debug` does not show it.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

/// Where a secret that is not configured is kept. The file has its setting's name.
pub struct SecretFile {
    pub(super) setting: &'static str,
    /// The setting with the further secrets of this kind.
    pub(super) extras: &'static str,
    pub(super) parse: fn(&str) -> Result<Secret, String>,
    write: fn([u8; MIN_BYTES]) -> String,
}

impl Secret {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() < MIN_BYTES {
            return Err(format!("it has {} bytes, and needs at least {MIN_BYTES}", text.len()));
        }
        Ok(Self(text.into()))
    }

    pub fn parse_for_header(text: &str) -> Result<Self, String> {
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("it travels in an HTTP header, so it must be ASCII without spaces".into());
        }
        Self::parse(text)
    }

    pub fn parse_for_webhooks(text: &str) -> Result<Self, String> {
        let secret = Some(Self(text.trim().into()));
        (secret.filter(|secret| secret.webhook_key().is_some_and(|key| key.len() >= MIN_WEBHOOK_BYTES)))
            .ok_or_else(|| format!("expected {WEBHOOK_PREFIX} and then at least {MIN_WEBHOOK_BYTES} bytes in base64"))
    }

    pub fn webhook_key(&self) -> Option<Vec<u8>> {
        STANDARD_NO_PAD.decode(self.0.strip_prefix(WEBHOOK_PREFIX)?.trim_end_matches('=')).ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl SecretFile {
    pub const TOKENS: Self =
        Self { setting: "auth.secret", extras: "auth.extra_secrets", parse: Secret::parse, write: hex };
    pub const API_KEY: Self =
        Self { setting: "auth.api_key", extras: "auth.extra_api_keys", parse: Secret::parse_for_header, write: hex };
    pub const HOOKS: Self = Self {
        setting: "hooks.secret",
        extras: "hooks.extra_secrets",
        parse: Secret::parse_for_webhooks,
        write: |random| format!("{WEBHOOK_PREFIX}{}", STANDARD.encode(random)),
    };

    pub fn read(&self, data_dir: &Path) -> Result<Secret, Error> {
        let path = data_dir.join(self.setting);
        let text = fs::read_to_string(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error(format!(
                "there is no secret at {}; start `ringgate serve` first, run this from its folder, give its \
                 --data-dir or --config, or set {}",
                path.display(),
                variable_for(self.setting)
            )),
            _ => Error(format!("cannot read {}: {error}", path.display())),
        })?;
        let text = text.trim_start_matches('\u{feff}').trim();
        (self.parse)(text).map_err(|why| Error(format!("{}: bad secret: {why}", path.display())))
    }

    /// Makes the file, for its owner alone, unless it is there: of `bytes`, or else of random ones. The caller holds the
    /// folder's lock.
    pub fn create_if_missing(&self, data_dir: &Path, bytes: Option<[u8; MIN_BYTES]>) -> io::Result<()> {
        let path = data_dir.join(self.setting);
        if path.try_exists()? {
            return Ok(());
        }
        let mut random = [0; MIN_BYTES];
        getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
        let draft = path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{}", (self.write)(bytes.unwrap_or(random)))?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(data_dir)?.sync_all()
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret(hidden)")
    }
}

/// Parses a list of secrets, one on each line.
pub fn extras(parse: fn(&str) -> Result<Secret, String>) -> impl Fn(&str) -> Result<Vec<Secret>, String> {
    move |text| {
        let count = text.lines().count();
        if count > MOST_EXTRAS {
            return Err(format!("it has {count} secrets, and the most is {MOST_EXTRAS}"));
        }
        let parse_one = |(number, line)| parse(line).map_err(|why| format!("secret {number} of {count}: {why}"));
        (1..).zip(text.lines()).map(parse_one).collect()
    }
}

/// Derives bytes for one `purpose`, from which `secret` cannot be learned.
pub(super) fn derive(secret: &[u8], purpose: &str) -> [u8; MIN_BYTES] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose.as_bytes());
    tag.as_ref().try_into().expect("SHA-256 has as many")
}

fn hex(bytes: [u8; MIN_BYTES]) -> String {
    bytes.map(|byte| format!("{byte:02x}")).concat()
}
