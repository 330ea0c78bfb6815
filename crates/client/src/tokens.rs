//! Asks the app for tokens, one at a time, and reads when they expire.

use std::pin::Pin;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

/// How long the app has to give a token. A callback that hangs would otherwise keep the client offline for ever.
const TIMEOUT: Duration = Duration::from_secs(60);

type Asking = Pin<Box<dyn Future<Output = Result<String, String>> + Send>>;

pub struct Tokens {
    callback: Box<dyn FnMut() -> Asking + Send>,
    asking: Option<Asking>,
}

impl Tokens {
    pub fn new<F, E>(mut callback: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: std::fmt::Display,
    {
        let callback = Box::new(move || -> Asking {
            let token = callback();
            Box::pin(async {
                match tokio::time::timeout(TIMEOUT, token).await {
                    Ok(result) => result.map_err(|error| error.to_string()),
                    Err(_) => Err(format!("the callback took more than {TIMEOUT:?}")),
                }
            })
        });
        Self { callback, asking: None }
    }

    pub fn ask(&mut self) {
        self.asking.get_or_insert_with(&mut self.callback);
    }

    /// Waits for the app's token. It never resolves unless the app was asked, and is safe to cancel.
    pub async fn answer(&mut self) -> Result<String, String> {
        let Some(asking) = &mut self.asking else {
            return std::future::pending().await;
        };
        let answer = asking.await;
        self.asking = None;
        answer
    }
}

/// The `exp` of a JWT, unverified.
pub fn expires_unix_ms(token: &str) -> Option<u64> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<serde_json::Value>(&claims).ok()?.get("exp")?.as_f64()?;
    Some((seconds * 1000.0) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_in_exp_is_an_expiry() {
        let of = |claims: &str| expires_unix_ms(&format!("head.{}.signature", URL_SAFE_NO_PAD.encode(claims)));
        assert_eq!([of(r#"{"exp":7}"#), of(r#"{"exp":1.5}"#), of(r#"{"exp":-1}"#)], [Some(7000), Some(1500), Some(0)]);
        assert_eq!([of("{}"), of(r#"{"exp":"7"}"#), of("["), expires_unix_ms("opaque")], [None; 4]);
    }
}
