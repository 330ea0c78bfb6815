//! The settings of all that calls the backend.

use std::time::Duration;

use reqwest::Url;
use ringgate_core::ledger::jobs::EventKind;

use super::addresses::check_url;
use super::secret::Secret;
use super::values::{duration, number, one_of, switch};
use super::{Error, Layers};

#[derive(Debug)]
pub struct Hooks {
    pub before_send: Option<Url>,
    pub timeout: Duration,
    pub allows_on_failure: bool,
    pub screens_signals: bool,
    pub events: Option<Url>,
    event_types: Vec<EventKind>,
    pub undelivered_after: Duration,
    pub secret: Option<Secret>,
}

#[derive(Debug)]
pub struct Callbacks {
    pub timeout: Duration,
    pub attempts: u32,
    pub backoff: Duration,
    pub concurrency: usize,
}

#[derive(Debug)]
pub struct Transactions {
    pub first_check: Duration,
    pub check_interval: Duration,
    pub max_checks: u32,
}

impl Hooks {
    pub(super) fn parse(layers: &Layers) -> Result<Self, Error> {
        Ok(Self {
            before_send: layers.optional("hooks.before_send", check_url)?,
            timeout: layers.get("hooks.timeout", duration)?,
            allows_on_failure: layers.get("hooks.on_failure", one_of(&[("refuse", false), ("allow", true)]))?,
            screens_signals: layers.get("hooks.signals", switch)?,
            events: layers.optional("hooks.events", check_url)?,
            event_types: layers.optional("hooks.event_types", event_types)?.unwrap_or(EventKind::ALL.into()),
            undelivered_after: layers.get("hooks.undelivered_after", duration)?,
            secret: layers.optional("hooks.secret", Secret::parse_for_webhooks)?,
        })
    }

    pub fn wants(&self, kind: EventKind) -> bool {
        self.events.is_some() && self.event_types.contains(&kind)
    }
}

impl Callbacks {
    pub(super) fn parse(layers: &Layers) -> Result<Self, Error> {
        Ok(Self {
            timeout: layers.get("callbacks.timeout", duration)?,
            attempts: layers.get("callbacks.attempts", number(1..=1_000_000))?,
            backoff: layers.get("callbacks.backoff", duration)?,
            concurrency: layers.get("callbacks.concurrency", number(1..=1024))?,
        })
    }
}

impl Transactions {
    pub(super) fn parse(layers: &Layers) -> Result<Self, Error> {
        Ok(Self {
            first_check: layers.get("transactions.first_check", duration)?,
            check_interval: layers.get("transactions.check_interval", duration)?,
            max_checks: layers.get("transactions.max_checks", number(1..=1_000_000))?,
        })
    }
}

/// With commas between them.
fn event_types(text: &str) -> Result<Vec<EventKind>, String> {
    let names = text.split(',').filter(|name| !name.trim().is_empty());
    names.map(one_of(&EventKind::ALL.map(|kind| (kind.name(), kind)))).collect()
}
