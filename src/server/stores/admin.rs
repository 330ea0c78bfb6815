//! The steps of `ringgate store` that are the same for every kind of store.

use anyhow::bail;
use ringgate_core::clock;
use ringgate_core::ledger::{Periods, Retention};
use ringgate_store::RetentionChange;

use super::backend::Backend;

/// Works out a change of retention, and makes it unless `confirm` returns an error. Returns the new retention.
pub fn set_retention(
    backend: &dyn Backend,
    asked: Periods,
    confirm: impl FnOnce(&RetentionChange) -> anyhow::Result<()> + Send,
) -> anyhow::Result<Retention> {
    let cannot_open = backend.cannot_open();
    backend.with_retention(Box::new(move |store| {
        let Some(mut store) = store else {
            bail!(
                "{cannot_open}: no gateway of this version has served it; start one first, or run `ringgate store migrate`"
            );
        };
        let change = RetentionChange::plan(&mut *store, asked, clock::unix_ms())?;
        confirm(&change)?;
        store.record(change.after)?;
        Ok(change.after)
    }))
}
