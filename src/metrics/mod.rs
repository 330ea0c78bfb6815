//! The numbers behind `/metrics`.
//!
//! Each is an atomic that its thread updates without waiting, and labels come from fixed sets. So a scrape walks no
//! connections, and the series are the same from start to stop.

mod histogram;
mod process;
mod striped;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use ringgate_protocol::wire::Code;

pub use histogram::Durations;
use striped::ShardCounter;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const API_STATUSES: [u16; 10] = [200, 400, 401, 403, 404, 405, 408, 409, 413, 503];

/// Why the backend is called.
#[derive(Clone, Copy)]
pub enum Callback {
    Task,
    Confirm,
    Check,
    BeforeSend,
    Events,
}

const CALLBACKS: [&str; 5] = ["task", "confirm", "check", "before_send", "events"];

/// How many other gateways each server shows. The three agree in a healthy cluster.
pub struct Peers {
    pub in_mysql: Gauge,
    pub in_redis: Gauge,
    pub in_etcd: Gauge,
}

pub struct Metrics {
    pub ready: Gauge,
    pub connections: Gauge,
    pub pending_connections: Gauge,
    pub buffered_bytes: Gauge,
    pub received_bytes: ShardCounter,
    pub sent_bytes: ShardCounter,
    pub logins: ShardCounter,
    pub history_resets: ShardCounter,
    pub accept_failures: Counter,
    pub messages_stored: Counter,
    pub events_sent: ShardCounter,
    pub signals_sent: ShardCounter,
    pub signals_dropped: ShardCounter,
    pub signals_offline: ShardCounter,
    /// Refusals and goodbyes are indexed by the number of their code.
    pub refusals: Vec<Counter>,
    pub goodbyes: Vec<Counter>,
    pub subscriptions: Gauge,
    pub posts_sent: ShardCounter,
    /// The handshakes that were full, resumed and failed, in that order.
    pub tls_handshakes: [Counter; 3],
    pub tls_files_refused: Gauge,
    pub jwks_failures: Counter,
    pub store_failures: Counter,
    pub commit_retries: Counter,
    pub store_bytes: Gauge,
    pub store_free_bytes: Gauge,
    pub store_min_free_bytes: Gauge,
    pub store_throttled: Counter<f64, AtomicU64>,
    pub expiry_lag: Gauge,
    pub cache_hits: Counter,
    pub cache_misses: Counter,
    pub cache_up: Gauge,
    pub peers: Peers,
    pub notices_sent: Counter,
    pub notices_dropped: Counter,
    pub routes_resets: Counter,
    pub routes_up: Gauge,
    pub etcd_up: Gauge,
    /// One counter for each of [`API_STATUSES`].
    api_requests: Vec<Counter>,
    /// For each kind of callback, the count of those that failed and of those that did not.
    callbacks: [[Counter; 2]; CALLBACKS.len()],
    pub jobs_held: Gauge,
    pub job_lateness: Durations,
    pub tasks_dead: Counter,
    pub transactions_abandoned: Counter,
    pub oldest_undecided_transaction: Gauge,
    pub events_stalled: Gauge,
    pub commit_time: Durations,
    pub loop_lag: Durations,
    pub commit_queue: Gauge,
    pub read_queue: Gauge,
    pub shard_queue: Gauge,
    registry: Registry,
}

impl Metrics {
    pub fn new(io: &'static str, max_connections: usize) -> Arc<Self> {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(process::Process));
        let ours = registry.sub_registry_with_prefix("ringgate");

        let build = Family::<[(&str, &str); 2], Gauge>::default();
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION")), ("io", io)]).set(1);
        ours.register("build_info", "The version, and whether sockets are on io_uring or epoll", build);
        ours.register("max_connections", "How many logged-in connections fit", ConstGauge::new(max_connections as i64));

        Arc::new(Self {
            ready: add(ours, "ready", "1 while /readyz answers 200"),
            connections: add(ours, "connections", "Logged-in connections"),
            pending_connections: add(ours, "pending_connections", "Connections that are logging in or closing"),
            buffered_bytes: add(ours, "buffered_bytes", "Bytes buffered for all connections"),
            received_bytes: add(ours, "received_bytes", "Bytes read from clients"),
            sent_bytes: add(ours, "sent_bytes", "Bytes written to clients"),
            logins: add(ours, "logins", "Welcomes sent"),
            history_resets: add(ours, "history_resets", "Cursors that came from a history which the store has lost"),
            accept_failures: add(ours, "accept_failures", "Times that accepting failed and rested"),
            messages_stored: add(ours, "messages_stored", "Messages committed"),
            events_sent: add(ours, "events_sent", "Inbox events written to connections, repeats included"),
            signals_sent: add(ours, "signals_sent", "Signals written to connections"),
            signals_dropped: add(ours, "signals_dropped", "Signals refused, or lost to a slow reader or a full queue"),
            signals_offline: add(ours, "signals_offline", "Signals for a user with no device to take them"),
            refusals: by_code(ours, "refusals", "Sends, signals and requests that were refused"),
            goodbyes: by_code(ours, "goodbyes", "Connections that the gateway ended"),
            subscriptions: add(ours, "subscriptions", "Subscriptions to channels"),
            posts_sent: add(ours, "posts_sent", "Posts written to subscribers"),
            tls_handshakes: {
                let family: Family<[(&str, &str); 1], Counter> =
                    add(ours, "tls_handshakes", "TLS handshakes that ended");
                ["full", "resumed", "failed"].map(|result| family.get_or_create_owned(&[("result", result)]))
            },
            tls_files_refused: add(
                ours,
                "tls_files_refused",
                "1 while an earlier certificate is served in place of the files",
            ),
            jwks_failures: add(ours, "jwks_failures", "Fetches of auth.jwks_url that failed"),
            store_failures: add(ours, "store_failures", "Commits and reads that failed"),
            commit_retries: add(ours, "commit_retries", "Batches run again after a deadlock or another writer's row"),
            store_bytes: add(ours, "store_bytes", "The size of the embedded store's files"),
            store_free_bytes: add(ours, "store_free_bytes", "Free space on the embedded store's disk"),
            store_min_free_bytes: add(ours, "store_min_free_bytes", "The free space below which sends are refused"),
            store_throttled: add(ours, "store_throttled_seconds", "Time that commits were held back for compaction"),
            expiry_lag: add(
                ours,
                "expiry_lag_seconds",
                "By how much a pass that deletes expired rows has overrun its time",
            ),
            cache_hits: add(ours, "cache_hits", "Inbox pages that came from Redis"),
            cache_misses: add(ours, "cache_misses", "Inbox pages that Redis lacked, and that came from MySQL"),
            cache_up: add(ours, "cache_up", "1 while Redis takes new entries"),
            peers: {
                let family: Family<[(&str, &str); 1], Gauge> =
                    add(ours, "peers", "Other gateways, as each server shows");
                let [in_mysql, in_redis, in_etcd] =
                    ["mysql", "redis", "etcd"].map(|server| family.get_or_create_owned(&[("server", server)]));
                Peers { in_mysql, in_redis, in_etcd }
            },
            notices_sent: add(ours, "notices_sent", "Entries, posts, revocations and signals sent to other gateways"),
            notices_dropped: add(ours, "notices_dropped", "Entries, posts and revocations that Redis did not carry"),
            routes_resets: add(ours, "routes_resets", "Times that all routes were written anew"),
            routes_up: add(ours, "routes_up", "1 while Redis holds this gateway's routes and brings it notices"),
            etcd_up: add(ours, "etcd_up", "1 while etcd takes this gateway's reports"),
            api_requests: {
                let family: Family<[(&str, u16); 1], Counter> = add(ours, "api_requests", "Answers on /v1 routes");
                API_STATUSES.map(|status| family.get_or_create_owned(&[("status", status)])).into()
            },
            callbacks: {
                let family: Family<[(&str, &str); 2], Counter> = add(ours, "callbacks", "Requests to the backend");
                let series = |kind, result| family.get_or_create_owned(&[("kind", kind), ("result", result)]);
                CALLBACKS.map(|kind| ["failed", "ok"].map(|result| series(kind, result)))
            },
            jobs_held: add(ours, "jobs_held", "Jobs in memory: those that are due soon, or running"),
            job_lateness: add(ours, "job_lateness_seconds", "How long after its time a job's first attempt began"),
            tasks_dead: add(ours, "tasks_dead", "Tasks that have run out of attempts, or lost their group"),
            transactions_abandoned: add(
                ours,
                "transactions_abandoned",
                "Transactions rolled back for want of a verdict",
            ),
            oldest_undecided_transaction: add(
                ours,
                "oldest_undecided_transaction_seconds",
                "The age of the oldest transaction that has no verdict",
            ),
            events_stalled: add(ours, "events_stalled_seconds", "How long hooks.events has been failing"),
            commit_time: add(ours, "commit_seconds", "Time to load, write and sync one batch"),
            loop_lag: add(ours, "loop_lag_seconds", "Time that one turn of a shard keeps its sockets waiting"),
            commit_queue: add(ours, "commit_queue_depth", "Writes waiting for the committer"),
            read_queue: add(ours, "read_queue_depth", "Logins, pages and queries waiting for a reader"),
            shard_queue: add(ours, "shard_queue_depth", "Connections and batches waiting for the shards"),
            registry,
        })
    }

    pub fn count_api_answer(&self, status: u16) {
        API_STATUSES
            .iter()
            .zip(&self.api_requests)
            .filter(|(known, _)| **known == status)
            .for_each(|(_, count)| _ = count.inc());
    }

    pub fn count_callback(&self, kind: Callback, is_ok: bool) {
        self.callbacks[kind as usize][usize::from(is_ok)].inc();
    }

    /// Every series, in Prometheus's text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("a String has room");
        text
    }
}

impl Callback {
    pub fn name(self) -> &'static str {
        CALLBACKS[self as usize]
    }
}

fn add<M: prometheus_client::registry::Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn by_code(registry: &mut Registry, name: &str, help: &str) -> Vec<Counter> {
    let family: Family<[(&str, &str); 1], Counter> = add(registry, name, help);
    Code::all().map(|code| family.get_or_create_owned(&[("code", code.as_str_name())])).collect()
}
