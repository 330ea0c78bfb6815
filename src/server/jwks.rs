//! Keeps the keys of `auth.jwks_url` fresh. While the provider is away, the last ones stay in use.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use reqwest::{Client, Url, redirect};
use ringgate_auth::{FRESH_MS, KeySet, PublicKey, Published};
use ringgate_core::clock::Clock;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::metrics::Metrics;

/// A key that the provider has withdrawn is taken for at most this long.
const INTERVAL: Duration = Duration::from_mins(5);
/// The least pause between fetches, however often tokens name a missing key.
const REST: Duration = Duration::from_millis(FRESH_MS);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;
const MAX_SKIPPED_KEYS_LOGGED: usize = 20;

pub struct JwksFetcher {
    url: Url,
    client: Client,
    pub keys: Arc<KeySet>,
    /// Notified when a token names a key that is missing.
    key_wanted: Arc<Notify>,
    clock: Clock,
    metrics: Arc<Metrics>,
    last_failure: Option<String>,
    /// The skipped keys that have been logged, so that they are not logged again at every fetch.
    last_skipped: Vec<String>,
}

impl JwksFetcher {
    pub fn new(url: &Url, clock: Clock, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        // A redirect would let another host choose the keys.
        let mut client = Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        if url.scheme() == "http" {
            tracing::warn!("auth.jwks_url is not https, so whoever is on the way to it can log in as anyone");
            client = client.no_proxy().tls_certs_only([]);
        }
        let client = client.user_agent(concat!("ringgate/", env!("CARGO_PKG_VERSION"))).build()?;
        let key_wanted = Arc::<Notify>::default();
        let notify = key_wanted.clone();
        let keys = Arc::new(KeySet::new(move || notify.notify_one()));
        Ok(Self {
            url: url.clone(),
            client,
            keys,
            key_wanted,
            clock,
            metrics,
            last_failure: None,
            last_skipped: Vec::new(),
        })
    }

    pub async fn refresh(&mut self) {
        match self.fetch().await {
            Ok(Published { keys, mut skipped }) => {
                skipped.truncate(MAX_SKIPPED_KEYS_LOGGED);
                for key in skipped.iter().filter(|key| !self.last_skipped.contains(key)) {
                    tracing::warn!("auth.jwks_url: skipping {key}");
                }
                self.last_skipped = skipped;
                // Even an empty set replaces the old keys, since those have been withdrawn.
                if keys.is_empty() {
                    tracing::error!("auth.jwks_url has no key that can verify a token");
                }
                self.keys.replace(keys, self.clock.now().ms);
                self.last_failure.take().inspect(|_| tracing::info!("auth.jwks_url answers again"));
            }
            Err(error) => {
                self.metrics.jwks_failures.inc();
                let failure = format!("{error:#}");
                if self.last_failure.replace(failure.clone()).as_ref() != Some(&failure) {
                    tracing::error!("cannot fetch the keys at auth.jwks_url: {failure}");
                }
            }
        }
    }

    pub async fn follow(mut self) {
        loop {
            sleep(REST).await;
            if self.last_failure.is_none() {
                _ = timeout(INTERVAL - REST, self.key_wanted.notified()).await;
            }
            self.refresh().await;
        }
    }

    /// Fetches the keys. No error names the URL, which may contain a secret.
    async fn fetch(&self) -> anyhow::Result<Published> {
        let mut response = self.client.get(self.url.clone()).send().await.map_err(reqwest::Error::without_url)?;
        ensure!(!response.status().is_redirection(), "it redirects; give the URL that it leads to");
        ensure!(response.status().is_success(), "it answers {}", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_BYTES, "its answer has over {MAX_BYTES} bytes");
        }
        PublicKey::from_jwks(&body).map_err(|why| anyhow!(why))
    }
}
