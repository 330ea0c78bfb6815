//! An identity provider's public keys, from PEM or from a JWKS. Each key has one algorithm, by its type.

use std::sync::{Arc, RwLock};

use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Deserialize;

/// A token that a set this fresh cannot verify is called bad. With an older set its client is told to try again.
pub const FRESH_MS: u64 = 5000;
/// The modulus of the shortest RSA key that is safe, and that the verifier takes.
const LEAST_RSA_BYTES: usize = 256;

/// Or, for HS256, the secret.
#[derive(Clone, Debug)]
pub struct PublicKey {
    pub(super) id: Option<String>,
    pub(super) algorithm: Algorithm,
    pub(super) key: DecodingKey,
}

/// The keys at `auth.jwks_url`, as they were last fetched. Shards read it, and never wait for a fetch.
#[derive(Default)]
pub struct KeySet {
    fetched: RwLock<Option<Arc<Fetched>>>,
    /// Tells whoever fetches that a token has named a key that is missing.
    pub wanted: tokio::sync::Notify,
}

pub(super) struct Fetched {
    pub keys: Vec<PublicKey>,
    /// On the monotonic clock.
    pub at_ms: u64,
}

/// What a JWK can say that matters here (RFC 7517 and RFC 8037).
#[derive(Deserialize)]
struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    crv: Option<String>,
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

impl PublicKey {
    /// One for each public key or certificate in the text. Several let a key be changed without a gap.
    pub fn from_pem(text: &str) -> Result<Vec<Self>, String> {
        if text.contains("PRIVATE KEY") {
            return Err("this is a private key; `openssl pkey -in FILE -pubout` prints its public one".into());
        }
        let keys: Option<Vec<_>> =
            text.split("-----BEGIN ").skip(1).map(|rest| Self::from_block(&format!("-----BEGIN {rest}"))).collect();
        keys.filter(|keys| !keys.is_empty())
            .ok_or_else(|| "expected PEM public keys: RSA of 2048 bits or more, P-256 or Ed25519".into())
    }

    /// Keys of other kinds or for other uses are passed over: providers publish those beside the ones that sign.
    pub fn from_jwks(json: &[u8]) -> Result<Vec<Self>, String> {
        let set: serde_json::Value =
            serde_json::from_slice(json).map_err(|error| format!("it is not JSON: {error}"))?;
        let Some(listed) = set["keys"].as_array() else {
            let hint =
                if set["jwks_uri"].is_string() { "; this is the discovery document, so use its jwks_uri" } else { "" };
            return Err(format!("it has no list of keys{hint}"));
        };
        Ok(listed.iter().filter_map(|key| Self::from_jwk(Jwk::deserialize(key).ok()?)).collect())
    }

    fn from_block(block: &str) -> Option<Self> {
        type Parse = fn(&[u8]) -> jsonwebtoken::errors::Result<DecodingKey>;
        let kinds: [(_, Parse, _); 3] = [
            (Algorithm::RS256, DecodingKey::from_rsa_pem, LEAST_RSA_BYTES..=usize::MAX),
            (Algorithm::ES256, DecodingKey::from_ec_pem, 65..=65),
            (Algorithm::EdDSA, DecodingKey::from_ed_pem, 32..=32),
        ];
        kinds.into_iter().find_map(|(algorithm, parse, lengths)| {
            let key = parse(block.as_bytes()).ok()?;
            lengths.contains(&key.try_get_as_bytes().ok()?.len()).then_some(Self { id: None, algorithm, key })
        })
    }

    fn from_jwk(Jwk { kty, kid, alg, r#use, crv, n, e, x, y }: Jwk) -> Option<Self> {
        let (algorithm, key) = match (kty.as_str(), crv.as_deref(), alg.as_deref()) {
            ("RSA", _, None | Some("RS256")) => (Algorithm::RS256, DecodingKey::from_rsa_components(&n?, &e?)),
            ("EC", Some("P-256"), None | Some("ES256")) => {
                (Algorithm::ES256, DecodingKey::from_ec_components(&x?, &y?))
            }
            ("OKP", Some("Ed25519"), None | Some("EdDSA" | "Ed25519")) => {
                (Algorithm::EdDSA, DecodingKey::from_ed_components(&x?))
            }
            _ => return None,
        };
        r#use.is_none_or(|purpose| purpose == "sig").then_some(Self { id: kid, algorithm, key: key.ok()? })
    }
}

impl KeySet {
    pub fn replace(&self, keys: Vec<PublicKey>, at_ms: u64) {
        let fetched = Some(Arc::new(Fetched { keys, at_ms }));
        *self.fetched.write().expect("no holder panics") = fetched;
    }

    pub(super) fn get(&self) -> Option<Arc<Fetched>> {
        self.fetched.read().expect("no holder panics").clone()
    }
}
