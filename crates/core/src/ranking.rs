//! Which gateways a client should try, and in what order.
//!
//! A gateway's weight is the number of connections that it has free, times `2u / (u + t)`. There `t` is its own traffic
//! and `u` the cluster's, both for each connection of capacity. So the factor is 1 at the usual traffic, and falls as
//! the gateway gets busier than the others.
//!
//! Each client gets an order of its own, drawn by weight: the reports are a second old, and a crowd that all took the
//! best gateway would fill it before the next report.

use std::collections::VecDeque;
use std::sync::{Arc, RwLock};

use serde::{Deserialize, Serialize};

/// How much each of a gateway's last reports counts, the newest first.
const WEIGHTS: [f64; 4] = [4.0, 3.0, 2.0, 1.0];
/// This many bytes a second for each connection of capacity are added to all traffic, so that the differences in a
/// quiet cluster count for nothing.
const QUIET_BYTES: f64 = 100.0;
/// How many gateways a client is given. One that has tried so many is better off asking again.
const LISTED: usize = 8;

/// What a gateway says of itself every second. Other versions read it from etcd, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub address: String,
    pub tls: bool,
    pub connections: u64,
    pub capacity: u64,
    pub bytes_per_second: u64,
    /// This is false while the gateway drains, or cannot reach its store.
    pub ready: bool,
}

/// One gateway's last reports, the newest first.
#[derive(Clone, Default)]
pub struct Reports(VecDeque<Report>);

/// The gateways that take clients, for any thread to draw from. `None` while nothing is known.
#[derive(Default)]
pub struct Ranking(RwLock<Option<Arc<Standings>>>);

struct Standings {
    candidates: Vec<Candidate>,
    /// The newest report of each gateway, also of those that take no clients.
    reports: Vec<Report>,
}

/// A gateway as clients are told of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Listed {
    /// The address is empty for a lone gateway that listens on every address, and so has none to give.
    pub address: String,
    pub tls: bool,
}

struct Candidate {
    gateway: Listed,
    weight: f64,
}

impl Reports {
    pub fn push(&mut self, report: Report) {
        self.0.push_front(report);
        self.0.truncate(WEIGHTS.len());
    }

    fn newest_if_open(&self) -> Option<&Report> {
        self.0.front().filter(|newest| newest.ready && newest.connections < newest.capacity)
    }

    fn mean(&self, of: impl Fn(&Report) -> u64) -> f64 {
        let sum: f64 = self.0.iter().zip(WEIGHTS).map(|(report, weight)| of(report) as f64 * weight).sum();
        sum / WEIGHTS[..self.0.len()].iter().sum::<f64>()
    }
}

impl Ranking {
    /// Replaces the candidates by those of `gateways` that are ready and have room.
    pub fn update<'a>(&self, gateways: impl Iterator<Item = &'a Reports>) {
        let gateways: Vec<_> = gateways.collect();
        let reports = gateways.iter().filter_map(|reports| reports.0.front().cloned()).collect();
        let open: Vec<_> =
            gateways.into_iter().filter_map(|reports| Some((reports, reports.newest_if_open()?))).collect();
        let traffic = |reports: &Reports| reports.mean(|report| report.bytes_per_second);
        // Traffic is divided by capacity, so that a gateway of twice the size may carry twice as much.
        let usual = QUIET_BYTES
            + open.iter().map(|(reports, _)| traffic(reports)).sum::<f64>()
                / open.iter().map(|(_, newest)| newest.capacity as f64).sum::<f64>();
        let candidates = open.iter().map(|(reports, newest)| {
            let free = reports.mean(|report| report.capacity.saturating_sub(report.connections));
            let own = QUIET_BYTES + traffic(reports) / newest.capacity as f64;
            let gateway = Listed { address: newest.address.clone(), tls: newest.tls };
            Candidate { gateway, weight: free * 2.0 * usual / (usual + own) }
        });
        let standings = Some(Arc::new(Standings { candidates: candidates.collect(), reports }));
        *self.0.write().expect("no thread panics with this lock") = standings;
    }

    /// The newest report of each gateway. `None` while nothing is known.
    pub fn reports(&self) -> Option<Vec<Report>> {
        self.standings().map(|standings| standings.reports.clone())
    }

    /// Draws an order of gateways for one client, the best first. Each rank goes to one of the remaining gateways, with
    /// a chance in proportion to its weight.
    pub fn draw(&self, rng: &mut fastrand::Rng) -> Option<Vec<Listed>> {
        let standings = self.standings()?;
        // Sorting by an exponential random time, with the weight as its rate, gives that distribution in one pass.
        let mut race: Vec<_> =
            standings.candidates.iter().map(|one| (-(1.0 - rng.f64()).ln() / one.weight, one)).collect();
        race.sort_unstable_by(|(one, _), (other, _)| one.total_cmp(other));
        Some(race.into_iter().take(LISTED).map(|(_, one)| one.gateway.clone()).collect())
    }

    fn standings(&self) -> Option<Arc<Standings>> {
        self.0.read().expect("no thread panics with this lock").clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(address: &str, connections: u64, capacity: u64, bytes_per_second: u64) -> Report {
        Report { address: address.into(), tls: false, connections, capacity, bytes_per_second, ready: true }
    }

    /// Each gateway's reports are oldest first. Returns the percentage of clients that each is first for.
    fn shares<const N: usize>(gateways: [&[Report]; N]) -> [usize; N] {
        let all = gateways.map(|reports| {
            let mut all = Reports::default();
            reports.iter().for_each(|report| all.push(report.clone()));
            all
        });
        let (ranking, mut rng) = (Ranking::default(), fastrand::Rng::with_seed(7));
        ranking.update(all.iter());
        let firsts: Vec<_> = (0..100_000).map(|_| ranking.draw(&mut rng).unwrap().remove(0).address).collect();
        gateways.map(|reports| (firsts.iter().filter(|first| **first == reports[0].address).count() + 500) / 1000)
    }

    #[test]
    fn a_crowd_is_shared_out_by_free_connections() {
        let (a, b, c) = (report("a", 0, 1000, 0), report("b", 1000, 2000, 0), report("c", 0, 2000, 0));
        assert_eq!(shares([&[a], &[b], &[c]]), [25, 25, 50]);
    }

    #[test]
    fn traffic_counts_for_each_place_and_only_when_there_is_much() {
        let pair = |a_bytes, b_bytes| shares([&[report("a", 0, 1000, a_bytes)], &[report("b", 0, 3000, b_bytes)]]);
        assert_eq!([pair(10_000_000, 30_000_000), pair(1000, 0), pair(100_000_000, 0)], [[25, 75], [25, 75], [6, 94]]);
    }

    #[test]
    fn the_last_four_reports_count_and_the_newer_more() {
        let history = |connections: [u64; 5]| connections.map(|connections| report("a", connections, 1000, 0));
        let beside_an_empty_one = |history: [Report; 5]| shares([&history, &[report("b", 0, 1000, 0)]])[0];
        let histories = [[999, 0, 0, 0, 0], [0, 999, 0, 0, 0], [0, 0, 0, 999, 0]];
        assert_eq!(histories.map(history).map(beside_an_empty_one), [50, 47, 41]);
    }

    #[test]
    fn full_and_draining_gateways_are_left_out_at_once() {
        let full = [report("a", 0, 10, 0), report("a", 10, 10, 0)];
        let draining = [report("b", 0, 10, 0), Report { ready: false, ..report("b", 0, 10, 0) }];
        assert_eq!(shares([&full, &draining, &[report("c", 9, 10, 0)]]), [0, 0, 100]);
        let ranking = Ranking::default();
        assert_eq!(ranking.draw(&mut fastrand::Rng::new()), None);
        ranking.update([].iter());
        assert_eq!(ranking.draw(&mut fastrand::Rng::new()), Some(Vec::new()));
    }
}
