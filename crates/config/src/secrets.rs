//! All the secrets that a gateway goes by, which can be read again while it runs.

use std::path::PathBuf;
use std::sync::{Arc, RwLock};

use crate::declare::Source;
use crate::error::Error;
use crate::layers::Layers;
use crate::secret::{self, Secret, SecretFile, extras};

/// The secrets of each kind. The main one is first, and the extras follow.
#[derive(Clone, PartialEq)]
pub struct Secrets {
    pub tokens: Vec<Secret>,
    pub api_keys: Vec<Secret>,
    pub hooks: Vec<Secret>,
}

/// Where the secrets come from: the settings as they were given at start, and the files that those name as they are now.
#[derive(Clone)]
pub struct SecretSource {
    layers: Arc<Layers>,
    data_dir: PathBuf,
}

/// The secrets in force, for any thread.
#[derive(Clone)]
pub struct CurrentSecrets(Arc<RwLock<Arc<Secrets>>>);

impl Secrets {
    /// Returns one-way digests of the token secrets, the API keys and the callbacks' secrets, by which gateways compare theirs.
    pub fn digests(&self) -> [Vec<u64>; 3] {
        let digest = |secret: &[u8]| {
            let derived = secret::derive(secret, "ringgate: compared by gateways");
            u64::from_be_bytes(*derived.first_chunk().expect("it is longer"))
        };
        let of_texts = |secrets: &[Secret]| secrets.iter().map(|secret| digest(secret.as_bytes())).collect();
        [of_texts(&self.tokens), of_texts(&self.api_keys), self.hook_keys().map(|key| digest(&key)).collect()]
    }

    pub fn hook_keys(&self) -> impl Iterator<Item = Vec<u8>> {
        self.hooks.iter().map(|secret| secret.webhook_key().expect("it was parsed as one"))
    }
}

impl SecretSource {
    pub fn new(layers: Layers, data_dir: PathBuf) -> Self {
        Self { layers: Arc::new(layers), data_dir }
    }

    pub fn read(&self) -> Result<Secrets, Error> {
        Ok(Secrets {
            tokens: self.read_kind(&SecretFile::TOKENS)?,
            api_keys: self.read_kind(&SecretFile::API_KEY)?,
            hooks: self.read_kind(&SecretFile::HOOKS)?,
        })
    }

    pub fn read_kind(&self, kind: &SecretFile) -> Result<Vec<Secret>, Error> {
        let main = self.layers.optional(kind.setting, kind.parse)?;
        let mut secrets = vec![main.map_or_else(|| kind.read(&self.data_dir), Ok)?];
        secrets.extend(self.layers.optional(kind.extras, extras(kind.parse))?.unwrap_or_default());
        Ok(secrets)
    }
}

impl CurrentSecrets {
    pub fn new(secrets: Secrets) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(secrets))))
    }

    pub fn get(&self) -> Arc<Secrets> {
        self.0.read().expect("no holder panics").clone()
    }

    pub fn replace(&self, secrets: Secrets) {
        *self.0.write().expect("no holder panics") = Arc::new(secrets);
    }
}
