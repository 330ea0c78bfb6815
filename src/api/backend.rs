//! What the routes reach the rest of the gateway through.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ringgate_protocol::{Id, wire};

use super::Failure;
use crate::clock::Clock;
use crate::config::secret::Secret;
use crate::driver::{Control, PostOffice};
use crate::ledger::{self, Command, Found, Outcome, Query, Read, Ticket, Write};
use crate::metrics::Metrics;
use crate::shard::{Census, Rules};
use crate::store;

pub struct Backend {
    pub api_key: Secret,
    /// The client port.
    pub listen: SocketAddr,
    pub max_group_members: usize,
    pub rules: Arc<Rules>,
    pub clock: Clock,
    pub store: store::Handle,
    pub office: PostOffice,
    pub metrics: Arc<Metrics>,
    pub census: Arc<Census>,
    pub control: Arc<Control>,
    pub in_flight: InFlight,
}

/// Counts the requests that a drain has to wait for.
#[derive(Clone, Default)]
pub struct InFlight(Arc<AtomicUsize>);

/// Counts as one until it is dropped.
pub(super) struct Entered<'a>(&'a AtomicUsize);

impl InFlight {
    pub fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    pub(super) fn enter(&self) -> Entered<'_> {
        self.0.fetch_add(1, Relaxed);
        Entered(&self.0)
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Backend {
    /// Returns once it is on disk.
    pub(super) async fn command(&self, command: Command) -> Result<Vec<wire::Sent>, Failure> {
        let stale_at_ms = self.rules.stale_at_ms(self.clock.now().ms + self.rules.store_timeout_ms);
        match self.ask(|ticket| self.store.write(vec![Write::Command { ticket, command, stale_at_ms }])).await? {
            Outcome::Done { result, .. } => Ok(result?),
            other => unreachable!("a command was answered {other:?}"),
        }
    }

    pub(super) async fn query(&self, query: Query) -> Result<Found, Failure> {
        match self.ask(|ticket| self.store.read(vec![Read::Query { ticket, query }])).await? {
            Outcome::Found { result, .. } => Ok(result?),
            other => unreachable!("a query was answered {other:?}"),
        }
    }

    pub(super) async fn members(&self, group: Id) -> Result<Vec<Id>, Failure> {
        match self.query(Query::Members { group: group.clone() }).await? {
            Found::Members(Some(members)) => Ok(members),
            _ => Err(ledger::no_such_group(&group).into()),
        }
    }

    /// `submit` returns the outcome itself if the store has no room.
    async fn ask(&self, submit: impl FnOnce(Ticket) -> Vec<Outcome>) -> Result<Outcome, Failure> {
        let mut claim = self.office.desk().claim();
        if let Some(refusal) = submit(claim.ticket).pop() {
            return Ok(refusal);
        }
        let outcome =
            tokio::time::timeout(Duration::from_millis(self.rules.store_timeout_ms), &mut claim.outcome).await;
        outcome.ok().and_then(Result::ok).ok_or_else(|| ledger::unavailable("the store did not answer in time").into())
    }
}
