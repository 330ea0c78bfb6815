//! The embedded store's pipelined commits, and the other threads of a large host. The simulation has the finer cases.

use ringgate_test_support::*;
use serde_json::json;

/// The gateway takes its host for one of 32 cores.
fn on_a_large_host() -> Gateway {
    let gateway = Gateway::new("auto").with_faults().variable("FAULT_CPUS", u32::MAX).set("limits.rate", 0);
    let no_quota = gateway.path("none");
    gateway.variable("FAULT_ROOT", no_quota.display()).started()
}

#[test]
fn failed_syncs_full_disks_upgrades_and_kills_under_a_full_pipeline_lose_nothing() {
    let mut gateway = on_a_large_host();
    let mut loads = ["--connections 100 --in-flight 8", "--connections 40 --in-flight 4 --group-size 4"]
        .map(|more| Load::start(&gateway, &format!("chat --duration 1h --timeout 3m {more}")));
    let await_pipeline = |gateway: &Gateway| gateway.await_work("publisher", 20);
    for fault in [Switch::FailSyncs, Switch::DiskFull, Switch::FailSyncs, Switch::DiskFull] {
        await_pipeline(&gateway);
        gateway.switches.set(fault, 1);
        gateway.await_ready(false);
        gateway.switches.set(fault, 0);
        gateway.await_ready(true);
    }
    await_pipeline(&gateway);
    gateway.upgrade();
    await_pipeline(&gateway);
    gateway.crash_and_restart();
    await_pipeline(&gateway);
    loads.iter().for_each(Load::interrupt);
    loads.iter_mut().for_each(|load| _ = load.succeed());
}

#[test]
fn a_large_host_serves_the_backend_and_calls_it_on_several_threads() {
    let (mut gateway, backend) = (on_a_large_host(), Receiver::new());
    let count = |prefix| gateway.threads().iter().filter(|(name, _)| name.starts_with(prefix)).count();
    assert_eq!(["tokio-", "merger"].map(count), [16, 2]);
    gateway.put_queue("q", backend.url("/due"));
    let mut positions: Vec<u64> = std::thread::scope(|scope| {
        let post = || {
            gateway.await_task(&gateway.add_task("q", "", 0), "done");
            let answers = (0..25).map(|_| gateway.call("POST /v1/messages", json!({"to": "user:bob", "text": ""})));
            Vec::from_iter(answers.map(|answer| answer["position"].as_str().unwrap().parse::<u64>().unwrap()))
        };
        [(); 8].map(|()| scope.spawn(post)).into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    positions.sort_unstable();
    assert!(positions.into_iter().eq(1..=200));
    gateway.upgrade();
    gateway.stop();
}
