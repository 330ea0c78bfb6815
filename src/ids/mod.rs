//! The id service, which gives the backend four kinds of unique id: snowflakes, conversation ids, dense numbers for a
//! tag, and rising numbers for a key.
//!
//! Each kind hands out numbers from a range that the store has synced. So no id ever repeats, even after a crash, and
//! most requests need no commit.

pub mod conversation;

mod segments;
mod sequences;
mod store;
mod ticks;

#[cfg(test)]
mod tests;

use ringgate_core::clock;
use ringgate_core::ledger::ask::TakeIds;
use ringgate_core::ledger::counters::{self, Count};
use ringgate_core::snowflake;
use ringgate_protocol::Id;
use ringgate_protocol::wire::Problem;

use crate::driver::StoreClient;
use conversation::{ConversationId, Target};
use segments::Segments;
use sequences::Sections;
use store::Store;
use ticks::Ticks;

pub struct Service<S = StoreClient> {
    store: S,
    snowflakes: Ticks,
    conversations: Ticks,
    segments: Segments,
    /// The sequences that are counted in memory. It is `None` where gateways share the store, since they have to count
    /// there.
    sections: Option<Sections>,
}

impl<S: Store> Service<S> {
    pub fn new(store: S, least_step: u64, is_shared: bool) -> Self {
        let (segments, sections) = (Segments::new(least_step), (!is_shared).then(Sections::new));
        Self { store, snowflakes: Ticks::new(), conversations: Ticks::new(), segments, sections }
    }

    pub async fn snowflakes(&self, count: u64) -> Result<impl Iterator<Item = u64> + use<S>, Problem> {
        let (first, steps) = self.snowflakes.take(count, |count| self.store.reserve(TakeIds(count))).await?;
        Ok(steps.map(move |steps| snowflake::after(first, steps)))
    }

    pub async fn conversation_ids(
        &self,
        target: Target,
        count: u64,
    ) -> Result<impl Iterator<Item = ConversationId> + use<S>, Problem> {
        let reserve = |step| {
            let (name, above) = (counters::CONVERSATION.into(), conversation::first_tick(clock::unix_ms()));
            self.store.reserve(Count { name, step, above })
        };
        let (before, steps) = self.conversations.take(count, reserve).await?;
        Ok(steps.map(move |steps| ConversationId::new(before + 1 + steps, target)))
    }

    pub async fn segment(&self, tag: &Id, count: u64) -> Result<Vec<u64>, Problem> {
        self.segments.take(&self.store, tag, count).await
    }

    pub async fn sequence(&self, key: &Id, count: u64) -> Result<impl Iterator<Item = u64> + use<S>, Problem> {
        let last = match &self.sections {
            Some(sections) => sections.take(&self.store, key, count).await?,
            None => self.store.reserve(Count { name: counters::sequence(key), step: count, above: 0 }).await?,
        };
        Ok(last + 1..=last + count)
    }
}
