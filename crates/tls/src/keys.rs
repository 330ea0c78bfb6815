//! One direction's traffic secret, and the key, IV and nonces that come of it (5.3, 7.1 to 7.3).

use aws_lc_rs::aead::{self, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{self, KeyType, Prk};
use zeroize::{Zeroize, Zeroizing};

const MAX_SECRET_BYTES: usize = 48;
const MAX_KEY_BYTES: usize = 32;

/// The cipher suites, each with the number that names it in a handshake (B.4).
#[derive(Clone, Copy)]
pub enum Suite {
    Aes128Gcm = 0x1301,
    Aes256Gcm = 0x1302,
    ChaCha20Poly1305 = 0x1303,
}

pub struct TrafficKeys {
    pub suite: Suite,
    secret: [u8; MAX_SECRET_BYTES],
    key: [u8; MAX_KEY_BYTES],
    iv: [u8; NONCE_LEN],
    /// The key and the IV are derived at their first use. An upgrade would otherwise derive those of all connections
    /// while the clients wait.
    is_derived: bool,
    /// The sequence number of the next record.
    seq: u64,
}

/// The number of bytes to ask HKDF for.
struct Length(usize);

impl Suite {
    pub fn from_number(number: u16) -> Option<Self> {
        [Self::Aes128Gcm, Self::Aes256Gcm, Self::ChaCha20Poly1305].into_iter().find(|&suite| suite as u16 == number)
    }

    fn cipher(self) -> &'static aead::Algorithm {
        match self {
            Self::Aes128Gcm => &aead::AES_128_GCM,
            Self::Aes256Gcm => &aead::AES_256_GCM,
            Self::ChaCha20Poly1305 => &aead::CHACHA20_POLY1305,
        }
    }

    fn hkdf(self) -> hkdf::Algorithm {
        match self {
            Self::Aes128Gcm | Self::ChaCha20Poly1305 => hkdf::HKDF_SHA256,
            Self::Aes256Gcm => hkdf::HKDF_SHA384,
        }
    }
}

impl TrafficKeys {
    /// Returns `None` unless `secret` is as long as the suite's hash.
    pub fn new(suite: Suite, secret: &[u8], seq: u64) -> Option<Self> {
        let (key, iv) = Default::default();
        let mut keys = Self { suite, secret: [0; MAX_SECRET_BYTES], key, iv, is_derived: false, seq };
        (secret.len() == suite.hkdf().len()).then(|| {
            keys.secret[..secret.len()].copy_from_slice(secret);
            keys
        })
    }

    pub fn secret(&self) -> &[u8] {
        &self.secret[..self.suite.hkdf().len()]
    }

    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Moves on to the next traffic secret (7.2), whose records count from 0 again.
    pub fn update(&mut self) {
        let mut next = Zeroizing::new([0; MAX_SECRET_BYTES]);
        let next = &mut next[..self.suite.hkdf().len()];
        expand_label(&Prk::new_less_safe(self.suite.hkdf(), self.secret()), b"traffic upd", next);
        self.secret[..next.len()].copy_from_slice(next);
        self.derive();
        self.seq = 0;
    }

    /// Makes the cipher for the present key. It takes 564 bytes, so it is made for each use and not kept.
    pub fn cipher(&mut self) -> LessSafeKey {
        if !self.is_derived {
            self.derive();
        }
        let cipher = self.suite.cipher();
        LessSafeKey::new(UnboundKey::new(cipher, &self.key[..cipher.key_len()]).expect("the key has the right length"))
    }

    /// Uses up a sequence number, and returns its nonce. Returns `None` if the number would wrap.
    pub fn next_nonce(&mut self) -> Option<Nonce> {
        if !self.is_derived {
            self.derive();
        }
        let seq = self.seq;
        self.seq = seq.checked_add(1)?;
        let mut nonce = self.iv;
        for (byte, of_seq) in nonce[NONCE_LEN - size_of::<u64>()..].iter_mut().zip(seq.to_be_bytes()) {
            *byte ^= of_seq;
        }
        Some(Nonce::assume_unique_for_key(nonce))
    }

    fn derive(&mut self) {
        let secret = Prk::new_less_safe(self.suite.hkdf(), self.secret());
        expand_label(&secret, b"key", &mut self.key[..self.suite.cipher().key_len()]);
        expand_label(&secret, b"iv", &mut self.iv);
        self.is_derived = true;
    }
}

impl Drop for TrafficKeys {
    fn drop(&mut self) {
        self.secret.zeroize();
        self.key.zeroize();
        self.iv.zeroize();
    }
}

impl KeyType for Length {
    fn len(&self) -> usize {
        self.0
    }
}

/// Fills `out` with HKDF-Expand-Label of an empty context (7.1).
fn expand_label(secret: &Prk, label: &[u8], out: &mut [u8]) {
    const PREFIX: &[u8] = b"tls13 ";
    let info = [&(out.len() as u16).to_be_bytes()[..], &[(PREFIX.len() + label.len()) as u8], PREFIX, label, &[0]];
    secret.expand(&info, Length(out.len())).and_then(|bytes| bytes.fill(out)).expect("HKDF gives far more than this");
}
