//! A wall clock that is wrong for a while.

use super::*;

const FAR_MS: i64 = 90 * DAY_MS as i64;

#[test]
fn what_was_stored_while_the_clock_was_ahead_runs_after_its_delay_once_it_is_right() {
    for restarts in [false, true] {
        let mut world = World::with_queues(&["q"]);
        world.step_ms = FAR_MS;
        world.add("q", "retried", [0]);
        world.serve(200, |_| fails(Cause::Other));
        world.add("q", "delayed", [60_000; 300]);
        world.prepare("t");
        world.step_ms = 0;
        if restarts {
            world.scheduler = Scheduler::new(policy());
        }
        let verdict = |call: &Call| Ok(call.jobs[0].key.starts_with('/').then_some(Verdict::Commit));
        assert_eq!([59_000, 10_000].map(|for_ms| world.serve(for_ms, verdict).len()), [2, 300]);
        assert!(world.memory.jobs.values().all(|job| job.state().is_finished()));
    }
}

#[test]
fn a_clock_that_was_behind_makes_no_task_early_or_late() {
    for steps_ms in [&[-FAR_MS][..], &[-FAR_MS, -FAR_MS / 2], &[-20_000]] {
        let mut world = World::with_queues(&["q"]);
        world.add("q", "", [100_000]);
        for &step_ms in steps_ms {
            world.step_ms = step_ms;
            world.run_until(world.ms + 5000);
        }
        world.step_ms = 0;
        assert_eq!(world.serve(200_000, |_| Ok(None)), [100_000], "{steps_ms:?}");
    }
}

#[test]
fn leaps_use_up_neither_checks_nor_attempts() {
    let mut world = World::with_queues(&["q"]);
    world.scheduler = Scheduler::new(Policy { attempts: 2, backoff_ms: LONGEST_BACKOFF_MS, max_checks: 1, ..policy() });
    world.add("q", "", [0]);
    world.prepare("t");
    world.serve(1000, |_| fails(Cause::Undecided));
    for leap in 1..=5 {
        world.step_ms = leap * FAR_MS;
        assert_eq!(world.serve(2000, |_| fails(Cause::Undecided)).len(), 2);
    }
    world.step_ms = 0;
    world.run_until(world.ms + 2000);
    assert!(world.memory.jobs.values().all(|job| job.state().is_waiting() && job.wake_ms < UNIX_MS + DAY_MS));
}

#[test]
fn a_backend_that_refuses_a_wrong_timestamp_kills_nothing() {
    let mut world = World::with_queues(&["q"]);
    world.scheduler = Scheduler::new(Policy { attempts: 1, ..policy() });
    world.add("q", "", [0]);
    world.announce(0);
    assert!(world.serve(10_000, |_| fails(Cause::ClockSkew)).len() > 6);
    assert_eq!(world.serve(20_000, |_| Ok(None)).len(), 2);
}

#[test]
fn a_step_back_during_a_call_does_not_strand_its_retry() {
    let mut world = World::with_queues(&["q"]);
    world.step_ms = FAR_MS;
    world.add("q", "", [0]);
    world.run_until(100);
    world.step_ms = 0;
    world.answer_all(&fails(Cause::Other));
    assert_eq!(world.serve(2000, |_| Ok(None)).len(), 1);
}

#[test]
fn events_keep_the_order_of_their_commits_through_steps() {
    let (mut world, mut taken) = (World::with_queues(&[]), Vec::new());
    for (name, step_ms) in [0, FAR_MS, -FAR_MS, 0, 0].into_iter().enumerate() {
        world.step_ms = step_ms;
        world.announce(name);
    }
    world.serve(1000, |call| (taken.extend(names_in(call)), Ok(None)).1);
    assert_eq!(taken, [0, 1, 2, 3, 4]);
}
