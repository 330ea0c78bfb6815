//! ringgate beside two relays, NATS and Mosquitto: `cargo bench --bench peers`, with nothing else running.
//!
//! Every run has a fresh server on one core and the load generator on another, on loopback. It prints the tables of
//! `docs/performance.md`, and writes them, their chart and the raw runs to `target/peers`.

mod chart;
mod check;
mod figures;
mod relay;
mod run;
mod servers;
mod tables;
mod targets;
mod workloads;

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::ensure;
use clap::Parser;

use run::{Cpus, Run};
use servers::{Kind, Server};
use workloads::{Size, Workload};

/// The relays get the allocator that ringgate has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures ringgate beside its peers. It exits 1 if ringgate loses a message or fails, and not for a missed target.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench peers --")]
struct Options {
    /// A to E, or a part of one: A-tcp, A-ws, B-paced, B-highest, D-signals, D-stored, E-stored, E-consumers,
    /// E-threads, E-quiet [default: all]
    #[arg(value_name = "WORKLOAD", value_parser = known_workload)]
    workloads: Vec<String>,
    /// How often each server runs each workload
    #[arg(long, default_value = "3", value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// Which of ringgate, ringgate-tls, epoll, floor, tokio, nats, mosquitto and mosquitto-tls run [default: all]
    #[arg(long, value_name = "SERVER,...", value_delimiter = ',', value_parser = Server::named)]
    servers: Vec<Server>,
    /// A further NATS server of version 2.10.4 or later, to run with and without TLS
    #[arg(long, value_name = "NAME=PATH", value_parser = |text: &str| Server::at_path(Kind::Nats, text))]
    nats: Vec<Server>,
    /// A script that executes a further MQTT server. It is given HOST PORT, and for TLS also CERT KEY.
    #[arg(long, value_name = "NAME=PATH", value_parser = |text: &str| Server::at_path(Kind::Mqtt, text))]
    mqtt: Vec<Server>,
    /// An older ringgate, to run workload E
    #[arg(long, value_name = "NAME=PATH", value_parser = |text: &str| Server::at_path(Kind::Older, text))]
    older: Vec<Server>,
    /// Cargo adds it.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() -> anyhow::Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, name, address] if flag == relay::FLAG => relay::serve(name, address.parse()?)?,
        _ if ringgate_test_support::is_benchmarking() => compare(&Options::parse())?,
        _ => check::run(),
    }
    Ok(())
}

fn compare(options: &Options) -> anyhow::Result<()> {
    let (schedule, cpus, mut runs) = (schedule(options), Cpus::choose(), Vec::new());
    ensure!(!schedule.is_empty(), "none of these servers can run these workloads; name others with --servers");
    if cpus.server == cpus.load {
        eprintln!("warning: the server and the load share this host's one core, so the figures mean little");
    }
    for (&(workload, server), number) in schedule.iter().zip(1..) {
        let started = Instant::now();
        let run = Run::perform(workload, server, Size::Full, cpus);
        let (place, took) = (format!("{number}/{}", schedule.len()), started.elapsed().as_secs_f64());
        eprintln!("{place:>7} {:<12}{:<20}{took:>5.1} s  {}", workload.name, server.label(), summary(&run));
        runs.push(run);
    }

    let (tables, folder) = (tables::render(&runs), Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("peers"));
    println!("\n{tables}");
    fs::create_dir_all(&folder)?;
    let json = serde_json::to_string_pretty(&runs)?;
    for (name, text) in [("peers.md", tables), ("peers.json", json), ("peers.svg", chart::render(&runs)?)] {
        fs::write(folder.join(name), text)?;
        println!("wrote {}", folder.join(name).display());
    }
    let failures = runs.iter().filter(|run| run.server.is_ringgate() && run.fault.is_some()).count();
    ensure!(failures == 0, "RINGGATE LOST MESSAGES OR FAILED in {failures} of the runs");
    Ok(())
}

/// The servers of a workload run next to each other, so that a slow spell hits all alike. They take turns to be first.
fn schedule(options: &Options) -> Vec<(&'static Workload, Server)> {
    let Options { workloads: words, servers, nats, mqtt, older, .. } = options;
    let usual = if servers.is_empty() { Server::USUAL.map(|(_, server)| server).into() } else { servers.clone() };
    let brokers = nats.iter().chain(mqtt).flat_map(|&server| [server, server.over_tls()]);
    let all: Vec<_> = usual.into_iter().chain(brokers).chain(older.iter().copied()).collect();
    let is_asked = |workload: &&Workload| words.is_empty() || words.iter().any(|word| workload.is_called(word));
    let mut schedule = Vec::new();
    for repeat in 0..usize::from(options.repeats) {
        for workload in workloads::ALL.into_iter().filter(is_asked) {
            let able: Vec<_> = all.iter().filter(|&&server| workload.runs_on(server)).collect();
            let turns = able.iter().copied().cycle().skip(repeat).take(able.len());
            schedule.extend(turns.map(|&server| (workload, server)));
        }
    }
    schedule
}

fn summary(run: &Run) -> String {
    let show = |figure: &&figures::Figure| Some(figure.cell(run.server, std::slice::from_ref(run))?.show(figure.unit));
    let cores = |whose| Some(format!("{whose} {:.2} cores", run.number(&format!("/{whose}/cores"))?));
    let parts = figures::ALL.iter().filter_map(show).chain(["server", "generator"].into_iter().filter_map(cores));
    parts.chain(run.fault.iter().map(|fault| format!("FAULT: {fault}"))).collect::<Vec<_>>().join(", ")
}

fn known_workload(word: &str) -> Result<String, String> {
    let names = workloads::ALL.map(|workload| workload.name).join(", ");
    let is_known = workloads::ALL.iter().any(|workload| workload.is_called(word));
    is_known.then(|| word.into()).ok_or(format!("choose a letter from A to E, or one of {names}"))
}
