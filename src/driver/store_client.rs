//! Asks the store on the backend's behalf, and waits for the answer.

use std::sync::Arc;
use std::time::Duration;

use ringgate_core::clock::Clock;
use ringgate_core::ledger::{self, Command, Found, Outcome, Query, Read, Reply, Ticket, Write};
use ringgate_core::shard::ShardConfig;
use ringgate_protocol::wire::Problem;

use super::ShardRouter;

#[derive(Clone)]
pub struct StoreClient {
    pub config: Arc<ShardConfig>,
    pub clock: Clock,
    pub store: crate::store_threads::Handle,
    pub router: ShardRouter,
}

impl StoreClient {
    /// Returns once it is on disk.
    pub async fn command(&self, command: Command) -> Result<Reply, Problem> {
        let stale_at_ms = self.config.stale_at_ms(self.clock.now().ms + self.config.store_timeout_ms);
        match self.ask(|ticket| self.store.write(vec![Write::Command { ticket, command, stale_at_ms }])).await? {
            Outcome::Done { result, .. } => result,
            other => unreachable!("a command was answered {other:?}"),
        }
    }

    pub async fn query(&self, query: Query) -> Result<Found, Problem> {
        match self.ask(|ticket| self.store.read(vec![Read::Query { ticket, query }])).await? {
            Outcome::Found { result, .. } => result,
            other => unreachable!("a query was answered {other:?}"),
        }
    }

    /// Gives up on `work` after `store.timeout`.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
        let result = tokio::time::timeout(Duration::from_millis(self.config.store_timeout_ms), work).await;
        result.unwrap_or_else(|_| Err(ledger::unavailable("the store did not answer in time")))
    }

    /// `submit` returns the outcome itself if the store has no room.
    async fn ask(&self, submit: impl FnOnce(Ticket) -> Vec<Outcome>) -> Result<Outcome, Problem> {
        let mut claim = self.router.pending_replies().claim();
        match submit(claim.ticket).pop() {
            Some(refusal) => Ok(refusal),
            None => self.in_time(async { Ok((&mut claim.outcome).await.expect("the desk outlives a claim")) }).await,
        }
    }
}
