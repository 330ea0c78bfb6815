//! Sends commits and signals to the gateways that have somebody for them, in one envelope for each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use crossbeam_channel::Sender;
use foldhash::HashMap;
use redis::RedisResult;
use ringgate_core::queue;
use ringgate_core::shard::{Audience, Relay};
use ringgate_protocol::Address;
use ringgate_store_mysql::redis::Connection;

use super::envelope::Mailbag;
use super::routes::{Foreign, PLACES_AT_ONCE, Transaction};
use super::term::{Incarnation, IncarnationId, Line};
use super::{IDLE_CHECK, place_of};
use crate::driver::{ClusterMessage, Control};
use crate::metrics::Metrics;

/// Redis cuts a subscriber off that is 32 MB behind.
const BYTES_AT_ONCE: usize = 1 << 20;

pub struct Dispatcher {
    line: Line,
    metrics: Arc<Metrics>,
    control: Arc<Control>,
    was_alone: bool,
}

/// Of one round, and only the places that have any.
#[derive(Default)]
struct Routes(HashMap<Address, Vec<Foreign>>);

impl Dispatcher {
    pub fn new(line: Line, metrics: Arc<Metrics>, control: Arc<Control>) -> Self {
        Self { line, metrics, control, was_alone: true }
    }

    /// Until the shards have stopped. It then drops `_at_work`.
    pub fn run(mut self, queue: &queue::Receiver<ClusterMessage>, _at_work: Sender<()>) {
        loop {
            match queue.gather(Instant::now() + IDLE_CHECK, BYTES_AT_ONCE) {
                Ok(parcels) => self.dispatch(parcels),
                Err(_) if self.control.stopped.load(SeqCst) => return,
                Err(_) => self.line.keep_alive(),
            }
        }
    }

    fn dispatch(&mut self, parcels: Vec<ClusterMessage>) {
        let (mut notices, mut signals) = (0, 0);
        for parcel in &parcels {
            match parcel {
                ClusterMessage::Outcomes(_, outcomes) => notices += outcomes.len() as u64,
                ClusterMessage::Signals(relays) => signals += relays.iter().map(Relay::count).sum::<u64>(),
                ClusterMessage::Inquiry(..) => {}
            }
        }
        let sent = self.line.term().and_then(|term| {
            self.line.talk(&term, |connection| {
                let routes = Routes::look_up(&term, connection, &parcels, &mut self.was_alone)?;
                let (mailbag, count) = routes.sort(&term, parcels);
                if mailbag.is_empty() { Ok(0) } else { mailbag.send(&term, connection).map(|()| count) }
            })
        });
        match sent {
            Some(count) => _ = self.metrics.notices_sent.inc_by(count),
            None if self.metrics.peers.in_mysql.get() > 0 => {
                self.metrics.notices_dropped.inc_by(notices);
                self.metrics.signals_dropped.inc_by(signals);
            }
            None => {}
        }
    }
}

impl Routes {
    fn look_up(
        term: &Incarnation,
        connection: &mut Connection,
        parcels: &[ClusterMessage],
        is_alone: &mut bool,
    ) -> RedisResult<Self> {
        let mut routes = Self::default();
        // A lone gateway so pays one small round trip for a batch of any size.
        if *is_alone && Transaction::new(term).run(connection)?.is_alone {
            return Ok(routes);
        }
        let places: foldhash::HashSet<_> = parcels.iter().flat_map(places_of).collect();
        for places in Vec::from_iter(places).chunks(PLACES_AT_ONCE) {
            let mut transaction = Transaction::new(term);
            places.iter().for_each(|place| transaction.look_up(place, None));
            let answers = transaction.run(connection)?;
            *is_alone = answers.is_alone;
            let others = answers.routes.into_iter().map(|found| found.others);
            routes.0.extend(places.iter().cloned().zip(others).filter(|(_, others)| !others.is_empty()));
        }
        Ok(routes)
    }

    /// Answers the inquiries, and puts the rest into envelopes. Returns those, and how many items they hold.
    fn sort(&self, term: &Incarnation, parcels: Vec<ClusterMessage>) -> (Mailbag, u64) {
        let (mut mailbag, mut count) = (Mailbag::default(), 0);
        for parcel in parcels {
            match parcel {
                ClusterMessage::Outcomes(epoch, _) if epoch != term.history.epoch => {}
                ClusterMessage::Outcomes(_, outcomes) => {
                    for outcome in &outcomes {
                        for to in place_of(outcome).iter().flat_map(|place| self.gateways(place)) {
                            mailbag.to(to).notices.add(outcome);
                            count += 1;
                        }
                    }
                }
                ClusterMessage::Signals(relays) => {
                    for Relay { audience, frame, .. } in relays {
                        for (to, audience) in self.split(audience) {
                            mailbag.to(to).add_signal(&audience, &frame);
                            count += 1;
                        }
                    }
                }
                ClusterMessage::Inquiry(user, reply) => {
                    let routes = self.0.get(&Address::User(user)).into_iter().flatten();
                    _ = reply.send(routes.filter_map(Foreign::presence).collect());
                }
            }
        }
        (mailbag, count)
    }

    /// Each gateway's part of an audience.
    fn split(&self, audience: Audience) -> Vec<(IncarnationId, Audience)> {
        match audience {
            Audience::Subscribers(ref channel) => {
                self.gateways(&Address::Channel(channel.clone())).map(|to| (to, audience.clone())).collect()
            }
            Audience::Users(users) => {
                let mut parts = BTreeMap::<_, Vec<_>>::new();
                for user in users {
                    self.gateways(&Address::User(user.clone()))
                        .for_each(|to| parts.entry(to).or_default().push(user.clone()));
                }
                parts.into_iter().map(|(to, users)| (to, Audience::Users(users.into()))).collect()
            }
        }
    }

    /// Each once, however many routes lead to it.
    fn gateways(&self, place: &Address) -> impl Iterator<Item = IncarnationId> + use<> {
        let mut terms: Vec<_> = self.0.get(place).into_iter().flatten().map(|route| route.term).collect();
        terms.sort_unstable();
        terms.dedup();
        terms.into_iter()
    }
}

fn places_of(parcel: &ClusterMessage) -> Vec<Address> {
    let places_of_signal = |relay: &Relay| match &relay.audience {
        Audience::Users(users) => users.iter().cloned().map(Address::User).collect(),
        Audience::Subscribers(channel) => vec![Address::Channel(channel.clone())],
    };
    match parcel {
        ClusterMessage::Outcomes(_, outcomes) => outcomes.iter().filter_map(place_of).collect(),
        ClusterMessage::Signals(relays) => relays.iter().flat_map(places_of_signal).collect(),
        ClusterMessage::Inquiry(user, _) => vec![Address::User(user.clone())],
    }
}
