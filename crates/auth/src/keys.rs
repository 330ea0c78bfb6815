//! An identity provider's public keys, from PEM or from a JWKS. A key's type limits the algorithms that it verifies.

use std::sync::{Arc, RwLock};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::Algorithm::{ES256, ES384, EdDSA, PS256, PS384, PS512, RS256, RS384, RS512};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Deserialize;

/// If the keys were fetched this recently and none verifies a token, the token is bad. With older keys, its client is
/// told to try again.
pub const FRESH_MS: u64 = 5000;
/// The lengths of RSA modulus that are safe, and that the verifier takes.
const RSA_BYTES: std::ops::RangeInclusive<usize> = 256..=1024;
const RSA_ALGORITHMS: &[Algorithm] = &[RS256, RS384, RS512, PS256, PS384, PS512];
const KINDS: &str = "RSA of 2048 to 8192 bits, P-256, P-384 or Ed25519";
/// The first byte of a point that is written as both its coordinates (SEC 1, section 2.3.3).
const UNCOMPRESSED_POINT: u8 = 4;

/// A key that verifies tokens, with the algorithms that it may be used for. For HS256 it holds the gateway's secret.
#[derive(Clone, Debug)]
pub struct PublicKey {
    pub(super) id: Option<String>,
    pub(super) algorithms: Vec<Algorithm>,
    pub(super) key: DecodingKey,
}

/// What a JWKS holds. Providers publish keys of other kinds and for other uses beside the ones that sign.
#[derive(Default)]
pub struct Published {
    pub keys: Vec<PublicKey>,
    /// For each key that cannot be used, which it is and why.
    pub skipped: Vec<String>,
}

/// The keys at `auth.jwks_url`, as they were last fetched. Shards read it, and never wait for a fetch.
pub struct KeySet {
    fetched: RwLock<Option<Arc<Fetched>>>,
    /// Tells whoever fetches that a token has named a key that is missing.
    pub(super) on_missing_key: Box<dyn Fn() + Send + Sync>,
}

pub(super) struct Fetched {
    pub keys: Vec<PublicKey>,
    /// When the keys were fetched, on the monotonic clock.
    pub at_ms: u64,
}

/// The members of a JWK that matter here (RFC 7517 and RFC 8037).
///
/// `jsonwebtoken::jwk` does not fit. It keeps a leading zero in `n`, takes only unpadded base64url, and forgets an `alg`
/// that it does not know, such as `Ed25519`. Keys that providers publish would be lost, and the log could not say why.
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
    /// Reads a key from each public key or certificate in the text. Several are allowed, so that a key can be changed
    /// without a gap.
    pub fn from_pem(text: &str) -> Result<Vec<Self>, String> {
        if text.contains("PRIVATE KEY") {
            return Err("this is a private key; `openssl pkey -in FILE -pubout` prints its public one".into());
        }
        let keys: Option<Vec<_>> =
            text.split("-----BEGIN ").skip(1).map(|rest| Self::from_block(&format!("-----BEGIN {rest}"))).collect();
        // The END lines are counted, because a block whose BEGIN line is damaged would otherwise be skipped in silence.
        keys.filter(|keys| !keys.is_empty() && keys.len() == text.matches("-END ").count())
            .ok_or_else(|| format!("expected PEM public keys, each of them whole: {KINDS}"))
    }

    pub fn from_jwks(json: &[u8]) -> Result<Published, String> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let set: serde_json::Value =
            serde_json::from_slice(json).map_err(|error| format!("it is not JSON: {error}"))?;
        let Some(listed) = set["keys"].as_array() else {
            let hint =
                if set["jwks_uri"].is_string() { "; this is the discovery document, so use its jwks_uri" } else { "" };
            return Err(format!("it has no list of keys{hint}"));
        };
        let mut published = Published::default();
        for (index, key) in listed.iter().enumerate() {
            let jwk = Jwk::deserialize(key).map_err(|_| "it lacks kty, or has a member that is not text".to_owned());
            match jwk.and_then(Self::from_jwk) {
                Ok(key) => published.keys.push(key),
                Err(why) => {
                    let name = key["kid"].as_str().map_or_else(|| format!("number {}", index + 1), shown);
                    published.skipped.push(format!("key {name}: {why}"));
                }
            }
        }
        Ok(published)
    }

    fn from_block(block: &str) -> Option<Self> {
        type Parse = fn(&[u8]) -> jsonwebtoken::errors::Result<DecodingKey>;
        // The lengths are those of the encoded key, which for RSA has 14 bytes beside the modulus.
        let kinds: [(&[Algorithm], Parse, _); 4] = [
            (RSA_ALGORITHMS, DecodingKey::from_rsa_pem, *RSA_BYTES.start()..=RSA_BYTES.end() + 14),
            (&[ES256], DecodingKey::from_ec_pem, 65..=65),
            (&[ES384], DecodingKey::from_ec_pem, 97..=97),
            (&[EdDSA], DecodingKey::from_ed_pem, 32..=32),
        ];
        kinds.into_iter().find_map(|(algorithms, parse, lengths)| {
            let key = parse(block.as_bytes()).ok()?;
            let fits = lengths.contains(&key.try_get_as_bytes().ok()?.len());
            fits.then(|| Self { id: None, algorithms: algorithms.into(), key })
        })
    }

    fn from_jwk(Jwk { kty, kid, alg, r#use, crv, n, e, x, y }: Jwk) -> Result<Self, String> {
        if let Some(purpose) = r#use.filter(|purpose| purpose != "sig") {
            return Err(format!("its use is {}, and not \"sig\"", shown(&purpose)));
        }
        let point = |length| {
            let point = [vec![UNCOMPRESSED_POINT], padded("x", &x, length)?, padded("y", &y, length)?].concat();
            Ok::<_, String>(DecodingKey::from_ec_der(&point))
        };
        let (allowed, key): (&[Algorithm], _) = match (kty.as_str(), crv.as_deref()) {
            ("RSA", _) => {
                let modulus = number("n", &n)?;
                if !RSA_BYTES.contains(&modulus.len()) {
                    return Err(format!("it has {} bits; the keys that are taken are {KINDS}", modulus.len() * 8));
                }
                (RSA_ALGORITHMS, DecodingKey::from_rsa_raw_components(&modulus, &number("e", &e)?))
            }
            ("EC", Some("P-256")) => (&[ES256], point(32)?),
            ("EC", Some("P-384")) => (&[ES384], point(48)?),
            ("OKP", Some("Ed25519")) => (&[EdDSA], DecodingKey::from_ed_der(&padded("x", &x, 32)?)),
            (kty, crv) => {
                return Err(format!("it is {}; the keys that are taken are {KINDS}", shown(crv.unwrap_or(kty))));
            }
        };
        let Some(alg) = alg else {
            return Ok(Self { id: kid, algorithms: allowed.into(), key });
        };
        let named = if alg == "Ed25519" { Some(EdDSA) } else { alg.parse().ok() };
        match named.filter(|named| allowed.contains(named)) {
            Some(named) => Ok(Self { id: kid, algorithms: vec![named], key }),
            None => Err(format!("its alg is {}, and such a key verifies {allowed:?}", shown(&alg))),
        }
    }
}

impl KeySet {
    /// Makes a set without keys. `on_missing_key` runs on a shard, so it must not block.
    pub fn new(on_missing_key: impl Fn() + Send + Sync + 'static) -> Self {
        Self { fetched: RwLock::default(), on_missing_key: Box::new(on_missing_key) }
    }

    pub fn replace(&self, keys: Vec<PublicKey>, at_ms: u64) {
        let fetched = Some(Arc::new(Fetched { keys, at_ms }));
        *self.fetched.write().expect("no holder panics") = fetched;
    }

    pub(super) fn get(&self) -> Option<Arc<Fetched>> {
        self.fetched.read().expect("no holder panics").clone()
    }
}

/// A JWK's number, without leading zeros. Java writes one as a sign, and some providers write padded or plain base64.
fn number(member: &str, text: &Option<String>) -> Result<Vec<u8>, String> {
    let text = text.as_deref().ok_or_else(|| format!("it has no {member}"))?;
    let bytes = URL_SAFE_NO_PAD.decode(text.trim_end_matches('=').replace('+', "-").replace('/', "_"));
    Ok(bytes.map_err(|_| format!("its {member} is not base64url"))?.into_iter().skip_while(|&byte| byte == 0).collect())
}

/// A JWK's number in exactly `length` bytes, as the verifier needs a coordinate.
fn padded(member: &str, text: &Option<String>, length: usize) -> Result<Vec<u8>, String> {
    let bytes = number(member, text)?;
    let missing = length.checked_sub(bytes.len()).ok_or_else(|| format!("its {member} is too long for its curve"))?;
    Ok([vec![0; missing], bytes].concat())
}

/// Quotes a provider's text for the log: escaped, and cut to 100 bytes.
fn shown(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(100)])
}
