//! Registers the series, and lists those that only grow, so that an upgrade can carry their counts over.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::{Atomic, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

/// The counts of each counter and histogram, by its name and its labels' values.
pub type Counts = BTreeMap<String, Vec<u64>>;

/// A kind of series.
pub trait Series: Send + Sync + 'static {
    /// What it has counted. A gauge has nothing.
    fn counts(&self) -> Vec<u64> {
        Vec::new()
    }

    /// Adds what [`Series::counts`] returned in another process.
    fn add_counts(&self, _: &[u64]) {}
}

#[derive(Default)]
pub struct AllSeries(Vec<(String, Box<dyn Series>)>);

pub struct Registrar<'a> {
    pub registry: &'a mut Registry,
    pub all: &'a mut AllSeries,
}

impl Series for Gauge {}

impl<A: Atomic<u64> + Send + Sync + 'static> Series for Counter<u64, A> {
    fn counts(&self) -> Vec<u64> {
        vec![self.get()]
    }

    fn add_counts(&self, counts: &[u64]) {
        self.inc_by(counts[0]);
    }
}

impl Series for Counter<f64, AtomicU64> {
    fn counts(&self) -> Vec<u64> {
        vec![self.get().to_bits()]
    }

    fn add_counts(&self, counts: &[u64]) {
        self.inc_by(f64::from_bits(counts[0]));
    }
}

impl AllSeries {
    pub fn counts(&self) -> Counts {
        let counts = self.0.iter().map(|(name, series)| (name.clone(), series.counts()));
        counts.filter(|(_, counts)| counts.iter().any(|count| *count > 0)).collect()
    }

    /// A histogram whose buckets have changed between the two versions starts from 0.
    pub fn add_counts(&self, counts: &Counts) {
        for (name, series) in &self.0 {
            if let Some(counts) = counts.get(name).filter(|counts| counts.len() == series.counts().len()) {
                series.add_counts(counts);
            }
        }
    }
}

impl Registrar<'_> {
    pub fn add<M: Metric + Series + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.registry.register(name, help, metric.clone());
        self.all.0.push((name.into(), Box::new(metric.clone())));
        metric
    }

    /// Registers a series with these `labels`, and returns the function that makes one for given values of them.
    pub fn family<M, const N: usize>(
        &mut self,
        name: &'static str,
        help: &str,
        labels: [&'static str; N],
    ) -> impl FnMut([&'static str; N]) -> M
    where
        M: Series + Clone + Default,
        Family<[(&'static str, &'static str); N], M>: Metric,
    {
        let family = Family::<_, M>::default();
        self.registry.register(name, help, family.clone());
        move |values| {
            let metric = family.get_or_create_owned(&std::array::from_fn(|at| (labels[at], values[at])));
            self.all.0.push((format!("{name} {}", values.join(" ")), Box::new(metric.clone())));
            metric
        }
    }
}
