//! Random writes and a fixed set of reads, for tests that compare one store's answers with another's.

use ringgate_protocol::{Position, Seq, wire};

use super::builders::{
    backend_message, change_group, claim, command, id, job_command, prepare, put_queue, send, set_group, task,
};
use super::store::{EPOCH, Memory};
use crate::ledger::bans::NewBan;
use crate::ledger::contacts::ListCursor;
use crate::ledger::conversation::Conversation;
use crate::ledger::counters;
use crate::ledger::counters::Count;
use crate::ledger::inbox::DeviceKey;
use crate::ledger::jobs::{
    Claim, Ending, Event, EventKind, JobCommand, JobQuery, JobState, Place, Verdict, task_key, transaction_key,
};
use crate::ledger::messages::{BackendMessage, IdempotencyKey};
use crate::ledger::outcomes::Ticket;
use crate::ledger::requests::{Command, GroupChange, Marked, PageRange, PostCursor, Query, Read, SendRequest, Write};
use crate::ledger::revocations::Holder;
use crate::ledger::stamp::Mark;
use crate::ledger::stored::delayed_message::When;

/// Ids that differ only in case, padding or a four-byte character, so a store with a careless collation confuses them.
pub const NEAR_IDS: [&str; 6] = ["aB", "Ab", "aB ", "a\u{1f600}", "a\u{1f601}", "a'\\b"];

/// Makes random writes of every kind among [`NEAR_IDS`]. Some are repeats and some will be refused. Cids rise with
/// `round`.
pub fn random_writes(rng: &mut fastrand::Rng, round: u64, count: usize) -> Vec<Write> {
    let mut one = || {
        let [user, other, group] = [(); 3].map(|()| rng.choice(NEAR_IDS).unwrap());
        let to = format!("{}:{group}", rng.choice(["user", "user", "group", "group", "channel"]).unwrap());
        match rng.u8(0..16) {
            0 => set_group(group, NEAR_IDS.into_iter().filter(|_| rng.u8(0..4) > 0)),
            1 => change_group(group, GroupChange::Add(id(user))),
            2 if rng.u8(0..4) == 0 => change_group(group, GroupChange::Delete),
            2 => change_group(group, GroupChange::Remove(id(user))),
            3 if rng.bool() => {
                let ban =
                    NewBan { until_ms: rng.bool().then_some(round), only_sending: rng.bool(), reason: other.into() };
                command(Command::Ban { user: id(user), ban: rng.bool().then_some(ban) })
            }
            3 => command(Command::Revoke(Holder::new(id(user), rng.bool().then(|| id(other))))),
            4 | 5 => {
                let key =
                    rng.bool().then(|| IdempotencyKey { key: format!("{other}{}", round / 3), digest: rng.u128(0..2) });
                command(Command::SendMessages {
                    messages: vec![backend_message(rng.bool().then_some(user), &to, other)],
                    key,
                })
            }
            6 | 7 => {
                let (conversation, position) =
                    (Conversation::addressed_by(&id(user), &to).unwrap(), Position(rng.u64(0..40)));
                command(Command::MarkRead { user: id(user), conversation, position })
            }
            8 => {
                let cursors = vec![(DeviceKey { user: id(user), device: id(other) }, Seq(round))];
                Write::SaveCursors { ticket: Ticket::default(), epoch: EPOCH, cursors }
            }
            9 => Write::Send(SendRequest {
                body: wire::send::Body::Data(vec![0, 0xff, b'\''].into()),
                ..send(user, other, round * 2, &to, "")
            }),
            _ => Write::Send(send(user, other, round * 2 + rng.u64(0..4), &to, group)),
        }
    };
    (0..count).map(|_| one()).collect()
}

/// Makes random writes about jobs and counters. They name jobs and destinations that exist in `memory`, so that they
/// take effect.
pub fn random_job_writes(rng: &mut fastrand::Rng, memory: &Memory, unix_ms: u64, count: usize) -> Vec<Write> {
    let mut one = || {
        let [queue, user] = [(); 2].map(|()| rng.choice(NEAR_IDS).unwrap());
        let (job, delay_ms) = (rng.choice(memory.jobs.values()).cloned().unwrap_or_default(), rng.u64(0..6000));
        let to = format!("{}:{user}", rng.choice(["user", "group"]).unwrap());
        let message =
            BackendMessage { when: rng.bool().then_some(When::After(delay_ms)), ..backend_message(None, &to, queue) };
        let (task, name) = (task(queue, user, delay_ms), format!("{user}{}", unix_ms / 2000));
        let verdict = rng.choice([Verdict::Commit, Verdict::RollBack]).unwrap();
        job_command(match rng.u8(0..24) {
            0 | 1 => return put_queue(queue, rng.bool().then_some(user)),
            2 if rng.u8(0..4) == 0 => JobCommand::DeleteQueue(id(queue)),
            2..=6 => JobCommand::AddTask { task, key: None },
            7 => return command(Command::SendMessages { messages: vec![message], key: None }),
            8 if !job.key.starts_with('/') => JobCommand::Cancel { key: job.key },
            9 if !job.key.starts_with('/') => JobCommand::Retry { key: job.key },
            8..=11 => prepare(&name, &[message], vec![task], delay_ms),
            12 | 13 => JobCommand::Decide { key: transaction_key(&id(&name)), verdict },
            14 => JobCommand::Announce(vec![Event::of_user(EventKind::Online, &id(user), unix_ms)]),
            15 => return command(Command::Count(Count { name: counters::segment(&id(user)), step: 7, above: 0 })),
            16..=18 => {
                let destination = rng.choice(memory.destinations.keys()).map_or("none", String::as_str);
                let (rewind, room_bytes) = (rng.bool().then(Place::default), rng.choice([0, 200, 1 << 20]).unwrap());
                JobCommand::Claim(Claim { rewind, room_bytes, ..claim(destination, unix_ms) })
            }
            _ => {
                let ending = match rng.u8(0..4) {
                    0 => Ending::GiveUp { reason: user.into(), attempts: 3 },
                    1 => Ending::Again { reason: user.into(), pause_ms: delay_ms },
                    _ if job.key.starts_with('/') => Ending::Decided(verdict),
                    _ => Ending::Done,
                };
                JobCommand::Settle { place: job.place(), ending, bytes: 0 }
            }
        })
    };
    (0..count).map(|_| one()).collect()
}

/// Makes reads of every kind, which between them show all that [`random_writes`] and [`random_job_writes`] store.
pub fn all_reads() -> Vec<Read> {
    let (ticket, mut reads) = (Ticket::default(), Vec::new());
    for user in NEAR_IDS.map(id) {
        let mut queries = vec![
            Query::Members { group: user.clone() },
            Query::Ban(user.clone()),
            Query::Bans { after: Some(user.clone()), limit: 2 },
            Query::Channel { channel: user.clone(), after: Some(PostCursor { position: Position(1), id: 0 }) },
            Query::Channel { channel: user.clone(), after: Some(PostCursor { position: Position(9), id: 1 << 57 }) },
            Query::inbox(user.clone(), Seq(2), None, 500),
            Query::inbox(user.clone(), Seq(2), Some(Mark(1)), 3),
            Query::Conversations { user: user.clone(), below: ListCursor::TOP, limit: 500, max_bytes: 1 << 20 },
            Query::Conversations { user: user.clone(), below: ListCursor::TOP, limit: 2, max_bytes: 100 },
        ];
        for (queue, limit) in [(None, 500), (Some(user.clone()), 500), (Some(user.clone()), 2)] {
            for mut states in ["", "/"].map(|key| JobState::all_for(key).to_vec()) {
                states.retain(|state| *state != JobState::Unlisted);
                let (queue, after_key) = (queue.clone(), if limit == 2 { task_key(1 << 57) } else { String::new() });
                queries.push(Query::Jobs(JobQuery::Jobs { states, queue, after_key, limit }));
            }
        }
        queries.push(Query::Jobs(JobQuery::Queues { after: user.to_string(), limit: 3 }));
        for other in NEAR_IDS {
            let device = DeviceKey { user: user.clone(), device: id(other) };
            reads.push(Read::LoginState { ticket, device, marked: Marked::AtSavedCursor { or_head: true } });
            for conversation in
                [format!("user:{other}"), format!("group:{other}"), format!("channel:{other}"), "system".into()]
            {
                for (before, after, limit) in [(0, None, 500), (6, None, 2), (0, Some(1), 3)] {
                    let request = wire::History { conversation: conversation.clone(), before, limit, after };
                    queries.push(Query::history(user.clone(), &request).unwrap());
                }
            }
        }
        for (after, through, max_entries, max_bytes) in
            [(0, 10_000, 10_000, 1 << 20), (3, 50, 4, 1 << 20), (1, 9, 9, 100)]
        {
            let range =
                PageRange { user: user.clone(), after: Seq(after), through: Seq(through), max_entries, max_bytes };
            reads.push(Read::Page { ticket, range });
        }
        reads.extend(queries.into_iter().map(|query| Read::Query { ticket, query }));
    }
    reads
}
