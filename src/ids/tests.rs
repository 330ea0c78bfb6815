use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringgate_core::ledger::memory::{Memory, id};
use ringgate_core::ledger::{self, ask::Request};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::*;

/// The ledger, 200 ms away on tokio's paused clock.
#[derive(Clone, Default)]
struct Slow(Arc<Inner>);

#[derive(Default)]
struct Inner {
    memory: Mutex<Memory>,
    is_down: AtomicBool,
    asked: AtomicUsize,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
}

impl Store for Slow {
    async fn reserve(&self, request: impl Request<Reply = u64> + Send) -> Result<u64, Problem> {
        let Inner { memory, is_down, in_flight, most_in_flight, .. } = &*self.0;
        self.0.asked.fetch_add(1, SeqCst);
        most_in_flight.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(Duration::from_millis(200)).await;
        in_flight.fetch_sub(1, SeqCst);
        if is_down.load(SeqCst) {
            return Err(ledger::unavailable("it is down"));
        }
        memory.lock().unwrap().request(request, clock::unix_ms())
    }
}

#[tokio::test(start_paused = true)]
async fn a_crowd_on_a_small_step_waits_for_one_refill_at_a_time() {
    let store = Slow::default();
    let (service, mut callers) = (Arc::new(Service::new(store.clone(), 50, false)), JoinSet::new());
    for service in vec![service; 2000] {
        callers.spawn(async move { service.segment(&id("orders"), 1).await.unwrap()[0] });
    }
    assert!(BTreeSet::from_iter(callers.join_all().await).into_iter().eq(1..=2000));
    assert!(store.0.most_in_flight.load(SeqCst) == 1 && store.0.asked.load(SeqCst) < 10);
}

#[tokio::test(start_paused = true)]
async fn segments_serve_on_through_an_outage_and_their_step_shrinks_again() {
    let (store, tag) = (Slow::default(), id("orders"));
    let service = Service::new(store.clone(), 100, false);
    service.segment(&tag, 20).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    store.0.is_down.store(true, SeqCst);
    let started = Instant::now();
    assert!(service.segment(&tag, 280).await.unwrap().into_iter().eq(21..=300) && started.elapsed().is_zero());
    assert!(service.segment(&tag, 1).await.is_err());
    store.0.is_down.store(false, SeqCst);
    assert_eq!(service.segment(&tag, 1).await.unwrap(), [301]);

    for _ in 0..1000 {
        sleep(Duration::from_secs(10)).await;
        service.segment(&tag, 1).await.unwrap();
    }
    let after_restart = Service::new(store, 100, false).segment(&tag, 1).await.unwrap()[0];
    assert!((1302..=1501).contains(&after_restart), "{after_restart}");
}

#[tokio::test(start_paused = true)]
async fn a_sequence_rises_through_forgetting_and_restarts_in_bounded_memory() {
    let (store, key) = (Slow::default(), id("k"));
    let service = Service::new(store.clone(), 1, false);
    assert!(service.sequence(&key, 3).await.unwrap().eq(1..=3));
    for other in 0..600_000 {
        _ = service.sequence(&id(&other.to_string()), 1).await.unwrap();
    }
    assert!(service.sections.as_ref().unwrap().key_count() < 460_000 && store.0.asked.load(SeqCst) == 1024);
    assert!(service.sequence(&key, 25_000).await.unwrap().eq(4..=25_003));
    assert!(Service::new(store.clone(), 1, false).sequence(&key, 1).await.unwrap().eq([40_001]));
    assert!(Service::new(store, 1, true).sequence(&key, 1).await.unwrap().eq([50_001]));
}

#[tokio::test(start_paused = true)]
async fn ids_with_a_time_rise_across_blocks_and_restarts() {
    let (store, target) = (Slow::default(), Target::parse("group:team").unwrap());
    let (mut snowflakes, mut texts) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        let service = Service::new(store.clone(), 1, false);
        for count in [1, 1, 5000, 2] {
            snowflakes.extend(service.snowflakes(count).await.unwrap());
            texts.extend(service.conversation_ids(target, count).await.unwrap().map(|id| id.to_string()));
        }
    }
    assert!(snowflakes.is_sorted_by(|one, next| one < next) && texts.is_sorted_by(|one, next| one < next));
    let read = ConversationId::parse(&texts[0].to_lowercase()).unwrap();
    assert_eq!((read.to_string(), read.kind(), texts.len()), (texts[0].clone(), Some("group"), 10_008));
    assert!(
        ["", "0000-0000-0000-0000", &texts[0].replace('-', "")].iter().all(|bad| ConversationId::parse(bad).is_none())
    );
}
