//! The last reports of every gateway, from which the ranking follows.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use ringgate_core::ranking::{Ranking, Report, Reports};
use tokio::time::Instant;

use super::etcd::Change;

/// Every lease runs out during an outage. So afterwards, gateways get this long to register again.
const DOUBT: Duration = Duration::from_secs(4);

pub struct Roster {
    state: Mutex<State>,
    ranking: Arc<Ranking>,
    peers: Gauge,
}

#[derive(Default)]
struct State {
    /// This gateway's address and its reports, which need not go through etcd.
    own: Option<(String, Reports)>,
    /// The other gateways, by their addresses.
    others: BTreeMap<String, Other>,
    doubt_until: Option<Instant>,
}

#[derive(Default)]
struct Other {
    reports: Reports,
    is_absent: bool,
}

impl Roster {
    pub fn new(ranking: Arc<Ranking>, peers: Gauge) -> Self {
        Self { state: Mutex::default(), ranking, peers }
    }

    pub fn note_own(&self, report: Report) {
        self.update(|state| {
            state.own.get_or_insert_with(|| (report.address.clone(), Reports::default())).1.push(report)
        });
    }

    pub fn doubt_absences(&self) {
        self.state.lock().expect("no holder panics").doubt_until = Some(Instant::now() + DOUBT);
    }

    pub fn replace(&self, all: Vec<Change>) {
        self.update(|state| {
            state.others.values_mut().for_each(|other| other.is_absent = true);
            all.into_iter().for_each(|change| state.apply(change));
        });
    }

    pub fn change(&self, changes: Vec<Change>) {
        self.update(|state| changes.into_iter().for_each(|change| state.apply(change)));
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock().expect("no holder panics");
        change(&mut state);
        let State { own, others, doubt_until } = &mut *state;
        let is_doubting = doubt_until.is_some_and(|until| Instant::now() < until);
        others.retain(|address, other| (is_doubting || !other.is_absent) && own.iter().all(|own| own.0 != *address));
        self.peers.set(others.len() as i64);
        self.ranking.update(own.iter().map(|own| &own.1).chain(others.values().map(|other| &other.reports)));
    }
}

impl State {
    /// A value that is no report counts as none.
    fn apply(&mut self, (address, value): Change) {
        let report = value.and_then(|value| serde_json::from_slice::<Report>(&value).ok());
        let other = self.others.entry(address).or_default();
        other.is_absent = report.is_none();
        if let Some(report) = report.filter(|report| !report.address.is_empty()) {
            other.reports.push(report);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_an_outage_only_those_that_say_so_leave_at_once() {
        let change = |address: &str, ready| {
            let report =
                Report { address: address.into(), tls: false, connections: 0, capacity: 1, bytes_per_second: 0, ready };
            (address.to_owned(), Some(serde_json::to_vec(&report).unwrap()))
        };
        let roster = Roster::new(Arc::default(), Gauge::default());
        let listed = || {
            let drawn = roster.ranking.draw(&mut fastrand::Rng::new()).unwrap();
            std::collections::BTreeSet::from_iter(drawn.into_iter().map(|one| one.address))
                .into_iter()
                .collect::<String>()
        };
        roster.replace(["a", "b", "c", "d", "e"].map(|address| change(address, true)).into());
        roster.change(vec![("e".into(), None), ("f".into(), Some(b"junk".into()))]);
        assert_eq!(listed(), "abcd");

        roster.doubt_absences();
        roster.replace(vec![change("a", true)]);
        roster.change(vec![("a".into(), None), change("b", false), change("c", true)]);
        assert_eq!(listed(), "acd");
        tokio::time::advance(DOUBT).await;
        roster.change(vec![change("a", true)]);
        assert_eq!(listed(), "ac");
    }
}
