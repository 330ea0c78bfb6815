//! `ringgate serve`, `upgrade` and `ipconfig`: the log, and what is printed once they are ready.

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ringgate_config::{Layers, Log, LogFormat, SecretSource, Settings};
use ringgate_core::transport::PlainFrom;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::server::{self, Ready, Start};

/// Lines waiting for standard error. Further ones are dropped, so a blocked log blocks no shard.
const LOG_QUEUE_LINES: usize = 4096;

pub fn run(settings: &Settings, start: Start, layers: Layers) -> anyhow::Result<()> {
    let _flush_at_exit = start_log(&settings.log, &layers.warnings);
    server::serve(settings, SecretSource::new(layers, settings.data_dir.clone()), start, |ready| {
        _ = super::print(banner(settings, ready))
    })
}

pub fn run_ipconfig(settings: &Settings, warnings: &[String]) -> anyhow::Result<()> {
    let _flush_at_exit = start_log(&settings.log, warnings);
    let (version, scheme) = (env!("CARGO_PKG_VERSION"), if settings.tls.is_enabled() { "https" } else { "http" });
    server::ipconfig::serve(settings, |listen| {
        _ = super::print(format!("ringgate {version} lists the gateways at {scheme}://{listen}/v1/gateways"));
    })
}

pub(super) fn start_log(log: &Log, warnings: &[String]) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(LOG_QUEUE_LINES).finish(io::stderr());
    // Libraries may speak only of trouble: at lower levels they quote keys and requests.
    let levels =
        Targets::new().with_default(LevelFilter::WARN.min(log.level.into())).with_target("ringgate", log.level);
    // Any client could make rustls warn. Why a connection ended is logged with its goodbye.
    let levels = levels.with_target("rustls", LevelFilter::OFF);
    // lsm-tree logs a cancelled compaction as a failure. The committer reports the real failures.
    let levels = levels.with_target("lsm_tree::compaction", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = if log.format == LogFormat::Json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.with_ansi(io::stderr().is_terminal()).boxed()
    };
    tracing_subscriber::registry().with(lines).with(levels).init();
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    guard
}

fn banner(settings: &Settings, ready: &Ready) -> String {
    let Ready { listen, admin, metrics, io, shard_count, max_connections, epoch, retention } = ready;
    let backend = server::stores::choose(settings);
    format!(
        "ringgate {version} is ready
  clients   {listen} ({transports}; WebSocket at {scheme}://{listen}/ws)
  admin     {admin_scheme}://{admin} (/openapi.json, /metrics, /healthz, /readyz){metrics}
  console   {console}
  capacity  {max_connections} connections, {shard_count} worker{plural}, io {io}
  store     {store}, epoch {epoch}
  retention {retention}{cache}{etcd}
Try, from this folder and with the same settings:
  ringgate send --as ana --to user:bob hello
  ringgate listen bob",
        version = env!("CARGO_PKG_VERSION"),
        admin_scheme = settings.api.scheme(),
        metrics = metrics.map(|address| format!("\n  metrics   http://{address}/metrics")).unwrap_or_default(),
        console = console_link(settings, *admin),
        plural = if *shard_count == 1 { "" } else { "s" },
        transports = match (&settings.tls.files(), settings.tls.plain_from()) {
            (None, _) => "plain",
            (Some(_), PlainFrom::Anywhere) => "TLS or plain",
            (Some(_), PlainFrom::LoopbackAndProxies) => "TLS, or plain from loopback and proxy.trusted",
            (Some(_), PlainFrom::Nowhere) => "TLS only",
        },
        scheme = if settings.tls.is_enabled() { "wss" } else { "ws" },
        io = io.name(),
        store = backend.location(),
        cache = backend.cache_location().map(|url| format!("\n  cache     {url}")).unwrap_or_default(),
        etcd = settings.cluster.etcd.first().map(|url| format!("\n  fleet     {url}")).unwrap_or_default(),
    )
}

/// Returns the console's URL. It includes the API key only on a terminal, since other output is likely to end in a log.
/// The key is in the fragment, which browsers do not send.
fn console_link(settings: &Settings, mut admin: SocketAddr) -> String {
    if admin.ip().is_unspecified() {
        admin.set_ip(if admin.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let scheme = settings.api.scheme();
    match settings.api_key() {
        Ok(key) if io::stdout().is_terminal() => {
            format!("{scheme}://{admin}/#key={}", utf8_percent_encode(key.as_str(), NON_ALPHANUMERIC))
        }
        _ => format!("{scheme}://{admin}/ (`ringgate api-key` prints its key)"),
    }
}
