//! The embedded store's side of `ringgate store set-retention`. Counting and searching scan the whole store.

use prost::Message as _;
use ringgate_core::ledger::{Horizon, Retention};
use ringgate_protocol::wire;
use ringgate_store::{Error, RetentionStore};

use super::Embedded;
use super::keys::{self, Expiring};
use super::records::{self, EntryTime, decode};

impl Embedded {
    fn each_expiring(&self, mut look: impl FnMut(Expiring, &[u8]) -> Result<(), Error>) -> Result<(), Error> {
        self.engine.with(|engine| {
            for found in engine.snapshot().all() {
                let (key, value) = found?;
                keys::expiring(&key).map(|kind| look(kind, &value)).transpose()?;
            }
            Ok(())
        })
    }
}

impl RetentionStore for Embedded {
    fn recorded(&mut self) -> Result<(Option<Retention>, u64), Error> {
        Ok((self.meta().retention, self.meta().store_ms))
    }

    fn earliest_next_ms(&mut self) -> Result<u64, Error> {
        Ok(self.meta().store_ms + 1)
    }

    fn first_dated_from(&mut self, unix_ms: u64) -> Result<Option<u64>, Error> {
        let mut first_ms = None::<u64>;
        self.each_expiring(|kind, value| {
            if let Expiring::Message = kind {
                let (store_ms, encoded) = records::message(value)?;
                if first_ms.is_none_or(|first_ms| store_ms < first_ms)
                    && wire::Message::decode(encoded)?.time_ms >= unix_ms
                {
                    first_ms = Some(store_ms);
                }
            }
            Ok(())
        })?;
        Ok(first_ms)
    }

    fn count_between(&mut self, from: Horizon, to: Horizon) -> Result<[u64; 2], Error> {
        let (mut messages, mut entries) = (0, 0);
        self.each_expiring(|kind, value| {
            match kind {
                Expiring::Message => {
                    messages += u64::from((from.messages_ms..to.messages_ms).contains(&records::message(value)?.0));
                }
                Expiring::Entry => {
                    let store_ms = decode::<EntryTime>(value)?.stamp().store_ms;
                    entries += u64::from((from.inbox_ms..to.inbox_ms).contains(&store_ms));
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok([messages, entries])
    }

    fn record(&mut self, retention: Retention) -> Result<(), Error> {
        self.log.change_meta(|meta| meta.retention = Some(retention));
        self.write_meta(self.meta().id_ceiling_ms, Vec::new())
    }
}
