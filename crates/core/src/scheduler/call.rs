//! A request to the backend, and its result.

use std::sync::Arc;

use super::failure::Failure;
use crate::ledger::jobs::{Job, Verdict};

/// One request to the backend. Only events go several jobs at a time.
#[derive(Debug)]
pub struct Call {
    pub url: String,
    pub jobs: Vec<Arc<Job>>,
    /// How often this batch of events has failed. Other jobs count their own failures, in the store.
    pub(super) failures: u32,
    /// The failures in which the backend objected to the content.
    pub(super) rejections: u32,
}

/// The result of a callback. Only a transaction's check has a verdict when it succeeds.
pub type Response = Result<Option<Verdict>, Failure>;

impl Call {
    pub(super) fn new(url: &str, jobs: Vec<Arc<Job>>) -> Self {
        Self { url: url.into(), jobs, failures: 0, rejections: 0 }
    }
}

pub(super) fn server_of(url: &str) -> &str {
    url.split('/').nth(2).unwrap_or(url)
}
