//! The jobs and destinations that a batch touches.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::claims::Finding;
use super::*;
use crate::ledger::table::{Table, WorkingSet};
use crate::ledger::{BackendMessage, Command, Context, Record, Source, Write, commands, counters};

pub struct Jobs {
    pub(super) by_key: Named,
    pub(in crate::ledger) destinations: WorkingSet<String, Option<Destination>>,
    /// One for each claim, in their order.
    pub(super) findings: VecDeque<Finding>,
    /// The batch used a job, or ran a claim, that nothing was loaded for.
    pub(in crate::ledger) has_missed: bool,
}

pub type Named = BTreeMap<String, Versions>;

#[derive(Default)]
pub struct Versions {
    pub(super) loaded: Option<Arc<Job>>,
    pub(super) now: Option<Arc<Job>>,
}

/// They come before the rest, since they say which conversations the batch touches.
pub fn load_named<S: Source>(source: &mut S, writes: &[Write]) -> Result<Named, S::Error> {
    let jobs = Table::fetch(source, job_commands(writes).filter_map(JobCommand::key).cloned(), S::jobs)?;
    Ok(jobs.into_rows().map(|(key, job)| (key, Versions::of(job.map(Arc::new)))).collect())
}

/// The messages that `command` may check or store.
pub fn letters_of<'a>(command: &'a JobCommand, named: &'a Named) -> impl Iterator<Item = BackendMessage> {
    let letters = match (command, work_of(command, named)) {
        (JobCommand::Prepare { transaction, .. }, _) => &transaction.letters[..],
        (JobCommand::Settle { .. }, Some(Work::DelayedMessage(letter))) => std::slice::from_ref(letter),
        (
            JobCommand::Decide { verdict: Verdict::Commit, .. }
            | JobCommand::Settle { ending: Ending::Decided(Verdict::Commit), .. },
            Some(Work::Transaction(transaction)),
        ) => &transaction.letters,
        _ => &[],
    };
    letters.iter().filter_map(DelayedMessage::backend_message)
}

impl Jobs {
    pub fn load<S: Source>(
        source: &mut S,
        writes: &[Write],
        by_key: Named,
        context: Context,
        has_messages: bool,
    ) -> Result<Self, S::Error> {
        let mut names: Vec<_> =
            context.wanted_events.destinations().filter(|_| has_messages).map(String::from).collect();
        for command in commands(writes) {
            match command {
                Command::SendMessages { messages, .. } if messages.iter().any(|posting| posting.when.is_some()) => {
                    names.push(Destination::DELAYED_MESSAGES.into());
                }
                Command::Job(command) => add_destinations(&mut names, command, &by_key),
                _ => {}
            }
        }
        let (destinations, mut findings) =
            (WorkingSet::fetch(source, names.into_iter(), S::destinations)?, VecDeque::new());
        for command in job_commands(writes) {
            if let JobCommand::Claim(claim) = command {
                let destination = destinations.get(&claim.destination).as_ref();
                findings.push_back(claim.find(source, destination, context.worker)?);
            }
        }
        Ok(Self { by_key, destinations, findings, has_missed: false })
    }

    /// The counters that `command` needs.
    pub fn counters_of(&self, command: &JobCommand) -> Vec<String> {
        match (command, work_of(command, &self.by_key)) {
            (JobCommand::PutQueue { .. } | JobCommand::DeleteQueue(_), _) => vec![counters::QUEUES.into()],
            (_, Some(Work::Undelivered(Events { events }))) => {
                events.iter().flat_map(|event| &event.users).map(|subject| counters::acked(&subject.user)).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn into_changed(self) -> impl Iterator<Item = Record> {
        let jobs = self.by_key.into_values().filter(|job| job.loaded != job.now);
        let destinations = self.destinations.into_changed();
        (jobs.map(|job| Record::Job { before: job.loaded, after: job.now })).chain(destinations.map(
            |(name, destination, is_new)| Record::Destination { name, destination: destination.map(Box::new), is_new },
        ))
    }
}

impl Versions {
    pub(super) fn of(job: Option<Arc<Job>>) -> Self {
        Self { loaded: job.clone(), now: job }
    }
}

fn add_destinations(names: &mut Vec<String>, command: &JobCommand, named: &Named) {
    let of_queue = |queue: &str| [Destination::of_tasks(queue), Destination::of_confirms(queue)];
    let of_transaction = |transaction: &Transaction| -> Vec<String> {
        transaction
            .tasks
            .iter()
            .flat_map(|task| of_queue(&task.queue))
            .chain([Destination::DELAYED_MESSAGES.into()])
            .collect()
    };
    match command {
        JobCommand::PutQueue { queue, .. } | JobCommand::DeleteQueue(queue) => names.extend(of_queue(queue.as_str())),
        JobCommand::AddTask { task, .. } => names.extend(of_queue(&task.queue)),
        JobCommand::Prepare { destination, transaction, .. } => {
            names.push(destination.clone());
            names.extend(of_transaction(transaction));
        }
        JobCommand::Announce(_) => names.push(Destination::EVENTS.into()),
        JobCommand::Claim(Claim { destination, .. }) | JobCommand::Release(destination) => {
            names.push(destination.clone())
        }
        _ => {}
    }
    names.extend(loaded(command, named).map(|job| job.destination.clone()));
    match work_of(command, named) {
        Some(Work::Transaction(transaction)) => names.extend(of_transaction(transaction)),
        Some(Work::Undelivered(_)) => names.push(Destination::EVENTS.into()),
        _ => {}
    }
}

fn loaded<'a>(command: &JobCommand, named: &'a Named) -> Option<&'a Job> {
    named[command.key()?].loaded.as_deref()
}

fn work_of<'a>(command: &JobCommand, named: &'a Named) -> Option<&'a Work> {
    loaded(command, named)?.work.as_ref()
}

fn job_commands(writes: &[Write]) -> impl Iterator<Item = &JobCommand> {
    commands(writes).filter_map(|command| if let Command::Job(command) = command { Some(command) } else { None })
}
