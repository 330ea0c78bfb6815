//! Jobs, and the two indexes that find them.
//!
//! | Key | Value |
//! |---|---|
//! | state, job | the job |
//! | destination, time, job | the state, for jobs that are waiting or dead |
//! | queue, state, job | when it was finished, if it is |
//!
//! A job moves with its state. So what is finished is written once, and expires without a tombstone.

use prost::Message as _;
use ringgate_core::ledger::jobs::{Destination, Job, JobState, Listing, Place, Scan};
use ringgate_core::ledger::up_to;
use ringgate_store::Error;

use super::engine::{Batch, Key, Order};
use super::keys::{self, ParsedKey};
use super::records::{Finished, Number, put};
use super::view::{View, misplaced, read};

pub fn write(out: &mut Batch, before: Option<&Job>, after: Option<&Job>) {
    let kept = after.map(keys_of).unwrap_or_default();
    for key in before.map(keys_of).into_iter().flatten().flatten() {
        if !kept.iter().flatten().any(|kept| **kept == *key) {
            out.remove(&key);
        }
    }
    if let Some(job) = after {
        let [own, by_time, by_queue] = kept;
        own.inspect(|key| put(out, key, job));
        by_time.inspect(|key| put(out, key, &Number { number: job.state as u64 }));
        by_queue.inspect(|key| put(out, key, &Finished { finished_ms: job.finished_ms, lag_ms: job.finish_lag_ms }));
    }
}

fn keys_of(job: &Job) -> [Option<Key>; 3] {
    let state = job.state();
    [
        Some(keys::job(state, &job.key)),
        (!state.is_finished()).then(|| keys::job_by_time(&job.destination, &job.place())),
        (!job.queue.is_empty() && state != JobState::Unlisted).then(|| keys::job_by_queue(&job.queue, state, &job.key)),
    ]
}

impl View {
    pub fn job(&self, key: &str) -> Result<Option<Job>, Error> {
        JobState::all_for(key).iter().find_map(|&state| self.get(&keys::job(state, key)).transpose()).transpose()
    }

    pub fn scan(&self, scan: &Scan) -> Result<Vec<Job>, Error> {
        let [first, last] =
            [&scan.from, &Place::at(scan.through_ms + 1)].map(|place| keys::job_by_time(scan.destination, place));
        let job = |found| match read::<Number>(found)? {
            (ParsedKey::JobIndex(key), Number { number }) => {
                let state = JobState::try_from(number as i32).map_err(|_| misplaced())?;
                self.get(&keys::job(state, &key))?.ok_or_else(|| Error::Damaged("an index names no job".into()))
            }
            _ => Err(misplaced()),
        };
        some(self.snapshot.range(first..=last, Order::Rising).map(job), scan.max_jobs, scan.max_bytes)
    }

    pub fn list(&self, &Listing { state, queue, after_key, max_jobs, max_bytes }: &Listing) -> Result<Vec<Job>, Error> {
        let key = |job| queue.map_or(keys::job(state, job), |queue| keys::job_by_queue(queue.as_str(), state, job));
        let job = |found| match read::<Finished>(found)? {
            (_, finished) if finished.has_expired(self.horizon) => Ok(None),
            (ParsedKey::Job(key) | ParsedKey::JobIndex(key), _) => self.get(&keys::job(state, &key)),
            _ => Err(misplaced()),
        };
        let keys = key(after_key).with(&[0])..=key("").with(&[keys::LAST]);
        some(self.snapshot.range(keys, Order::Rising).filter_map(|found| job(found).transpose()), max_jobs, max_bytes)
    }

    pub fn every_destination(&self) -> Result<Vec<(String, Destination)>, Error> {
        let destination = |found| match read(found)? {
            (ParsedKey::Destination(name), destination) => Ok((name, destination)),
            _ => Err(misplaced()),
        };
        self.snapshot.range(keys::destinations(), Order::Rising).map(destination).collect()
    }
}

fn some(jobs: impl Iterator<Item = Result<Job, Error>>, max_jobs: usize, max_bytes: usize) -> Result<Vec<Job>, Error> {
    up_to(max_bytes, jobs.take(max_jobs), |job| job.as_ref().map_or(0, Job::encoded_len)).collect()
}
