use super::*;

const DAY_MS: u64 = 86_400_000;

/// Sends from ana under `limits`, and returns how long she is told to wait, or 0 if the message is stored.
fn wait_ms(memory: &mut Memory, limits: DailyLimits, to: &str, bytes: usize, at_ms: u64) -> u64 {
    let send = send("ana", &memory.messages.len().to_string(), 1, to, &"x".repeat(bytes));
    let outcomes = memory.commit(vec![Write::Send(SendRequest { daily_limits: limits, ..send })], UNIX_MS + at_ms);
    let refusal = outcomes.into_iter().find_map(|outcome| match outcome {
        Outcome::Answered { answer: Answer::Refused { problem, .. }, .. } => Some(problem),
        _ => None,
    });
    refusal
        .inspect(|problem| assert_eq!(problem.code(), Code::RateLimited))
        .map_or(0, |problem| problem.retry_after_ms.into())
}

#[test]
fn what_a_user_stores_counts_with_its_inbox_entries_and_is_allowed_again_as_the_day_passes() {
    let limits = DailyLimits { stored_bytes: 100_000, ..DailyLimits::default() };
    for (to, bytes, allowed) in [("user:bob", 700, 100), ("channel:news", 900, 100), ("group:g", 0, 10)] {
        let mut memory = Memory::default();
        memory.run(set_group("g", (1..99).map(|number| format!("u{number}")).chain(["ana".into()]))).unwrap();
        (0..allowed).for_each(|_| assert_eq!(wait_ms(&mut memory, limits, to, bytes, 0), 0));
        let pause_ms = wait_ms(&mut memory, limits, to, bytes, 0);
        assert_eq!(pause_ms, DAY_MS / allowed);
        assert_eq!(wait_ms(&mut memory, limits, to, bytes, pause_ms - 1), 1);
        assert_eq!(wait_ms(&mut memory, limits, to, bytes, pause_ms), 0);
        assert_eq!(memory.messages.len() as u64, allowed + 1);
    }
}

#[test]
fn only_conversations_that_a_user_begins_count_as_new() {
    let (mut memory, limits) = (Memory::default(), DailyLimits { new_conversations: 2, ..DailyLimits::default() });
    memory.say("eve", "user:ana", "").unwrap();
    memory.run(set_group("g", ["ana"])).unwrap();
    let waits = ["user:a", "user:b", "user:c", "user:a", "user:eve", "group:g"]
        .map(|to| wait_ms(&mut memory, limits, to, 0, 0));
    assert_eq!(waits, [0, 0, DAY_MS / 2, 0, 0, 0]);
    assert!(memory.inbox("c").is_empty());
}

#[test]
fn a_message_above_the_whole_allowance_passes_once_a_day() {
    let (mut memory, limits) = (Memory::default(), DailyLimits { stored_bytes: 10, ..DailyLimits::default() });
    assert_eq!([0, 0, DAY_MS].map(|at_ms| wait_ms(&mut memory, limits, "user:bob", 500, at_ms)), [0, DAY_MS, 0]);
}
