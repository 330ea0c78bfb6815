//! Every setting's name, default and meaning.

/// Each secret key has a twin with this ending, which names a file that holds the value.
pub const FILE_SUFFIX: &str = "_file";

pub struct Key {
    pub name: &'static str,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

/// Top-level keys come first and each section's keys stand together, as TOML needs them.
#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    key("listen", "127.0.0.1:7700", "Where clients connect."),
    key("admin", "127.0.0.1:7701", "Where the backend's API, /metrics, /healthz and /readyz are served."),
    key("data_dir", "ringgate-data", "The folder of the embedded store and the keys. One process uses it at a time."),
    unset("max_connections", "The most logged-in connections. Unset: what the open-file limit allows."),
    unset("workers", "Shards, each a pinned thread with a ring. Unset: the usable cores, or more for file tables."),
    key("io", "auto", "auto, uring or epoll."),
    unset("auth.secret", "Signs HS256 tokens; at least 32 bytes. Unset: made at first start and kept in data_dir."),
    unset("auth.api_key", "The backend's key for /v1; at least 32 bytes. Unset: made and kept like auth.secret."),
    unset("auth.public_key", "A PEM file of public keys, for tokens that an identity provider signs."),
    unset("auth.jwks_url", "Where an identity provider publishes such keys. It needs issuer and audience."),
    unset("auth.issuer", "If set, a token's iss must be this."),
    unset("auth.audience", "What a token's aud must include. Unset: tokens that name an audience are refused."),
    key("heartbeat.interval", "3m", "How often clients are told to ping."),
    key("heartbeat.timeout", "5m", "A connection with no whole frame for this long is ended."),
    key("heartbeat.retry_interval", "20s", "How long clients are told to wait for a pong."),
    key("heartbeat.retries", "5", "How many more pings clients are told to try before they reconnect."),
    key("heartbeat.websocket_ping", "25s", "How often a quiet WebSocket is pinged, so that proxies keep it."),
    key("delivery.window", "256", "How many sends may be unanswered, and how many events unacked."),
    key("delivery.resend_after", "30s", "When acks make no progress for this long, events are sent again."),
    key("limits.hello_timeout", "10s", "The time from accept to Hello."),
    key("limits.body", "64KiB", "The largest body of a message or a signal."),
    key("limits.rate", "1000", "Sends, signals and requests of one user, a second. 0 is no limit."),
    key("limits.burst", "5000", "How many of those may come at once."),
    key("limits.devices", "32", "Devices of one user that may be online."),
    key("limits.group_members", "2000", "Members of one group."),
    key("limits.buffered", "512MiB", "Bytes buffered for all connections together."),
    unset("store.mysql", "mysql://USER:PASSWORD@HOST:3306/DATABASE. Unset: the embedded store, in data_dir."),
    unset("store.redis", "redis://:PASSWORD@HOST:6379/0, beside store.mysql: a cache, and what joins gateways to a fleet."),
    unset("store.retention", "How long messages are kept, or forever. Unset: what the store has, at first forever."),
    unset("store.inbox_retention", "How long inbox entries and finished jobs are kept. Unset: likewise, at first 30d."),
    key("store.timeout", "5s", "A send, login or request that the store has not answered by then gets UNAVAILABLE."),
    unset("tls.cert", "A PEM file with the certificate and its chain. The client port then takes TLS too."),
    unset("tls.key", "A PEM file with its key. Both are read again when they change."),
    unset("tls.required", "true refuses all plain connections, and false none. Unset: all but loopback's and proxies'."),
    unset("proxy.trusted", "The networks whose connections may begin with a PROXY header, such as 10.0.0.0/8."),
    unset("hooks.before_send", "A URL that is asked before each client's message is stored, and may refuse it."),
    key("hooks.timeout", "2s", "How long before_send has to answer."),
    key("hooks.on_failure", "refuse", "refuse or allow: what becomes of a send when before_send fails."),
    key("hooks.signals", "true", "Whether before_send is asked about signals too."),
    unset("hooks.events", "A URL that gets batches of events."),
    unset("hooks.event_types", "Some of message.stored, message.undelivered, user.online and user.offline. Unset: all."),
    key("hooks.undelivered_after", "10s", "A message that no device of a recipient has acked by then is undelivered."),
    unset("hooks.secret", "The whsec_ key that signs every callback. Unset: made and kept like auth.secret."),
    key("callbacks.timeout", "10s", "How long a task's callback, a check-back or hooks.events has to answer."),
    key("callbacks.attempts", "20", "How often a task is tried, or events may be rejected, before they are dead."),
    key("callbacks.backoff", "500ms", "The pause after its first failure. It doubles, up to an hour."),
    key("callbacks.concurrency", "64", "How many callbacks of one queue, or check-backs to one server, run at once."),
    key("transactions.first_check", "6s", "When a transaction that has no verdict is first asked about."),
    key("transactions.check_interval", "30s", "The pause after a check that a 2xx answers without a verdict."),
    key("transactions.max_checks", "15", "After so many checks that a 2xx answers without a verdict, it is rolled back."),
    key("ids.step", "1000", "The fewest numbers that a segment tag takes from the store at a time."),
    unset("cluster.etcd", "http://HOST:2379, or several: where the gateways of a fleet list themselves."),
    unset("cluster.advertise", "The HOST:PORT that clients are given for this gateway. Unset: listen."),
    key("drain.duration", "30s", "On SIGTERM, clients are sent away evenly over this time."),
    key("ring.entries", "512", "Each ring's submission queue; its completion queue is eight times as long."),
    key("ring.buffers", "1024", "Each ring's receive buffers, of 4 KiB."),
    key("ring.gather", "150us", "How long a busy shard lets frames gather before it wakes. 0s: it wakes for each."),
    key("log.level", "info", "error, warn, info or debug."),
    key("log.format", "text", "text or json."),
];

impl Key {
    pub fn find(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name == name)
    }

    /// The key that `name` sets, and whether it does so by naming a file.
    pub fn find_with_file_form(name: &str) -> Option<(&'static Self, bool)> {
        let by_file = || Self::find(name.strip_suffix(FILE_SUFFIX)?).filter(|key| key.is_secret());
        Self::find(name).map(|key| (key, false)).or_else(|| Some((by_file()?, true)))
    }

    /// The key that a mistyped or misplaced name most likely means.
    /// The flag says that its `…_file` form is meant.
    pub fn nearest(name: &str) -> Option<(&'static Self, bool)> {
        let name = name.to_lowercase();
        let stem = [FILE_SUFFIX, "-file", ".file", "file", "_path"].iter().find_map(|ending| name.strip_suffix(ending));
        let key = Self::nearest_to_stem(stem.unwrap_or(&name))?;
        Some((key, stem.is_some() && key.is_secret()))
    }

    fn nearest_to_stem(name: &str) -> Option<&'static Self> {
        let last = name.rsplit('.').next().unwrap_or_default();
        let likeness = |key: &Self| strsim::normalized_damerau_levenshtein(name, key.name);
        let closest = KEYS.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|key| likeness(key) > 0.7);
        closest.or_else(|| KEYS.iter().find(|key| key.section_and_rest().1 == last))
    }

    pub fn variable(&self) -> String {
        format!("RINGGATE_{}", self.name.replace('.', "__").to_uppercase())
    }

    pub fn file_variable(&self) -> String {
        self.variable() + &FILE_SUFFIX.to_uppercase()
    }

    pub fn section_and_rest(&self) -> (&'static str, &'static str) {
        self.name.split_once('.').unwrap_or(("", self.name))
    }

    pub fn is_switch(&self) -> bool {
        self.name == "tls.required" || matches!(self.default, Some("true" | "false"))
    }

    pub fn is_list(&self) -> bool {
        ["proxy.trusted", "hooks.event_types", "cluster.etcd"].contains(&self.name)
    }

    /// An empty value usually means that the key is unset. For these it more likely means that a template went wrong, and
    /// going on would open another store, make up a key, or serve without TLS.
    pub fn refuses_empty(&self) -> bool {
        let keys = ["data_dir", "store.mysql", "auth.secret", "auth.api_key", "auth.public_key", "auth.jwks_url"];
        keys.contains(&self.name) || self.section_and_rest().0 == "tls"
    }

    /// A secret, or a URL that may hold one. It is never printed, and it has a `…_file` form.
    pub fn is_secret(&self) -> bool {
        [
            "auth.secret",
            "auth.api_key",
            "auth.jwks_url",
            "hooks.secret",
            "hooks.before_send",
            "hooks.events",
            "store.mysql",
            "store.redis",
            "cluster.etcd",
        ]
        .contains(&self.name)
    }
}

const fn key(name: &'static str, default: &'static str, help: &'static str) -> Key {
    Key { name, default: Some(default), help }
}

const fn unset(name: &'static str, help: &'static str) -> Key {
    Key { name, default: None, help }
}
