//! The committer's side of the store.

use std::time::Duration;

use ringgate_core::ledger::{Changes, Epoch, Source};
use ringgate_core::snowflake::Snowflakes;
use ringgate_store::{Error, Space, Writer};

use super::engine::{Engine, FreeSpace};
use super::{Embedded, caught_up, stored_meta};

/// The worker number in message ids. Only one process has the store, so it never varies.
const WORKER: u16 = 0;
/// The longest pause between commits. While nobody sends, records expire at most this late, and a stop costs the store
/// clock at most this much.
const LONGEST_KEEP_ALIVE: Duration = Duration::from_secs(60);

impl Writer for Embedded {
    fn keep_alive_interval(&self) -> Duration {
        LONGEST_KEEP_ALIVE.min(self.inbox_retention() / 8)
    }

    fn store_ms(&self) -> u64 {
        self.meta().store_ms
    }

    fn epoch(&self) -> Epoch {
        Epoch(self.meta().epoch)
    }

    fn ids(&self) -> Snowflakes {
        Snowflakes::resume(WORKER, self.meta().id_ceiling_ms)
    }

    fn begin(&mut self) -> Result<impl Source<Error = Error>, Error> {
        self.engine.with(|engine| Ok(self.view(engine)))
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        let publish = self.log.append(&[changes])?;
        publish()
    }

    fn space(&mut self) -> Option<Space> {
        let (store_bytes, FreeSpace { disk_bytes, free_bytes, reserve_bytes }) =
            self.engine.with(Engine::space).ok()?;
        Some(Space { store_bytes, disk_bytes, free_bytes, reserve_bytes, throttled: self.log.take_throttled() })
    }

    fn close(&mut self) {
        // The sweeper may be waiting for a flush, and would keep the engine open until that ends.
        self.engine.fail();
        drop(self.engine.replace(None));
    }

    fn reopen(&mut self) -> Result<(), Error> {
        self.close();
        let (engine, stored) = self.config.open_if(|snapshot| caught_up(stored_meta(snapshot)?, self.meta()))?;
        self.log.change_meta(|meta| *meta = stored);
        self.engine.replace(Some(engine));
        Ok(())
    }
}
