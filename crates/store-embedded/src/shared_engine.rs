//! One engine for all of the store's threads, which the committer can close and replace.

use std::sync::{Arc, RwLock};

use ringgate_store::Error;

use super::engine::Engine;

/// The engine, shared by the committer, the readers and the sweeper. It is absent from a failure until the reopening.
#[derive(Clone)]
pub struct SharedEngine(Arc<RwLock<Option<Engine>>>);

impl SharedEngine {
    pub fn new(engine: Engine) -> Self {
        Self(Arc::new(RwLock::new(Some(engine))))
    }

    pub fn with<T>(&self, work: impl FnOnce(&Engine) -> Result<T, Error>) -> Result<T, Error> {
        work(self.0.read().expect("no holder panics").as_ref().ok_or(Error::Closed)?)
    }

    /// Makes all further work on the engine fail, if there is one.
    pub fn fail(&self) {
        if let Some(engine) = &*self.0.read().expect("no holder panics") {
            engine.close();
        }
    }

    pub fn replace(&self, engine: Option<Engine>) -> Option<Engine> {
        std::mem::replace(&mut self.0.write().expect("no holder panics"), engine)
    }
}
