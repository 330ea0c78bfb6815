//! A gateway's dealings with the others of its fleet. They agree on nothing among themselves: MySQL, Redis and etcd do.
//!
//! | Place | Server | Job | Without the server |
//! |---|---|---|---|
//! | `catch_up` | MySQL | Brings every commit to this gateway's clients, within a second | Nothing is committed |
//! | `exchange` | Redis | Brings them at once; carries signals, presence and `REPLACED` | Commits take that second |
//! | `discovery` | etcd | Knows which gateways take clients, and how busy each is | The last list is served |

pub mod discovery;

mod catch_up;
mod exchange;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use ringgate_core::ledger::Outcome;
use ringgate_store::OutcomeSink;
use ringgate_store_mysql::redis::Finder;
use ringgate_store_mysql::{Commits, Fence};

use crate::driver::{ClusterReceiver, ClusterSender, Context};
use crate::metrics::Metrics;
use exchange::{Dispatcher, Heartbeat, RouteWriter};

/// A gateway on MySQL and Redis, which others may join at any time.
pub struct Member {
    pub cluster_sender: ClusterSender,
    cluster_receiver: ClusterReceiver,
    commits: Commits,
    fence: Arc<Fence>,
    finder: Finder,
}

/// Hands outcomes on, and to the other gateways those that their clients may need.
#[derive(Clone)]
pub struct Announcing<P> {
    post: P,
    cluster_sender: ClusterSender,
    fence: Arc<Fence>,
    metrics: Arc<Metrics>,
}

impl Member {
    pub fn new(commits: Commits, fence: Arc<Fence>, finder: Finder) -> Self {
        let (cluster_sender, cluster_receiver) = ClusterSender::new();
        Self { cluster_sender, cluster_receiver, commits, fence, finder }
    }

    pub fn announcing<P>(&self, post: P, metrics: Arc<Metrics>) -> Announcing<P> {
        Announcing { post, cluster_sender: self.cluster_sender.clone(), fence: self.fence.clone(), metrics }
    }

    /// It has tried Redis once when it returns. The threads end after the shards, and the last takes the routes back.
    pub fn start(self, cx: &Context) -> io::Result<Vec<JoinHandle<()>>> {
        let ClusterReceiver { moves, lag, parcels } = self.cluster_receiver;
        let (router, metrics) = (cx.router.clone(), cx.metrics.clone());
        let (at_work, all_done) = crossbeam_channel::bounded::<()>(0);
        let heartbeat = Heartbeat::start(self.finder, self.fence, router.clone(), metrics.clone());
        let route_writer = RouteWriter::new(heartbeat.line(), cx.clone(), lag);
        let dispatcher = Dispatcher::new(heartbeat.line(), metrics.clone(), cx.control.clone());
        let (also_at_work, also_all_done) = (at_work.clone(), all_done.clone());
        Ok(vec![
            spawn("registrar", move || route_writer.run(&moves, at_work))?,
            spawn("dispatcher", move || dispatcher.run(&parcels, also_at_work))?,
            spawn("keeper", move || heartbeat.run(&all_done))?,
            spawn("catch-up", move || catch_up::run(self.commits, &router, &metrics, &also_all_done))?,
        ])
    }
}

impl<P: OutcomeSink> OutcomeSink for Announcing<P> {
    fn deliver(&self, outcomes: Vec<Outcome>) {
        let news: Vec<_> = outcomes.iter().filter(|outcome| exchange::place_of(outcome).is_some()).cloned().collect();
        // Only the committer has news, and only it changes the history. So this is the one that they are of.
        if let count @ 1.. = news.len() as u64
            && let Some(history) = self.fence.history()
            && !self.cluster_sender.announce(history.epoch, news)
        {
            self.metrics.notices_dropped.inc_by(count);
        }
        self.post.deliver(outcomes);
    }
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(run)
}
