//! The load generator against NATS and Mosquitto.

use ringgate_test_support::*;

use super::{passes, refuses};

/// It is never started and has no secret: it lends the load generator a folder.
fn no_gateway() -> Gateway {
    Gateway::new("auto").unset("auth.secret")
}

fn runs_what_needs_no_store(protocol: &str, broker: &Broker) {
    let peer = format!("--protocol {protocol} --target {} --connections 21 --threads 2", broker.address);
    let run = |arguments: &str| passes(&no_gateway(), &format!("{arguments} {peer} --duration 100ms"));
    let held = run(&format!("hold --pid {}", broker.pid()));
    assert!(held["protocol"] == protocol && held["server"]["resident_bytes"].as_u64() > Some(0), "{held}");
    assert_eq!(run("signal --rate 500 --size 20KiB")["sent"], 50);
    run("signal --in-flight 20");
    let posts = run("broadcast --rate 320 --burst 8");
    assert!(posts["sent"] == 32 && posts["missed"] == 0, "{posts}");
}

#[test]
fn nats_runs_what_needs_no_store() {
    runs_what_needs_no_store("nats", &Broker::nats());
}

#[test]
fn mqtt_runs_what_needs_no_store() {
    runs_what_needs_no_store("mqtt", &Broker::mosquitto());
}

#[test]
fn jetstream_acks_and_delivers_either_way_and_the_stream_is_deleted() {
    let broker = Broker::nats();
    let peer = format!("--protocol nats --target {} --connections 12 --duration 200ms", broker.address);
    for arguments in ["--in-flight 2", "--rate 200 --jetstream consumers"] {
        let report = passes(&no_gateway(), &format!("chat {peer} {arguments}"));
        assert!(report["acked"] == report["sent"] && report["signals"] == false, "{report}");
    }
    // The server may take the folders away a moment after it answers.
    let streams = broker.process.path("jetstream/jetstream/$G/streams");
    assert!(broker.process.path("jetstream/jetstream").is_dir());
    eventually("no stream is left", || streams.read_dir().map_or(0, Iterator::count) == 0);
}

#[test]
fn the_wrong_server_is_a_failure_with_its_cause() {
    let (nats, gateway) = (Broker::nats(), Gateway::new("auto").started());
    let cases = [
        ("hold --protocol mqtt", nats.address, "the answer is not MQTT"),
        ("hold --protocol nats", gateway.address, "the answer is not NATS"),
        ("chat --protocol nats", gateway.address, "cannot make a stream"),
    ];
    for (arguments, target, cause) in cases {
        let mut load = Load::start(&gateway, &format!("{arguments} --connections 2 --target {target}"));
        assert!(load.finish().0 == 1 && load.output().contains(cause), "{}", load.output());
    }
}

#[test]
fn what_a_peer_cannot_do_is_refused() {
    refuses("chat --protocol mqtt", "has no stored messages");
    refuses("capacity --protocol mqtt", "has no stored messages");
    refuses("storm --protocol nats", "no inbox to catch up on");
    refuses("chat --protocol nats --group-size 2", "has no groups");
    refuses("signal --protocol nats --target 127.0.0.1:1 --resume", "--resume is for TLS");
    refuses("signal --protocol nats --transport ws", "does not run on WebSocket");
    refuses("signal --protocol nats", "name it with --target");
    refuses("chat --jetstream consumers", "--jetstream is for stored messages on NATS");
}
