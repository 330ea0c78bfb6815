//! How the load generator paces its sends: rates, closed loops, storms and the search for capacity.

use ringgate_test_support::*;

use super::{passes, refuses};

on_both!(a_storm_brings_everyone_back_with_what_they_missed);

fn a_storm_brings_everyone_back_with_what_they_missed(io: &str) {
    let gateway = Gateway::new(io).started();
    for (rate, sent) in [(0, 0), (1000, 400)] {
        let report = passes(&gateway, &format!("storm --connections 300 --rate {rate} --duration 400ms --threads 2"));
        assert!(report["sent"] == sent && report["acked"] == sent && report["reconnects"] == 300, "{report}");
        assert!(
            ["storm_s", "login_s", "logins_per_s"].iter().all(|name| report[name].as_f64() > Some(0.0)),
            "{report}"
        );
    }
}

#[test]
fn a_closed_loop_sends_only_as_earlier_messages_are_done() {
    let gateway = Gateway::new("auto").set("limits.rate", 0).started();
    for (arguments, in_flight) in [("chat --in-flight 3", 15), ("broadcast --in-flight 10 --burst 4", 8)] {
        let arguments = format!("{arguments} --connections 5 --threads 2 --duration");
        let stored = gateway.metric("ringgate_messages_stored_total");
        let mut load = Load::start(&gateway, &format!("{arguments} 1h"));
        eventually("it goes on", || gateway.metric("ringgate_messages_stored_total") > stored + 10 * in_flight);
        load.interrupt();
        load.succeed();

        // The first answer comes only after the end.
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut load = Load::start(&gateway, &format!("{arguments} 1s --target {}", listener.local_addr().unwrap()));
        let mut links = [(); 5].map(|()| (listener.accept().unwrap().0, gateway.connect()));
        let is_ready = |kind: &Down| match kind {
            Down::Subscribed(_) => true,
            kind => matches!(kind, Down::Welcome(_)) && arguments.starts_with("chat"),
        };
        for (client, server) in &mut links {
            super::pipe(client, &server.stream);
            loop {
                let kind = server.next();
                super::forward(client, kind.clone());
                if is_ready(&kind) {
                    break;
                }
            }
        }
        eventually("it has stopped sending", || load.output().contains("finishing"));
        links.iter().for_each(|(client, server)| super::pipe(&server.stream, client));
        assert_eq!(load.succeed()["sent"], in_flight);
    }
}

#[test]
fn capacity_ends_below_the_rate_at_which_signals_are_dropped() {
    // Two users get 200 through in all, which the first step stays below and the second does not.
    let gateway = Gateway::new("auto").set("limits.rate", 1).set("limits.burst", 100).started();
    let arguments = "capacity --signals --connections 2 --rate 900 --duration 100ms --p99 1m --timeout 1s";
    let mut load = Load::start(&gateway, arguments);
    let (code, report) = load.finish();
    assert!(code == 0 && report["lost"] == 0 && report["delivered"] != report["sent"], "{}", load.output());
    let steps = report["steps"].as_array().unwrap();
    let tried: Vec<_> = steps.iter().map(|step| (step["rate"].as_u64().unwrap(), step["ok"] == true)).collect();
    assert_eq!(
        tried,
        [(900, true), (1800, false), (1350, false), (1125, false), (1012, false), (956, false), (928, false)]
    );
    assert!(report["capacity_per_s"] == 900 && report["interrupted"] == false, "{report}");
}

#[test]
fn capacity_fails_a_step_that_is_too_slow_and_waits_for_its_messages() {
    // The second send is refused, and is repeated long after the p99.
    let gateway = Gateway::new("auto").set("limits.rate", 1).set("limits.burst", 1).started();
    let (code, report) = Load::start(&gateway, "capacity --connections 1 --rate 2 --duration 1s --p99 1ms").finish();
    assert_eq!(code, i32::from(report["capacity_per_s"] == 0), "{report}");
    let first = &report["steps"][0];
    assert!(first["ok"] == false && first["delivered"] == first["sent"], "{report}");
    assert!(report["capacity_per_s"].as_u64() < Some(2) && report["acked"] == report["sent"], "{report}");
}

#[test]
fn capacity_exits_1_when_no_step_passes() {
    let gateway = Gateway::new("auto").set("limits.body", 64).started();
    let arguments = "capacity --signals --connections 2 --rate 2 --duration 1s --timeout 1s";
    let (code, report) = Load::start(&gateway, arguments).finish();
    assert!(code == 1 && report["capacity_per_s"] == 0 && report["delivered"] == 0, "{report}");
}

#[test]
fn a_pace_that_does_not_fit_the_scenario_is_refused() {
    refuses("chat --in-flight 1 --rate 5", "cannot be used with");
    refuses("capacity --in-flight 1", "give capacity a --rate");
    refuses("capacity --rate 0", "must be above 0");
    refuses("broadcast --in-flight 4 --burst 5", "--burst 5 is over --in-flight 4");
    refuses("signal --in-flight 4 --burst 2", "only in a broadcast");
}
