//! `ringgate-loadgen`: holds many real clients on a gateway, and accounts for every message.

mod accounts;
mod admin;
mod channel_accounts;
mod group_accounts;
mod groups;
mod host;
mod plan;
mod progress;
mod report;
mod run;
mod sockets;
mod tally;
mod target;
mod transport;
mod worker;

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand};
use ringgate::cli;
use ringgate::config::{self, Layers, Settings, values};
use ringgate_protocol::framing::MAX_BODY_BYTES;

use plan::Scenario;
use target::Target;
use transport::{Route, Transport, Trust};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The most that `limits.group_members` can be.
const MAX_GROUP_SIZE: u32 = 10_000;

/// Capacity tests for a ringgate gateway. It exits 1 on any loss, duplicate, reordering or connection not made.
#[derive(Parser)]
#[command(name = "ringgate-loadgen", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Log in and stay, with heartbeats
    Hold(Arguments),
    /// Log in and send stored messages, each to one of the sender's ten contacts or to the sender's group
    Chat(Arguments),
    /// Log in, subscribe to one channel, and time its posts to the last subscriber
    Broadcast(Arguments),
}

#[derive(Args)]
struct Arguments {
    /// The gateway's client port [default: its `listen` setting]
    #[arg(long, value_name = "HOST:PORT", value_parser = Target::parse)]
    target: Option<Target>,
    /// How the clients connect
    #[arg(long, default_value = "tcp")]
    transport: Transport,
    /// Trust these authorities, in PEM, for the name in --target [default: only the certificate in `tls.cert`]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The secret that signs tokens [default: RINGGATE_AUTH__SECRET, or the gateway's own]
    #[arg(long)]
    secret: Option<String>,
    /// The gateway's admin port, where groups are made [default: its `admin` setting, unless --target is elsewhere]
    #[arg(long, value_name = "HOST:PORT", requires = "group_size")]
    admin: Option<String>,
    /// The key of the backend's API [default: RINGGATE_AUTH__API_KEY, or the gateway's own]
    // Taken for a flag, a key that starts with a hyphen would be quoted in the error.
    #[arg(long, value_name = "KEY", requires = "group_size", allow_hyphen_values = true)]
    api_key: Option<String>,
    /// How many clients, each a user of its own
    #[arg(long, default_value = "1000", value_name = "N", value_parser = values::number(1..=100_000_000_u32))]
    connections: u32,
    /// Put the users in groups of this many, and any remainder in a smaller one [default: direct messages]
    #[arg(long, value_name = "N", value_parser = values::number(1..=MAX_GROUP_SIZE))]
    group_size: Option<u32>,
    /// How long to run once all are logged in
    #[arg(long, default_value = "10s", value_parser = values::duration)]
    duration: Duration,
    /// Messages a second, from all clients together [default: 1000 for chat, 1 for broadcast, 0 for hold]
    #[arg(long, value_name = "N", value_parser = values::number(0..=100_000_000_u64))]
    rate: Option<u64>,
    /// The size of a body
    #[arg(long, default_value = "128", value_parser = values::size(accounts::STAMP_BYTES..=MAX_BODY_BYTES))]
    size: usize,
    /// Also write the results to this file, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Connections to open a second, whether or not the gateway keeps up [default: as fast as it takes them]
    #[arg(long, value_name = "N", value_parser = values::number(1..=100_000_000_u64))]
    connect_rate: Option<u64>,
    /// How long to wait without progress, for groups, logins and the last messages
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = values::duration)]
    timeout: Duration,
    /// Local addresses to connect from [default: enough loopback ones for a loopback target]
    #[arg(long, value_name = "IP,...", value_delimiter = ',')]
    source: Vec<IpAddr>,
    /// Threads, each with a ring [default: half the cores, or more if file tables need it]
    #[arg(long, value_name = "N", value_parser = values::number(1..=config::MAX_WORKERS))]
    threads: Option<usize>,
    /// auto, uring or epoll [default: auto]
    #[arg(long, value_name = "KIND")]
    io: Option<String>,
    /// The gateway's settings file, to find its addresses and secrets [default: RINGGATE_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The gateway's data folder, to find its secrets [default: ringgate-data]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<String>,
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Hold(arguments) => run_scenario(Scenario::Hold, arguments),
        Command::Chat(arguments) => run_scenario(Scenario::Chat, arguments),
        Command::Broadcast(arguments) => run_scenario(Scenario::Broadcast, arguments),
    };
    cli::exit_code("ringgate-loadgen", result)
}

fn run_scenario(scenario: Scenario, arguments: Arguments) -> anyhow::Result<ExitCode> {
    let flags = [
        ("admin", &arguments.admin),
        ("auth.secret", &arguments.secret),
        ("auth.api_key", &arguments.api_key),
        ("data_dir", &arguments.data_dir),
        ("io", &arguments.io),
    ];
    let layers = Layers::load(arguments.config.as_deref(), &flags)?;
    layers.warnings.iter().for_each(|warning| cli::tell(format_args!("ringgate-loadgen: warning: {warning}")));
    let settings = Settings::parse(&layers)?;
    check_groups(scenario, &arguments, &settings)
        .and(check_trust(&arguments, &settings))
        .unwrap_or_else(|error| error.exit());
    let route = find_route(&arguments, &settings)?;
    let tokens = settings.tokens()?;
    let admin = arguments.group_size.map(|_| find_admin(&settings)).transpose()?;
    let layout =
        host::lay_out(arguments.connections as usize, &route, arguments.source, arguments.threads, settings.io)?;
    // Made before the run, so that a bad path does not cost its results.
    let cannot_write = || format!("cannot write {}", arguments.json.clone().unwrap_or_default().display());
    let json = arguments.json.as_ref().map(std::fs::File::create).transpose().with_context(cannot_write)?;

    let plan = plan::Plan {
        scenario,
        name: fastrand::u32(..),
        route,
        tokens,
        layout,
        connections: arguments.connections,
        groups: arguments.group_size.map(|size| plan::Groups { size, users: arguments.connections }),
        connect_rate: arguments.connect_rate,
        rate: arguments.rate.unwrap_or(scenario.default_rate()),
        size: arguments.size,
        duration: arguments.duration,
        timeout: arguments.timeout,
    };
    if let Some((groups, admin)) = plan.groups.zip(admin) {
        groups::make(&plan, groups, &admin)?;
    }
    let report = run::run(&plan)?;
    cli::print(&report)?;
    json.map(|file| serde_json::to_writer_pretty(file, &report)).transpose().with_context(cannot_write)?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// `limits.group_members` is left to the gateway: the settings found here need not be the ones that it runs with.
fn check_groups(scenario: Scenario, arguments: &Arguments, settings: &Settings) -> Result<(), clap::Error> {
    let (connections, local) = (arguments.connections, settings.local_address());
    let why = match (arguments.group_size, &arguments.target) {
        (Some(_), _) if scenario == Scenario::Broadcast => {
            "a broadcast goes to one channel; leave out --group-size".into()
        }
        (Some(size), _) if size > connections => {
            format!("--group-size {size} is over --connections {connections}; lower the one or raise the other")
        }
        // The `admin` setting may belong to another gateway, and a guess could hand the key to anything.
        (Some(_), Some(target)) if target.address != local && arguments.admin.is_none() => format!(
            "--target {target} is not the `listen` setting, {local}, so its admin port is not known; name it with \
             --admin HOST:PORT, where the API key will be sent"
        ),
        _ => return Ok(()),
    };
    Err(clap::Error::raw(ErrorKind::ArgumentConflict, why + "\n"))
}

fn check_trust(arguments: &Arguments, settings: &Settings) -> Result<(), clap::Error> {
    let transport = arguments.transport;
    let why = match (transport.has_tls(), &arguments.ca, &settings.tls) {
        (false, Some(_), _) => format!("--ca is for TLS, and the transport is {transport}; add --transport tls or wss"),
        (true, None, None) => format!(
            "--transport {transport} needs a certificate to trust; set tls.cert and tls.key as for the gateway, or \
             name its authority with --ca FILE"
        ),
        _ => return Ok(()),
    };
    Err(clap::Error::raw(ErrorKind::ArgumentConflict, why + "\n"))
}

fn find_route(arguments: &Arguments, settings: &Settings) -> anyhow::Result<Route> {
    let target = arguments.target.clone().unwrap_or_else(|| settings.local_address().into());
    let trust = match (&arguments.ca, &settings.tls) {
        (Some(path), _) => Some(Trust::in_authorities(path, &target)?),
        (None, Some(files)) if arguments.transport.has_tls() => Some(Trust::in_certificate(&files.cert, &target)?),
        _ => None,
    };
    Ok(Route { target, transport: arguments.transport, trust })
}

fn find_admin(settings: &Settings) -> Result<admin::Admin, config::Error> {
    Ok(admin::Admin { address: settings.local_admin(), key: settings.api_key()? })
}
