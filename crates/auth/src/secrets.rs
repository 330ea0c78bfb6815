//! The secrets that verify HS256 tokens. They can be replaced while the gateway runs.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use aws_lc_rs::hmac;
use jsonwebtoken::{DecodingKey, EncodingKey};

/// Names the key that has verified a token. A secret has the same id in every process, so the id outlasts an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyId(pub u32);

/// The key that has verified a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signer {
    /// One of the gateway's secrets. The main one has the place 0, and the extras follow.
    Secret {
        place: usize,
        id: KeyId,
    },
    Provider,
}

pub(super) struct Secret {
    pub id: KeyId,
    pub signing: EncodingKey,
    pub verifying: DecodingKey,
}

/// The secrets in force, the main one first.
pub(super) struct Secrets {
    list: RwLock<Arc<[Secret]>>,
    drops: AtomicU64,
}

impl KeyId {
    /// All of an identity provider's keys share this id.
    pub const PROVIDER: Self = Self(0);
}

impl Signer {
    pub fn id(self) -> KeyId {
        if let Self::Secret { id, .. } = self { id } else { KeyId::PROVIDER }
    }
}

impl Secret {
    fn new(bytes: &[u8]) -> Self {
        let digest = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, bytes), b"ringgate: names a key");
        Self {
            id: KeyId(u32::from_be_bytes(*digest.as_ref().first_chunk().expect("it is longer")).max(1)),
            signing: EncodingKey::from_secret(bytes).expect("a secret is long enough"),
            verifying: DecodingKey::from_secret(bytes).expect("a secret is long enough"),
        }
    }
}

impl Secrets {
    pub fn new(main: &[u8]) -> Self {
        Self { list: RwLock::new([Secret::new(main)].into()), drops: AtomicU64::new(0) }
    }

    pub fn get(&self) -> Arc<[Secret]> {
        self.list.read().expect("no holder panics").clone()
    }

    pub fn replace<'a>(&self, secrets: impl Iterator<Item = &'a [u8]>) {
        let new: Arc<[_]> = secrets.map(Secret::new).collect();
        assert!(!new.is_empty());
        let old = std::mem::replace(&mut *self.list.write().expect("no holder panics"), new.clone());
        if old.iter().any(|old| new.iter().all(|new| new.id != old.id)) {
            self.drops.fetch_add(1, SeqCst);
        }
    }

    pub fn drops(&self) -> u64 {
        self.drops.load(SeqCst)
    }
}
