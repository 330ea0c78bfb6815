//! The one place where a store is chosen.
//!
//! [`choose`] turns the settings into a [`Backend`], and the rest of the gateway knows only that trait and the two that
//! follow from it. A new kind of store needs a file beside `embedded` and `mysql`, and an arm in `choose`.

pub mod admin;

mod backend;
mod embedded;
mod mysql;
mod redis_check;
mod space;

use ringgate_config::Settings;

pub use backend::{Backend, OpenStore, RunningStore, StartContext, Started};
use embedded::EmbeddedBackend;
use mysql::MysqlBackend;

/// Returns the store that the settings name. Nothing is opened or connected yet.
pub fn choose(settings: &Settings) -> Box<dyn Backend + '_> {
    match &settings.store.mysql {
        Some(url) => Box::new(MysqlBackend { settings, url }),
        None => Box::new(EmbeddedBackend { settings }),
    }
}
