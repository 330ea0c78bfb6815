//! The id service.

use std::collections::BTreeSet;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use ringgate_test_support::*;
use serde_json::Value;

on_both_stores!(no_kind_repeats_through_callers_kills_and_a_clock_that_goes_back, a_restore_hands_out_nothing_again);

const KINDS: [&str; 4] = ["snowflake?", "segment/orders?", "sequence/ana?", "conversation?conversation=group:g&"];

fn take(gateway: &Gateway, kind: &str, count: u64) -> Vec<String> {
    let answer = gateway.call(&format!("POST /v1/ids/{kind}count={count}"), Value::Null);
    // So that they sort as text.
    let ids: Vec<_> =
        answer["ids"].as_array().unwrap().iter().map(|id| format!("{:0>19}", id.as_str().unwrap())).collect();
    assert!(ids.len() as u64 == count && ids.is_sorted_by(|one, next| one < next));
    ids
}

fn no_kind_repeats_through_callers_kills_and_a_clock_that_goes_back(store: &str) {
    let (mut gateway, mut highest) =
        (Gateway::new(store).set("ids.step", 50).with_faults().started(), KINDS.map(|_| String::new()));
    for round in 0..3 {
        for (kind, highest) in KINDS.into_iter().zip(&mut highest) {
            let (gateway, counts) = (&gateway, [1, 1, 7, 300, 100_000]);
            let ids: BTreeSet<_> = std::thread::scope(|scope| {
                let callers = counts.map(|count| scope.spawn(move || take(gateway, kind, count)));
                callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
            });
            assert!(ids.len() == 100_309 && ids.first() > Some(highest), "{kind}");
            *highest = ids.last().unwrap().clone();
            assert!(round > 0 || !kind.starts_with("se") || highest.parse() == Ok(100_309), "{kind} has gaps");
        }
        gateway.kill();
        gateway.switches.set(Switch::ClockStepSeconds, -2 * (round + 1));
        gateway.start();
    }
    assert!(gateway.log_in("ana", "").send(1, "user:bob", "").unwrap().id > highest[0].parse().unwrap());
}

fn a_restore_hands_out_nothing_again(store: &str) {
    let (mut source, mut target) = (Gateway::new(store).started(), Gateway::new(store));
    take(&source, KINDS[1], 1);
    source.stop();
    let file = source.path("export");
    assert_eq!(source.run(&["store", "export", file.to_str().unwrap()]).0, 0);
    source.start();
    let lost = KINDS.map(|kind| take(&source, kind, 3000).pop());
    assert_eq!(target.run(&["store", "import", file.to_str().unwrap()]).0, 0);
    target.start();
    assert!(KINDS.into_iter().zip(lost).all(|(kind, lost)| take(&target, kind, 1).pop() > lost));
}

#[test]
fn a_gateway_that_was_paused_past_its_lease_repeats_nothing_of_its_successor() {
    let (server, database) = (Mysql::shared(), Mysql::shared().database());
    let paused = Gateway::sharing(server.url(&database)).started();
    let mut all: Vec<_> =
        KINDS.iter().flat_map(|kind| take(&paused, kind, 10).into_iter().map(move |id| (kind, id))).collect();
    paused.signal(SIGSTOP);
    eventually("it is stopped", || paused.is_stopped());
    server.sql(&format!("UPDATE {database}.im_committer SET lease_until = '2000-01-01'"));
    let successor = Gateway::sharing(server.url(&database)).started();
    assert_eq!(server.count(&format!("{database}.im_committer")), 1);
    paused.signal(SIGCONT);
    eventually("it has another number", || server.count(&format!("{database}.im_committer")) == 2);
    eventually("it serves again", || paused.api("POST /v1/ids/sequence/other", "", "").0 == 200);
    for gateway in [&successor, &paused, &successor, &paused] {
        all.extend(KINDS.iter().flat_map(|kind| take(gateway, kind, 5000).into_iter().map(move |id| (kind, id))));
    }
    assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
    let sequence: Vec<_> = all.iter().filter(|(kind, _)| **kind == KINDS[2]).collect();
    assert!(sequence.is_sorted());
}

#[test]
fn segments_are_served_while_the_store_fails() {
    let gateway = Gateway::new("auto").with_faults().started();
    take(&gateway, KINDS[1], 1);
    gateway.switches.set(Switch::FailSyncs, 1);
    assert_eq!(gateway.api("POST /v1/ids/segment/new", "", "").0, 503);
    assert_eq!(take(&gateway, KINDS[1], 999).pop().unwrap().parse(), Ok(1000));
    assert_eq!(gateway.api("POST /v1/ids/segment/orders", "", "").0, 503);
}

#[test]
fn a_number_beyond_two_to_the_53_passes_unchanged() {
    let (server, database) = (Mysql::shared(), Mysql::shared().database());
    let gateway = Gateway::on(server.url(&database)).started();
    server.sql(&format!("INSERT INTO {database}.im_counter VALUES ('segment:big', 1 << 53, 0)"));
    let script = format!(
        "fetch('http://{}/v1/ids/segment/big', {{method: 'POST', headers: {{authorization: 'Bearer {API_KEY}'}}}})
            .then(answer => answer.json()).then(({{ids}}) => console.log(ids[0]))",
        gateway.admin
    );
    assert_eq!(succeed(gateway.beside("node").args(["-e", &script])), b"9007199254740993\n");
}

#[test]
fn decode_shows_what_an_id_is_made_of() {
    let gateway = Gateway::new("auto").started();
    let decode = |id: &str| gateway.run(&["id", "decode", id]);
    let expected =
        "kind     snowflake\ntime     2026-01-25T20:31:23.648Z\ntime_ms  1769373083648\nworker   0\ncounter  1\n";
    assert_eq!(decode("9007199254740993").1, expected);
    let (before_ms, said) = (unix_us() / 1000, decode(&take(&gateway, KINDS[3], 1)[0]).1);
    let time_ms = said.split_whitespace().skip_while(|word| *word != "time_ms").nth(1).unwrap().parse().unwrap();
    assert!(said.contains("type     group") && (before_ms..=unix_us() / 1000).contains(&time_ms), "{said}");
    assert!(["x", "-1", "9223372036854775808"].iter().all(|bad| decode(bad).0 == 2));
}
