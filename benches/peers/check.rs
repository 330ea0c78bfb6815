//! Under `cargo test`: every workload runs on every server at a tiny size. Nothing here depends on speed.

use ringgate_test_support::Selection;

use crate::chart;
use crate::figures;
use crate::run::{Cpus, Run};
use crate::servers::Server;
use crate::tables;
use crate::workloads::{self, Size, Workload};

pub fn run() {
    let (selection, cpus, mut runs) = (Selection::from_arguments(), Cpus::choose(), Vec::new());
    let servers = Server::USUAL.map(|(_, server)| server);
    for workload in workloads::ALL {
        selection.run(&format!("peers::{}", workload.name), || {
            for server in servers.into_iter().filter(|&server| workload.runs_on(server)) {
                let run = Run::perform(workload, server, Size::Tiny, cpus);
                check(workload, &run);
                runs.push(run);
            }
        });
    }
    let (tables, chart) = (tables::render(&runs), chart::render(&runs).unwrap());
    for figure in figures::ALL.iter().filter(|figure| runs.iter().any(|run| run.workload == figure.workload.name)) {
        assert!(tables.contains(figure.title) && chart.contains(figure.title), "{} is not shown", figure.title);
    }
}

fn check(workload: &Workload, run: &Run) {
    let (what, report) = (format!("{} in {}", run.server.label(), workload.name), &run.report);
    assert_eq!(run.fault, None, "{what}: {report:#}");
    if workload.sends_messages() {
        assert!(report["delivered"].as_u64() > Some(0), "{what} delivered nothing: {report:#}");
    }
    for figure in figures::ALL.iter().filter(|figure| figure.workload == workload) {
        assert!(run.number(figure.pointer).is_some(), "{what} has no {}: {report:#}", figure.pointer);
    }
}
