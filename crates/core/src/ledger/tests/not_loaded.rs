use super::*;
use crate::ledger::counters::Count;
use crate::ledger::jobs::JobCommand;
use crate::snowflake::Snowflakes;

/// Applies `applied` to a state that was loaded for `loaded`, as a bug in `State::load` would have it.
fn apply_to_other_state(memory: &mut Memory, loaded: &[Write], applied: &[Write]) -> Result<(), NotLoaded> {
    let state = State::load(memory, loaded, memory.context).unwrap();
    apply(state, applied, &mut Snowflakes::resume(0, 0), Stamp::with_lag(UNIX_MS, 0)).map(drop)
}

#[test]
fn a_batch_that_uses_what_was_not_loaded_fails_whole() {
    let mut memory = Memory::default();
    memory.run(set_group("g", ["ana", "bob"])).unwrap();
    let to = |to| Write::Send(send("ana", "d", 1, to, "hi"));
    let key = Some(IdempotencyKey { key: "k".into(), digest: 1 });
    for (write, what) in [
        (Write::Send(send("eve", "d", 1, "user:bob", "hi")), "a device"),
        (to("user:eve"), "a conversation"),
        (change_group("g", GroupChange::Remove(id("bob"))), "a conversation"),
        (command(Command::SendMessages { messages: Vec::new(), key }), "an idempotency key"),
        (command(Command::Revoke(Holder::new(id("ana"), None))), "a revocation"),
        (job_command(JobCommand::Cancel { key: "1".into() }), "a job"),
        (job_command(JobCommand::Claim(claim("events", UNIX_MS))), "a job"),
        (put_queue("q", None), "a destination"),
        (command(Command::Count(Count { name: "n".into(), step: 1, above: 0 })), "a counter"),
    ] {
        let loaded = [to("user:bob"), command(Command::TakeIds(1))];
        let applied = [write, to("user:bob")];
        assert_eq!(apply_to_other_state(&mut memory, &loaded, &applied), Err(NotLoaded(what)));
    }
    let add = |user| [change_group("g", GroupChange::Add(id(user)))];
    assert_eq!(apply_to_other_state(&mut memory, &add("cy"), &add("eve")), Err(NotLoaded("an inbox")));
    let from_backend =
        [command(Command::SendMessages { messages: vec![backend_message(None, "group:g", "")], key: None })];
    let from_outsider = [Write::Send(send("eve", "d", 1, "group:g", ""))];
    assert_eq!(apply_to_other_state(&mut memory, &from_outsider, &from_backend), Err(NotLoaded("a group's members")));
    assert_eq!(apply_to_other_state(&mut memory, &[], &from_backend), Err(NotLoaded("a write")));
}

#[test]
fn no_write_panics_on_a_state_that_was_loaded_for_others() {
    let (mut memory, rng) = (Memory::default(), &mut fastrand::Rng::with_seed(1));
    for round in 1..300 {
        let [loaded, applied] =
            [(); 2].map(|()| [random_writes(rng, round, 4), random_job_writes(rng, &memory, UNIX_MS, 4)].concat());
        _ = apply_to_other_state(&mut memory, &loaded, &applied);
        memory.commit(loaded, UNIX_MS);
    }
}
