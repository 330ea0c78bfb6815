//! The load generator's reports: the table, the JSON and the HTML page.

use std::fs;
use std::net::TcpListener;
use std::time::Instant;

use ringgate_test_support::*;

use super::{await_traffic, forward, passes, refuses};

#[test]
fn the_servers_cpu_and_memory_are_recorded_and_plotted_on_a_page_that_loads_nothing() {
    let gateway = Gateway::new("auto").started();
    let arguments = format!("chat --connections 50 --rate 500 --duration 300ms --pid {}", gateway.pid());
    let report = passes(&gateway, &format!("{arguments} --report run.html"));
    let server = |name: &str| report["server"][name].as_f64().unwrap();
    assert!((server("cpu_us_each") * 150.0 / (server("cpu_s") * 1e6) - 1.0).abs() < 0.01, "{report}");
    assert!(server("cores") > 0.0 && server("resident_before_bytes") > 1e6, "{report}");
    assert!(server("resident_most_bytes") >= server("resident_bytes") && server("bytes_per_connection") >= 0.0);
    assert!(report["generator"]["cores"].is_f64() && report["generator"]["was_bottleneck"].is_boolean(), "{report}");

    let page = fs::read_to_string(gateway.path("run.html")).unwrap();
    assert!(page.matches("<svg").count() == 4 && page.contains("150 sent"), "{page}");
    assert!(["<script", "src=", "href=", "url(", "NaN", SECRET].iter().all(|text| !page.contains(text)), "{page}");
}

#[test]
fn a_failed_run_has_a_page_too_on_which_the_servers_words_are_only_text() {
    let (folder, listener) = (Gateway::new("auto"), TcpListener::bind("127.0.0.1:0").unwrap());
    let arguments = format!("hold --connections 1 --report run.html --target {}", listener.local_addr().unwrap());
    let mut load = Load::start(&folder, &arguments);
    let mut client = listener.accept().unwrap().0;
    forward(&mut client, Down::Goodbye(wire::Problem::new(Code::Forbidden, "<b>you & me</b>")));
    let (code, report) = load.finish();
    let page = fs::read_to_string(folder.path("run.html")).unwrap();
    assert!(code == 1 && report["server"].is_null(), "{report}");
    assert!(page.contains("FAILED") && page.contains("&lt;b&gt;you &amp; me&lt;/b&gt;"), "{page}");
}

#[test]
fn a_load_generator_that_cannot_keep_its_rate_says_that_it_was_the_bottleneck() {
    let gateway = Gateway::new("auto").set("limits.rate", 0).started();
    // All are due within 3 ms, which is far more than one thread can send.
    let mut load = Load::start(&gateway, "signal --connections 500 --size 21 --rate 100000000 --duration 3ms");
    assert_eq!(load.finish().1["generator"]["was_bottleneck"], true);
    assert!(load.output().contains("bottleneck  the load generator itself"), "{}", load.output());
}

#[test]
fn a_process_or_a_folder_that_is_not_there_is_named_before_the_run() {
    refuses("hold --pid 2000000000", "no such process");
    let gateway = Gateway::new("auto").started();
    let mut load = Load::start(&gateway, "hold --report absent/run.html");
    assert!(load.finish().0 == 1 && load.output().contains("cannot write absent/run.html"), "{}", load.output());
}

#[test]
fn an_interrupted_search_gives_a_lower_bound_and_no_capacity() {
    // The first step's 90 signals pass. Most of the second's 180 are dropped, and it is interrupted.
    let gateway = Gateway::new("auto").set("limits.rate", 1).set("limits.burst", 100).started();
    let arguments = "capacity --signals --connections 2 --rate 90 --duration 1s --p99 1m --report run.html";
    let mut load = Load::start(&gateway, arguments);
    eventually("the second step waits for its last signals", || {
        load.output().split_once("trying 180 a second").is_some_and(|(_, later)| later.contains("finishing"))
    });
    load.interrupt();
    let ((code, report), output) = (load.finish(), load.output());
    assert!(code == 1 && report["ok"] == false && report["interrupted"] == true && report["lost"] == 0, "{report}");
    assert!(report["capacity_per_s"].is_null() && report["p99_limit_us"] == 60_000_000, "{report}");
    let bound = report["capacity_at_least_per_s"].as_u64().unwrap();
    assert!(bound >= 90 && output.contains("result      INTERRUPTED"), "{output}");

    let page = fs::read_to_string(gateway.path("run.html")).unwrap();
    for text in [&output, &page] {
        assert!(text.contains(&format!("Interrupted: at least {bound}")) && text.contains("within 60000 ms"), "{text}");
    }
    assert!(page.contains(r#"class="result interrupted""#) && page.contains("limit (--p99)"), "{page}");
}

#[test]
fn a_gateway_that_dies_midway_costs_one_fault_a_message_and_does_not_dilute_the_rate() {
    let mut gateway = Gateway::new("auto").started();
    let started = Instant::now();
    let mut load = Load::start(&gateway, "chat --connections 10 --rate 200 --duration 1h --timeout 1s");
    await_traffic(&gateway);
    gateway.kill();
    let deliveries_end_within = started.elapsed().as_secs_f64();
    // The sending goes on for three times as long again, which a rate over the whole of it would show.
    std::thread::sleep(started.elapsed() * 3);
    load.interrupt();

    let (code, report) = load.finish();
    let [sent, acked, delivered, lost, errors, rate] =
        ["sent", "acked", "delivered", "lost", "errors", "delivered_per_s"].map(|name| report[name].as_u64().unwrap());
    assert!(code == 1 && lost > 0 && lost >= sent - delivered, "{report}");
    assert_eq!(lost + errors, lost.max(sent - acked), "{report}");
    let least = delivered as f64 / (2.0 * deliveries_end_within);
    assert!(rate as f64 >= least.floor() && rate <= 200, "{deliveries_end_within} s: {report}");
}
