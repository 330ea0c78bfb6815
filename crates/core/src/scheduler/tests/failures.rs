//! What follows a failed callback.

use std::collections::BTreeSet;

use super::*;

#[test]
fn a_retry_waits_for_the_longer_of_backoff_and_retry_after_up_to_an_hour_and_with_jitter() {
    for (retry_after_ms, expected_ms) in [(0, 500), (5000, 5000), (u64::MAX, LONGEST_BACKOFF_MS)] {
        let mut world = World::with_queues(&["q"]);
        world.add("q", "", [0; 5]);
        world.run_until(1);
        world.answer_all(&Err(Failure { retry_after_ms: Some(retry_after_ms), ..Failure::new(Cause::Busy, "429") }));
        world.run_until(1 + GATHER_MS);
        let pauses: BTreeSet<_> = world.memory.jobs.values().map(|job| job.wake_ms - world.now().unix_ms).collect();
        assert!(pauses.len() > 1 && pauses.iter().all(|pause| is_about(*pause, expected_ms)), "{pauses:?}");
    }
}

#[test]
fn only_answered_checks_bring_a_rollback_nearer() {
    let mut world = World::with_queues(&[]);
    world.prepare("t");
    let mut causes = [Cause::Unreachable, Cause::Other, Cause::Rejected, Cause::TooLarge].into_iter().cycle();
    let starts = world.serve(DAY_MS / 12, |_| fails(causes.next().unwrap()));
    let pauses: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(pauses.len() > 20 && is_about(pauses[0], 500) && is_about(pauses[20], LONGEST_CHECK_BACKOFF_MS));
    assert_eq!(world.only_job().state(), JobState::Prepared);
    assert_eq!(world.serve(1_000_000, |_| fails(Cause::Undecided)).len(), 15);
    assert_eq!(world.only_job().state(), JobState::RolledBack);
}

#[test]
fn events_outlast_any_outage_and_keep_their_order() {
    let (mut world, mut taken) = (World::with_queues(&[]), Vec::new());
    let mut starts = Vec::new();
    for name in 0..10 {
        world.announce(name);
        starts.extend(world.serve(200_000, |_| fails([Cause::Unreachable, Cause::Other][name % 2])));
    }
    assert!(starts.len() > 30 && is_about(starts[30] - starts[29], LONGEST_EVENTS_BACKOFF_MS));
    assert!(world.scheduler.events_stalled_ms(world.ms) > 1_999_000);
    world.serve(70_000, |call| (taken.extend(names_in(call)), Ok(None)).1);
    assert_eq!((taken, world.scheduler.events_stalled_ms(world.ms)), ((0..10).collect(), 0));
}

#[test]
fn only_the_events_that_the_backend_rejects_are_given_up() {
    for (cause, attempts) in [(Cause::TooLarge, 1), (Cause::Rejected, 20)] {
        let (mut world, mut taken) = (World::with_queues(&[]), Vec::new());
        (0..10).for_each(|name| world.announce(name));
        world.serve(1_000_000, |call| match names_in(call) {
            names if names.contains(&3) => fails(cause),
            names => (taken.extend(names), Ok(None)).1,
        });
        assert_eq!(taken, [0, 1, 2, 4, 5, 6, 7, 8, 9]);
        assert_eq!((world.only_job().state(), world.only_job().attempts), (JobState::Dead, attempts));
    }
}

#[test]
fn a_new_event_does_not_overtake_a_backlog_that_is_being_claimed_again() {
    let (mut world, mut taken) = (World::with_queues(&[]), Vec::new());
    (0..600).for_each(|name| world.announce(name));
    world.run_until(1000);
    world.calls.clear();
    world.scheduler = Scheduler::new(policy());
    world.announce(600);
    world.serve(5000, |call| (taken.extend(names_in(call)), Ok(None)).1);
    assert_eq!(taken, Vec::from_iter(0..=600));
}
