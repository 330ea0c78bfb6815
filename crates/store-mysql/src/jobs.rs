//! Jobs, destinations and counters as rows. A job is protobuf, beside the columns that its indexes need.

use prost::Message;
use ringgate_core::ledger::counters::Counter;
use ringgate_core::ledger::jobs::{Destination, Job, Listing, Scan};
use ringgate_core::ledger::{Record, up_to};
use ringgate_store::Error;

use super::link::{Cells, unreadable};
use super::rows::{overwrite, rows};
use super::sql::{Script, Value, row};
use super::tables::{Tables, select};

const JOB_COLUMNS: &str = "destination, wake_time, state, queue, finish_time, size, job";

/// What was absent is inserted plainly, as in [`rows::write`](super::rows::write).
pub fn write(script: &mut Script, records: &[Record]) {
    for new in [true, false] {
        let tail = |columns: &str| if new { String::new() } else { overwrite(columns) };
        script.add_rows(
            "INSERT INTO im_destination (name, destination) VALUES",
            rows!(records, Record::Destination { name, destination: Some(destination), is_new } if *is_new == new => {
                row![name, destination.encode_to_vec()]
            }),
            &tail("destination"),
        );
        script.add_rows(
            "INSERT INTO im_counter (biz_tag, max_id, step) VALUES",
            rows!(records, Record::Counter { name, counter, is_new } if *is_new == new => {
                row![name, counter.value, counter.step]
            }),
            &tail("max_id, step"),
        );
        script.add_rows(
            &format!("INSERT INTO im_job (job_key, {JOB_COLUMNS}) VALUES"),
            rows!(records, Record::Job { before, after: Some(job) } if before.is_none() == new => job_row(job)),
            &tail(JOB_COLUMNS),
        );
    }
    script.add_keys(
        "DELETE d FROM im_destination d FORCE INDEX (PRIMARY) WHERE (name) IN",
        rows!(records, Record::Destination { name, destination: None, .. } => row![name]),
        "",
    );
    script.add_keys(
        "DELETE j FROM im_job j FORCE INDEX (PRIMARY) WHERE (job_key) IN",
        rows!(records, Record::Job { before: Some(job), after: None } => row![&job.key]),
        "",
    );
}

fn job_row(job: &Job) -> [Value<'_>; 8] {
    let (encoded, wake_ms) = (job.encode_to_vec(), job.finished_ms.is_none().then_some(job.wake_ms));
    row![
        &job.key,
        &job.destination,
        wake_ms,
        job.state as u64,
        &job.queue,
        job.finished_store_ms(),
        encoded.len() as u64,
        encoded
    ]
}

pub fn decoded<T: Message + Default>(row: &mut Cells) -> Result<T, Error> {
    Ok(T::decode(&row.bytes()?[..])?)
}

pub fn counter(row: &mut Cells) -> Result<Counter, Error> {
    Ok(Counter { value: row.parse()?, step: row.parse()? })
}

impl Tables<'_> {
    pub fn find_jobs(&mut self, keys: &[String], lock: &str) -> Result<Vec<Option<Job>>, Error> {
        self.link.find(&select("job_key", "job", "im_job"), keys.iter().map(|key| row![key]), lock, decoded)
    }

    /// It takes no lock. Whoever changes a job holds that of its destination, as the caller does.
    pub fn scan(&mut self, scan: &Scan) -> Result<Vec<Job>, Error> {
        let ([name, key], from_ms) = (row![scan.destination, &scan.from.key], scan.from.wake_ms);
        let rows = format!(
            "FORCE INDEX (by_wake) WHERE destination = {name} AND wake_time <= {}
             AND (wake_time > {from_ms} OR wake_time = {from_ms} AND job_key >= {key}) ORDER BY wake_time, job_key",
            scan.through_ms
        );
        self.some_jobs(&rows, scan.max_jobs, scan.max_bytes)
    }

    pub fn list(&mut self, listing: &Listing) -> Result<Vec<Job>, Error> {
        let index = match listing.queue {
            Some(queue) => format!("FORCE INDEX (by_queue) WHERE queue = {} AND", Value::from(queue)),
            None => "FORCE INDEX (by_state) WHERE".into(),
        };
        let (state, [after], cutoff_ms) = (listing.state as u8, row![listing.after_key], self.horizon.inbox_ms);
        let rows = format!(
            "{index} state = {state} AND job_key > {after} AND (finish_time IS NULL OR finish_time >= {cutoff_ms})
             ORDER BY job_key"
        );
        self.some_jobs(&rows, listing.max_jobs, listing.max_bytes)
    }

    pub fn every_destination(&mut self) -> Result<Vec<(String, Destination)>, Error> {
        self.link
            .all("SELECT name, destination FROM im_destination ORDER BY name", |row| Ok((row.text()?, decoded(row)?)))
    }

    fn some_jobs(&mut self, rows: &str, max_jobs: usize, max_bytes: usize) -> Result<Vec<Job>, Error> {
        let select = format!("SELECT job_key, size FROM im_job {rows} LIMIT {max_jobs}");
        let sizes = self.link.all(&select, |row| Ok((row.text()?, row.parse()?)))?;
        let keys: Vec<_> = up_to(max_bytes, sizes.into_iter(), |&(_, size)| size).map(|(key, _)| key).collect();
        let jobs: Option<_> = self.find_jobs(&keys, "")?.into_iter().collect();
        jobs.ok_or_else(|| unreadable("the key of a job that is not there"))
    }
}
