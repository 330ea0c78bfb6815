//! Keeps the secrets in force in step with their files.

use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use ringgate_auth::Tokens;
use ringgate_config::secret::Secret;
use ringgate_config::{CurrentSecrets, SecretSource, Secrets};
use tokio::signal::unix::Signal;

use crate::driver::ShardRouter;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct SecretWatcher {
    pub source: SecretSource,
    pub current: CurrentSecrets,
    pub tokens: Tokens,
    pub hang_up: Signal,
    pub is_refused: Gauge,
}

impl SecretWatcher {
    /// Reads the files every second. What they hold counts once it has been read twice, since a file may be half written,
    /// or be one of two that change together. SIGHUP makes it count at once.
    pub async fn follow(mut self, router: ShardRouter) {
        let (mut last_read, mut last_refusal) = (None, None);
        loop {
            let is_asked = tokio::time::timeout(CHECK_INTERVAL, self.hang_up.recv()).await.is_ok();
            let source = self.source.clone();
            let Ok(read) = tokio::task::spawn_blocking(move || source.read().map_err(|error| error.to_string())).await
            else {
                return;
            };
            if last_read.replace(read.clone()).as_ref() != Some(&read) && !is_asked {
                continue;
            }
            let refusal = read.map(|secrets| self.take(secrets, &router)).err();
            self.is_refused.set(refusal.is_some().into());
            if let Some(why) = refusal.as_ref().filter(|_| is_asked || refusal != last_refusal) {
                tracing::error!("the earlier secrets stay in force: {why}");
            }
            if refusal.is_none() && last_refusal.is_some() {
                tracing::info!("the files of secrets can be used again");
            }
            last_refusal = refusal;
        }
    }

    fn take(&self, secrets: Secrets, router: &ShardRouter) {
        let before = self.current.get();
        if *before == secrets {
            return;
        }
        self.tokens.replace_secrets(secrets.tokens.iter().map(Secret::as_bytes));
        self.current.replace(secrets.clone());
        // An idle shard has to see whether a secret has been dropped.
        router.wake_all();
        let kinds = [
            ("auth.secret", &before.tokens, &secrets.tokens),
            ("auth.api_key", &before.api_keys, &secrets.api_keys),
            ("hooks.secret", &before.hooks, &secrets.hooks),
        ];
        for (setting, old, new) in kinds.into_iter().filter(|(_, old, new)| old != new) {
            let dropped = old.iter().filter(|secret| !new.contains(secret)).count();
            tracing::info!(
                setting,
                new_main = old[0] != new[0],
                extras = new.len() - 1,
                dropped,
                "the secrets have changed"
            );
        }
    }
}
