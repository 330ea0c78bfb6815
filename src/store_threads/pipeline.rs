//! The two threads that finish the batches which the committer hands off: the syncer and the publisher.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};
use ringgate_store::{Commit, Finished, MOST_IN_FLIGHT, OutcomeSink, PublishStage, SyncStage, Synced, Syncer};

use super::spawn;
use crate::metrics::Metrics;

/// The committer's ends of the pipeline. No queue in it is ever full, since the committer limits the batches in flight.
pub struct Pipeline {
    /// Each commit comes with the time at which its loading began.
    pub commits: Sender<(Commit, Instant)>,
    pub finished: Receiver<Finished>,
}

/// Starts the threads, which end when the pipeline is dropped.
pub fn start(
    syncer: impl Syncer + Send + 'static,
    sink: impl OutcomeSink,
    metrics: Arc<Metrics>,
) -> io::Result<(Pipeline, [JoinHandle<()>; 2])> {
    let (commits, to_sync) = bounded(MOST_IN_FLIGHT);
    let (synced, to_publish) = bounded(MOST_IN_FLIGHT);
    let (to_committer, finished) = bounded(MOST_IN_FLIGHT);
    let threads = [
        spawn("syncer", move || sync(SyncStage::new(syncer), &to_sync, &synced))?,
        spawn("publisher", move || publish(&to_publish, &sink, &metrics, &to_committer))?,
    ];
    Ok((Pipeline { commits, finished }, threads))
}

fn sync(mut stage: SyncStage<impl Syncer>, queue: &Receiver<(Commit, Instant)>, synced: &Sender<(Synced, Instant)>) {
    for (first, began) in queue {
        let commits = [first].into_iter().chain(queue.try_iter().map(|(commit, _)| commit)).collect();
        _ = synced.send((stage.sync(commits), began));
    }
}

fn publish(queue: &Receiver<(Synced, Instant)>, sink: &impl OutcomeSink, metrics: &Metrics, done: &Sender<Finished>) {
    let mut stage = PublishStage::default();
    for (synced, began) in queue {
        _ = done.send(stage.publish(synced, |Commit { changes, outcomes, .. }| {
            metrics.messages_stored.inc_by(changes.message_count() as u64);
            metrics.commit_time.observe(began.elapsed());
            sink.deliver(outcomes);
        }));
    }
}
