//! A store in memory, for tests of the rules.

use std::collections::{BTreeMap, BTreeSet};

use prost::{DecodeError, Message as _};
use ringgate_protocol::{Cid, Id, Position, Seq, wire};

use super::counters::{self, Count, Counter};
use super::jobs::*;
use super::*;

pub const EPOCH: Epoch = Epoch(0xe);

#[derive(Clone, Default)]
pub struct Memory {
    pub id_ceiling_ms: u64,
    pub conversations: BTreeMap<Conversation, ConversationHead>,
    pub contacts: BTreeSet<(Id, Conversation)>,
    pub messages: BTreeMap<(Conversation, Position), StoredMessage>,
    pub inboxes: BTreeMap<(Id, Seq), Content>,
    pub cursors: BTreeMap<DeviceKey, Seq>,
    pub heads: BTreeMap<Id, Seq>,
    pub jobs: BTreeMap<String, Job>,
    pub destinations: BTreeMap<String, Destination>,
    pub context: Context,
    counters: BTreeMap<String, Counter>,
    members: BTreeMap<Id, BTreeMap<Id, Member>>,
    last_cids: BTreeMap<DeviceKey, Cid>,
    sends: BTreeMap<(DeviceKey, Cid), StoredSend>,
    posts: BTreeMap<String, StoredPost>,
    revocations: BTreeMap<Holder, u64>,
}

impl Memory {
    /// In as many batches as it takes.
    pub fn commit(&mut self, writes: Vec<Write>, unix_ms: u64) -> Vec<Outcome> {
        let (mut rest, mut all) = (&writes[..], Vec::new());
        while !rest.is_empty() {
            let batch = rest.split_off(..State::load(self, rest, self.context).unwrap().fits).unwrap();
            let (changes, outcomes) = self.prepare(batch, unix_ms);
            self.write(&changes);
            all.extend(outcomes);
        }
        all
    }

    /// Runs one batch, and writes nothing.
    pub fn prepare(&mut self, batch: &[Write], unix_ms: u64) -> (Changes, Vec<Outcome>) {
        let mut ids = Snowflakes::resume(self.context.worker as u16, self.id_ceiling_ms);
        apply(State::load(self, batch, self.context).unwrap(), batch, &mut ids, unix_ms)
    }

    pub fn read(&mut self, read: Read) -> Outcome {
        answer(self, &[read]).unwrap().remove(0)
    }

    pub fn write(&mut self, changes: &Changes) {
        let (entries, others): (Vec<_>, Vec<_>) =
            changes.records.iter().cloned().partition(|record| matches!(record, Record::Entry { .. }));
        others.into_iter().chain(entries).for_each(|record| self.put(record));
        self.id_ceiling_ms = changes.id_ceiling_ms;
    }

    fn put(&mut self, record: Record) {
        match record {
            Record::Message(stored) => {
                self.sends.extend(stored.origin().map(|origin| (origin, stored.as_send())));
                let place = (stored.conversation.clone(), Position(stored.message.position));
                assert!(self.messages.insert(place, *stored).is_none());
            }
            Record::Entry { user, seq, item, .. } => {
                let content = match item {
                    Item::Message(to) => {
                        Content::Message(self.messages[&(to.conversation.clone(), to.position)].encoded.clone())
                    }
                    Item::Note(note) => note,
                };
                assert!(self.inboxes.insert((user, seq), content).is_none());
            }
            Record::Inbox { user, head, is_new } => assert_eq!(self.heads.insert(user, head).is_none(), is_new),
            Record::Device { device, last_cid, is_new } => {
                assert_eq!(self.last_cids.insert(device, last_cid).is_none(), is_new);
            }
            Record::Cursor { device, seq } => _ = self.cursors.insert(device, seq),
            Record::Conversation { conversation, head, is_new } => {
                self.contacts
                    .extend(conversation.participants().iter().map(|user| (user.clone(), conversation.clone())));
                assert_eq!(self.conversations.insert(conversation, head).is_none(), is_new);
            }
            Record::Member { group, user, member } => {
                let contact = (user.clone(), Conversation::Group(group.clone()));
                let members = self.members.entry(group).or_default();
                match member {
                    Some(member) => _ = (members.insert(user, member), self.contacts.insert(contact)),
                    None => _ = (members.remove(&user), self.contacts.remove(&contact)),
                }
            }
            Record::Revocation { holder, through_s } => _ = self.revocations.insert(holder, through_s),
            Record::Post { key, post } => assert!(self.posts.insert(key, post).is_none()),
            Record::Job { before, after } => {
                assert_eq!(before.as_ref().and_then(|job| self.jobs.remove(&job.key)).as_ref(), before.as_deref());
                after.inspect(|job| assert!(self.jobs.insert(job.key.clone(), Job::clone(job)).is_none()));
            }
            Record::Destination { name, destination, is_new } => {
                assert_eq!(self.destinations.remove(&name).is_none(), is_new);
                self.destinations.extend(destination.map(|destination| (name, *destination)));
            }
            Record::Counter { name, counter, .. } => _ = self.counters.insert(name, counter),
        }
    }
}

fn find<K: Ord, V: Clone>(map: &BTreeMap<K, V>, keys: &[K]) -> Result<Vec<Option<V>>, DecodeError> {
    assert!(keys.is_sorted());
    Ok(keys.iter().map(|key| map.get(key).cloned()).collect())
}

fn find_or_zero<K: Ord, V: Clone + Default>(map: &BTreeMap<K, V>, keys: &[K]) -> Result<Vec<V>, DecodeError> {
    Ok(find(map, keys)?.into_iter().map(Option::unwrap_or_default).collect())
}

impl Source for Memory {
    type Error = DecodeError;

    fn epoch(&self) -> Epoch {
        EPOCH
    }

    fn last_cids(&mut self, devices: &[DeviceKey]) -> Result<Vec<Cid>, DecodeError> {
        find_or_zero(&self.last_cids, devices)
    }

    fn conversations(&mut self, conversations: &[Conversation]) -> Result<Vec<ConversationHead>, DecodeError> {
        find_or_zero(&self.conversations, conversations)
    }

    fn earlier_posts(&mut self, keys: &[String]) -> Result<Vec<Option<StoredPost>>, DecodeError> {
        find(&self.posts, keys)
    }

    fn earlier_sends(&mut self, sends: &[(DeviceKey, Cid)]) -> Result<Vec<Option<StoredSend>>, DecodeError> {
        find(&self.sends, sends)
    }

    fn all_members(&mut self, groups: &[Id]) -> Result<Vec<BTreeMap<Id, Member>>, DecodeError> {
        find_or_zero(&self.members, groups)
    }

    fn members(&mut self, keys: &[(Id, Id)]) -> Result<Vec<Option<Member>>, DecodeError> {
        Ok(keys.iter().map(|(group, user)| self.members.get(group)?.get(user).copied()).collect())
    }

    fn revocations(&mut self, holders: &[Holder]) -> Result<Vec<Option<u64>>, DecodeError> {
        find(&self.revocations, holders)
    }

    fn heads(&mut self, users: &[Id]) -> Result<Vec<Seq>, DecodeError> {
        find_or_zero(&self.heads, users)
    }

    fn jobs(&mut self, keys: &[String]) -> Result<Vec<Option<Job>>, DecodeError> {
        find(&self.jobs, keys)
    }

    fn destinations(&mut self, names: &[String]) -> Result<Vec<Option<Destination>>, DecodeError> {
        find(&self.destinations, names)
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<Job>, DecodeError> {
        let is_there = |job: &&Job| job.destination == scan.destination && !job.state().is_finished();
        let mut jobs: Vec<_> = self.jobs.values().filter(is_there).cloned().collect();
        jobs.retain(|job| job.place() >= scan.from && job.wake_ms <= scan.through_ms);
        jobs.sort_by_key(Job::place);
        Ok(up_to(scan.max_bytes, jobs.into_iter().take(scan.max_jobs), Job::encoded_len).collect())
    }

    fn counters(&mut self, names: &[String]) -> Result<Vec<Counter>, DecodeError> {
        find_or_zero(&self.counters, names)
    }
}

impl View for Memory {
    fn cutoff_ms(&self) -> u64 {
        0
    }

    fn list_jobs(&mut self, listing: &Listing) -> Result<Vec<Job>, DecodeError> {
        let jobs = self.jobs.values().filter(|job| job.state() == listing.state && *job.key > *listing.after_key);
        let jobs = jobs.filter(|job| listing.queue.is_none_or(|queue| job.queue == queue.as_str()));
        Ok(up_to(listing.max_bytes, jobs.take(listing.max_jobs).cloned(), Job::encoded_len).collect())
    }

    fn all_destinations(&mut self) -> Result<Vec<(String, Destination)>, DecodeError> {
        Ok(self.destinations.clone().into_iter().collect())
    }

    fn cursors(&mut self, devices: &[DeviceKey]) -> Result<Vec<Option<Seq>>, DecodeError> {
        find(&self.cursors, devices)
    }

    fn entries(&mut self, range: &PageRange) -> Result<Vec<Entry>, DecodeError> {
        let stored = self.inboxes.range((range.user.clone(), range.after.next())..=(range.user.clone(), range.through));
        let entries =
            stored.map(|(&(_, seq), content)| Entry { seq, content: content.clone() }).take(range.max_entries);
        Ok(up_to(range.max_bytes, entries, |entry| entry.content.bytes().len()).collect())
    }

    fn contacts(&mut self, user: &Id) -> Result<Vec<Conversation>, DecodeError> {
        Ok(self.contacts.iter().filter(|(owner, _)| owner == user).map(|(_, contact)| contact.clone()).collect())
    }

    fn history(&mut self, span: &Span) -> Result<Vec<wire::Message>, DecodeError> {
        let place = |position| (span.conversation.clone(), position);
        let mut stored = self.messages.range(place(span.first)..=place(span.last));
        let stored = std::iter::from_fn(|| if span.newest_first { stored.next_back() } else { stored.next() });
        let messages = stored.map(|(_, stored)| stored.message.clone()).take(span.max_messages);
        Ok(up_to(span.max_bytes, messages, wire::Message::encoded_len).collect())
    }

    fn messages(
        &mut self,
        places: &[(Conversation, Position)],
        max_bytes: usize,
    ) -> Result<Vec<Option<wire::Message>>, DecodeError> {
        let messages = places.iter().map(|place| self.messages.get(place).map(|stored| stored.message.clone()));
        Ok(up_to(max_bytes, messages, |message| message.as_ref().map_or(0, wire::Message::encoded_len)).collect())
    }
}

pub fn id(text: &str) -> Id {
    text.parse().unwrap()
}

/// A send from `user`'s `device`, with no `prev_cid`.
pub fn send(user: &str, device: &str, cid: u64, to: &str, text: &str) -> SendRequest {
    SendRequest {
        ticket: Ticket::default(),
        sender: DeviceKey { user: id(user), device: id(device) },
        cid: Cid(cid),
        prev_cid: None,
        to: to.parse().unwrap(),
        body: wire::send::Body::Text(text.into()),
        may_send: true,
        veto: None,
        paid_members: 0,
        stale_at_ms: u64::MAX,
    }
}

/// As the backend gives it.
pub fn command(command: Command) -> Write {
    Write::Command { ticket: Ticket { shard: Ticket::BACKEND, ..Ticket::default() }, command, stale_at_ms: u64::MAX }
}

pub fn change_group(group: &str, change: GroupChange) -> Write {
    command(Command::ChangeGroup { group: id(group), change, max_members: 2000 })
}

pub fn set_group<S: AsRef<str>>(group: &str, members: impl IntoIterator<Item = S>) -> Write {
    change_group(group, GroupChange::Set(members.into_iter().map(|user| id(user.as_ref())).collect()))
}

pub fn posting(from: Option<&str>, to: &str, text: &str) -> Posting {
    Posting { from: from.map(id), to: to.parse().unwrap(), body: wire::send::Body::Text(text.into()), when: None }
}

pub fn job_command(job: JobCommand) -> Write {
    command(Command::Job(job))
}

pub fn put_queue(queue: &str, confirm_url: Option<&str>) -> Write {
    job_command(JobCommand::PutQueue { queue: id(queue), url: "url".into(), confirm_url: confirm_url.map(Into::into) })
}

pub fn task(queue: &str, message: &str, delay_ms: u64) -> Task {
    Task { queue: queue.into(), message: message.into(), confirm_id: None, delay_ms }
}

pub fn prepare(name: &str, postings: &[Posting], tasks: Vec<Task>, first_check_ms: u64) -> JobCommand {
    let transaction = Transaction::new("url".into(), postings, tasks);
    JobCommand::Prepare { key: transaction_key(&id(name)), destination: "checks".into(), transaction, first_check_ms }
}

pub fn claim(destination: &str, unix_ms: u64) -> Claim {
    Claim { destination: destination.into(), unix_ms, rewind: None, room_bytes: usize::MAX }
}

/// Ids that a careless store would take for one another.
pub const NEAR_IDS: [&str; 6] = ["aB", "Ab", "aB ", "a\u{1f600}", "a\u{1f601}", "a'\\b"];

/// Writes of every kind among [`NEAR_IDS`], some of them repeats and some refused. Cids rise with `round`.
pub fn busy_writes(rng: &mut fastrand::Rng, round: u64, count: usize) -> Vec<Write> {
    let mut one = || {
        let [user, other, group] = [(); 3].map(|()| rng.choice(NEAR_IDS).unwrap());
        let to = format!("{}:{group}", rng.choice(["user", "user", "group", "group", "channel"]).unwrap());
        match rng.u8(0..16) {
            0 => set_group(group, NEAR_IDS.into_iter().filter(|_| rng.u8(0..4) > 0)),
            1 => change_group(group, GroupChange::Add(id(user))),
            2 if rng.u8(0..4) == 0 => change_group(group, GroupChange::Delete),
            2 => change_group(group, GroupChange::Remove(id(user))),
            3 => command(Command::Revoke(Holder { user: id(user), device: rng.bool().then(|| id(other)) })),
            4 | 5 => {
                let key =
                    rng.bool().then(|| IdempotencyKey { key: format!("{other}{}", round / 3), digest: rng.u128(0..2) });
                command(Command::Post { messages: vec![posting(rng.bool().then_some(user), &to, other)], key })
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

/// Writes about jobs and counters, of every kind, which pick on what `memory` holds.
pub fn busy_jobs(rng: &mut fastrand::Rng, memory: &Memory, unix_ms: u64, count: usize) -> Vec<Write> {
    let mut one = || {
        let [queue, user] = [(); 2].map(|()| rng.choice(NEAR_IDS).unwrap());
        let (job, delay_ms) = (rng.choice(memory.jobs.values()).cloned().unwrap_or_default(), rng.u64(0..6000));
        let to = format!("{}:{user}", rng.choice(["user", "group"]).unwrap());
        let posting = Posting { when: rng.bool().then_some(When::After(delay_ms)), ..posting(None, &to, queue) };
        let (task, name) = (task(queue, user, delay_ms), format!("{user}{}", unix_ms / 2000));
        let verdict = rng.choice([Verdict::Commit, Verdict::RollBack]).unwrap();
        job_command(match rng.u8(0..24) {
            0 | 1 => return put_queue(queue, rng.bool().then_some(user)),
            2 if rng.u8(0..4) == 0 => JobCommand::DeleteQueue(id(queue)),
            2..=6 => JobCommand::AddTask { task, key: None },
            7 => return command(Command::Post { messages: vec![posting], key: None }),
            8 if !job.key.starts_with('/') => JobCommand::Cancel { key: job.key },
            9 if !job.key.starts_with('/') => JobCommand::Retry { key: job.key },
            8..=11 => prepare(&name, &[posting], vec![task], delay_ms),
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

/// Reads of every kind, which between them show all that [`busy_writes`] and [`busy_jobs`] store.
pub fn busy_reads() -> Vec<Read> {
    let (ticket, mut reads) = (Ticket::default(), Vec::new());
    for user in NEAR_IDS.map(id) {
        let mut queries = vec![
            Query::Members { group: user.clone() },
            Query::Channel { channel: user.clone(), after: Some(Position(1)) },
            Query::inbox(user.clone(), Seq(2), 500),
            Query::Conversations { user: user.clone(), before_id: u64::MAX, limit: 500, max_bytes: 1 << 20 },
            Query::Conversations { user: user.clone(), before_id: u64::MAX, limit: 2, max_bytes: 100 },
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
            reads.push(Read::Standing { ticket, device: DeviceKey { user: user.clone(), device: id(other) } });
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
