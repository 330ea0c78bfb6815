//! What a gateway holds of one destination.
//!
//! Invariant: a job that is forgotten is at or after `rewind`, so the next claim brings it back.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use prost::Message as _;

use super::Call;
use crate::ledger::jobs::{CLOCK_MARGIN_MS, Claimed, Job, Place};

/// What a job takes in memory beside its encoded self.
const JOB_BYTES: usize = 512;
const RENEW_MS: u64 = 250;

pub struct DestinationState {
    pub url: String,
    pub waiting: BTreeMap<Place, Arc<Job>>,
    /// From its start until it is settled, each with its weight.
    pub busy: BTreeMap<Place, usize>,
    pub bytes: usize,
    pub calls: usize,
    /// A batch of events that has failed, or its parts, in order. Nothing overtakes them.
    pub retries: VecDeque<Call>,
    pub retry_at_ms: u64,
    /// From the failure of a batch of events until the backend takes one.
    pub failing_since_ms: Option<u64>,
    pub rewind: Option<Place>,
    /// The latest claim asked for forgotten jobs.
    pub has_claimed_rewind: bool,
    /// `None` while nothing is due soon.
    pub claim_at_ms: Option<u64>,
    pub is_claiming: bool,
    /// The next claim need not wait for the renewal, if there is room.
    pub has_more: bool,
    leased_until_ms: u64,
}

impl DestinationState {
    pub fn new() -> Self {
        Self {
            url: String::new(),
            waiting: BTreeMap::new(),
            busy: BTreeMap::new(),
            bytes: 0,
            calls: 0,
            retries: VecDeque::new(),
            retry_at_ms: 0,
            failing_since_ms: None,
            rewind: Some(Place::default()),
            has_claimed_rewind: false,
            claim_at_ms: Some(0),
            is_claiming: false,
            has_more: false,
            leased_until_ms: 0,
        }
    }

    pub fn is_leased(&self, now_ms: u64) -> bool {
        now_ms < self.leased_until_ms
    }

    pub fn is_needed(&self) -> bool {
        self.claim_at_ms.is_some() || self.is_claiming || !self.busy.is_empty()
    }

    /// Whether jobs that it has forgotten are still to be claimed again.
    pub fn has_gap(&self) -> bool {
        self.rewind.is_some() || self.is_claiming && self.has_claimed_rewind
    }

    pub fn want_claim(&mut self) {
        self.claim_at_ms.get_or_insert(0);
    }

    /// The lease counts from `asked_ms`, however long the answer took.
    pub fn handle_claimed(&mut self, asked_ms: u64, claimed: Option<Claimed>) {
        if claimed.as_ref().is_none_or(|claimed| claimed.is_new) {
            self.forget();
            // A new lease starts from the first job anyway.
            self.rewind.take_if(|_| claimed.is_some());
        }
        let Some((lease_ms, Claimed { url, jobs, has_more, is_idle, .. })) =
            claimed.map(|claimed| (claimed.lease_ms(), claimed))
        else {
            return self.claim_at_ms = None;
        };
        (self.url, self.has_more, self.leased_until_ms) = (url, has_more, asked_ms + lease_ms - CLOCK_MARGIN_MS);
        jobs.into_iter().for_each(|job| self.add(job));
        self.failing_since_ms.take_if(|_| is_idle);
        self.claim_at_ms = match self.rewind {
            Some(_) => Some(0),
            None => (!is_idle || !self.waiting.is_empty()).then_some(asked_ms + RENEW_MS),
        };
    }

    pub fn add(&mut self, job: Arc<Job>) {
        let place = job.place();
        if !self.busy.contains_key(&place) && !self.waiting.contains_key(&place) {
            self.bytes += weight(&job);
            self.waiting.insert(place, job);
        }
    }

    pub fn remove(&mut self, place: &Place) {
        self.bytes -= self.waiting.remove(place).map_or(0, |job| weight(&job));
    }

    /// Forgets the latest jobs.
    pub fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes
            && let Some((place, job)) = self.waiting.pop_last()
        {
            self.bytes -= weight(&job);
            self.rewind_to(place);
        }
    }

    pub fn rewind_to(&mut self, place: Place) {
        self.rewind = Some(self.rewind.take().into_iter().fold(place, Place::min));
    }

    /// Nothing starts until it has been claimed again.
    pub fn forget(&mut self) {
        self.shrink_to(0);
        std::mem::take(&mut self.retries)
            .into_iter()
            .flat_map(|call| call.jobs)
            .for_each(|job| self.finish(&job.place()));
        (self.rewind, self.claim_at_ms, self.has_more) = (Some(Place::default()), Some(0), false);
        self.leased_until_ms = 0;
    }

    /// Starts the first job that is due and that `may_start`.
    pub fn start(&mut self, unix_ms: u64, may_start: impl Fn(&Job) -> bool) -> Option<Arc<Job>> {
        let mut due = self.waiting.values().take_while(|job| job.wake_ms <= unix_ms);
        let (place, job) = self.waiting.remove_entry(&due.find(|job| may_start(job))?.place())?;
        self.busy.insert(place, weight(&job));
        Some(job)
    }

    pub fn finish(&mut self, place: &Place) {
        self.bytes -= self.busy.remove(place).unwrap_or(0);
    }
}

pub fn weight(job: &Job) -> usize {
    JOB_BYTES + job.encoded_len()
}
