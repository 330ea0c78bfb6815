use std::fs;
use std::net::TcpListener;

use super::{forward, passes, refuses};
use crate::support::*;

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
