//! One request to the backend, signed as the Standard Webhooks specification says.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Client, ClientBuilder, redirect};

use super::payloads::Payload;
use crate::clock;
use crate::config::addresses::Resolver;
use crate::metrics::Metrics;

/// The rest of an answer is not read.
pub const ANSWER_BYTES: usize = 512 << 10;
/// Below the 5 s after which many servers close a quiet connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Courier {
    key: hmac::Key,
    plain: Client,
    /// Made at its first use: it loads the system's certificates, which a host may not even have.
    tls: OnceLock<Result<Client, String>>,
    metrics: Arc<Metrics>,
}

impl Courier {
    pub fn new(key: &[u8], metrics: Arc<Metrics>) -> reqwest::Result<Self> {
        let plain = builder().tls_certs_only([]).build()?;
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, key), plain, tls: OnceLock::new(), metrics })
    }

    /// The body of a 2xx answer. An error never quotes the URL, which may hold a secret.
    pub async fn post(&self, url: &str, payload: Payload, timeout: Duration) -> Result<Vec<u8>, String> {
        let kind = payload.kind;
        let answer = tokio::time::timeout(timeout, self.exchange(url, payload)).await;
        let answer = answer.unwrap_or_else(|_| Err(format!("no answer within {timeout:.0?}")));
        self.metrics.count_callback(kind, answer.is_ok());
        answer
    }

    async fn exchange(&self, url: &str, Payload { id, body, .. }: Payload) -> Result<Vec<u8>, String> {
        let client = match url.starts_with("https") {
            true => self.tls.get_or_init(|| builder().build().map_err(describe)).as_ref()?,
            false => &self.plain,
        };
        let unix_s = clock::unix_ms() / 1000;
        let request = (client.post(url).header("content-type", "application/json"))
            .header("webhook-signature", sign(&self.key, &id, unix_s, &body))
            .header("webhook-id", id)
            .header("webhook-timestamp", unix_s);
        let (mut response, mut answer) = (request.body(body).send().await.map_err(describe)?, Vec::new());
        // Also after a failure, so that the connection can be used again.
        while answer.len() < ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(describe)?
        {
            answer.extend_from_slice(&chunk);
        }
        match response.status() {
            status if status.is_success() => Ok(answer),
            status if status.is_redirection() => Err(format!("it answered {status}, and no redirect is followed")),
            status => Err(format!("it answered {status}")),
        }
    }
}

fn builder() -> ClientBuilder {
    // A proxy would look the name up itself, past the check of its addresses.
    let builder = Client::builder().no_proxy().dns_resolver(Resolver).redirect(redirect::Policy::none());
    builder.pool_idle_timeout(IDLE_TIMEOUT).user_agent(concat!("ringgate/", env!("CARGO_PKG_VERSION")))
}

fn sign(key: &hmac::Key, id: &str, unix_s: u64, body: &[u8]) -> String {
    let mut signature = hmac::Context::with_key(key);
    signature.update(format!("{id}.{unix_s}.").as_bytes());
    signature.update(body);
    format!("v1,{}", STANDARD.encode(signature.sign()))
}

/// By its deepest cause, which is the one that says what happened.
fn describe(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}
