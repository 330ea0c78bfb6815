//! The header that makes a request safe to repeat.

use axum::http::HeaderMap;
use ringgate_core::ledger::IdempotencyKey;
use utoipa::IntoParams;

use super::failure::Failure;

const MAX_KEY_BYTES: usize = 255;

#[derive(IntoParams)]
#[into_params(parameter_in = Header, rename_all = "kebab-case")]
pub struct Idempotency {
    /// Up to 255 ASCII characters. The same request again gets the first answer, and another request 409.
    #[param(nullable = false, min_length = 1, max_length = 255, pattern = "^[ -~]+$")]
    idempotency_key: Option<String>,
}

impl Idempotency {
    pub fn read(headers: &HeaderMap) -> Result<Self, Failure> {
        let mut given = headers.get_all("idempotency-key").iter().map(|value| value.to_str().ok());
        match (given.next(), given.next()) {
            (None, _) => Ok(Self { idempotency_key: None }),
            (Some(Some(key)), None) if (1..=MAX_KEY_BYTES).contains(&key.len()) => {
                Ok(Self { idempotency_key: Some(key.into()) })
            }
            _ => {
                Err(Failure::invalid(format!("give Idempotency-Key once, with 1 to {MAX_KEY_BYTES} ASCII characters")))
            }
        }
    }

    /// The key for the ledger, if the header was given. `digest` must hash what the request means, however its JSON is
    /// written.
    pub fn key(self, digest: impl FnOnce() -> u128) -> Option<IdempotencyKey> {
        self.idempotency_key.map(|key| IdempotencyKey { key, digest: digest() })
    }
}
