//! Records as a backup holds them. Fields and kinds may be added; none is ever renumbered or reused.

use std::sync::Arc;

use prost::{Message, Oneof};
use ringgate_core::ledger::counters::Counter;
use ringgate_core::ledger::jobs::{Destination, Job};
use ringgate_core::ledger::*;
use ringgate_protocol::{Cid, Id, Position, Seq, wire};

#[derive(Message)]
pub struct Row {
    /// Whose it is, where it is somebody's.
    #[prost(string, tag = "1")]
    user: String,
    /// For a revocation, by [`Scope::name`].
    #[prost(string, tag = "2")]
    device: String,
    /// By [`Conversation::name`].
    #[prost(string, tag = "3")]
    conversation: String,
    /// Of a destination or a counter.
    #[prost(string, tag = "13")]
    name: String,
    /// The [lag](Stamp::lag_ms) of the store clock, for a message or an inbox entry.
    #[prost(sint64, tag = "17")]
    lag_ms: i64,
    #[prost(oneof = "Kind", tags = "4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 15, 16, 18")]
    kind: Option<Kind>,
}

#[derive(Oneof)]
enum Kind {
    #[prost(message, tag = "4")]
    Message(wire::Message),
    #[prost(message, tag = "5")]
    Entry(EntryRow),
    #[prost(uint64, tag = "6")]
    Head(u64),
    #[prost(uint64, tag = "7")]
    LastCid(u64),
    #[prost(uint64, tag = "8")]
    Cursor(u64),
    #[prost(message, tag = "9")]
    Conversation(ConversationRow),
    #[prost(message, tag = "10")]
    Member(MemberRow),
    #[prost(uint64, tag = "11")]
    RevokedThroughS(u64),
    #[prost(message, tag = "12")]
    Post(PostRow),
    #[prost(message, boxed, tag = "14")]
    Job(Box<Job>),
    #[prost(message, boxed, tag = "15")]
    Destination(Box<Destination>),
    #[prost(message, tag = "16")]
    Counter(Counter),
    #[prost(message, tag = "18")]
    Own(OwnRow),
}

#[derive(Message)]
struct EntryRow {
    #[prost(uint64, tag = "1")]
    seq: u64,
    #[prost(uint64, tag = "2")]
    time_ms: u64,
    /// Where format 1 has its notes. The numbers of further kinds of event are taken by the fields below.
    #[prost(oneof = "Content", tags = "3, 4, 5")]
    format_1_note: Option<Content>,
    /// Without a note, the entry points at the message that the fields below describe.
    #[prost(message, optional, tag = "10")]
    note: Option<NoteRow>,
    #[prost(uint64, tag = "6")]
    position: u64,
    #[prost(fixed64, tag = "7")]
    id: u64,
    #[prost(string, tag = "8")]
    from: String,
    #[prost(uint64, tag = "9")]
    bytes: u64,
}

/// It has no other field, so every kind of event can have the number that it has in [`wire::Event`].
#[derive(Message)]
struct NoteRow {
    #[prost(oneof = "Content", tags = "3, 4, 5")]
    content: Option<Content>,
}

#[derive(Message)]
struct OwnRow {
    #[prost(uint64, tag = "1")]
    position: u64,
    #[prost(uint64, tag = "2")]
    count: u64,
    #[prost(uint64, tag = "3")]
    store_ms: u64,
}

#[derive(Message)]
struct ConversationRow {
    #[prost(uint64, tag = "1")]
    position: u64,
    #[prost(fixed64, tag = "2")]
    last_id: u64,
    #[prost(uint64, tag = "3")]
    first_read: u64,
    #[prost(uint64, tag = "4")]
    second_read: u64,
    #[prost(uint32, optional, tag = "5")]
    members: Option<u32>,
    #[prost(uint64, tag = "6")]
    first_own: u64,
    #[prost(uint64, tag = "7")]
    second_own: u64,
}

#[derive(Message)]
struct MemberRow {
    #[prost(uint64, tag = "1")]
    joined_after: u64,
    #[prost(fixed64, tag = "2")]
    joined_id: u64,
    #[prost(uint64, tag = "3")]
    read: u64,
    #[prost(uint64, tag = "4")]
    own: u64,
}

#[derive(Message)]
struct PostRow {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    post: IdempotencyRecord,
}

impl From<Record> for Row {
    fn from(record: Record) -> Self {
        let row = |user: Option<&Id>, device: Option<&Id>, conversation: Option<&Conversation>, kind| Self {
            user: user.map(Id::to_string).unwrap_or_default(),
            device: device.map(Id::to_string).unwrap_or_default(),
            conversation: conversation.map(Conversation::name).unwrap_or_default(),
            name: String::new(),
            lag_ms: 0,
            kind: Some(kind),
        };
        let of_device = |key: DeviceKey, kind| row(Some(&key.user), Some(&key.device), None, kind);
        match record {
            Record::Message(stored) => {
                let lag_ms = stored.stamp().lag_ms();
                Self { lag_ms, ..row(None, None, Some(&stored.conversation), Kind::Message(stored.message)) }
            }
            Record::Entry { user, seq: Seq(seq), stamp, item } => {
                let entry = EntryRow { seq, time_ms: stamp.unix_ms, ..EntryRow::default() };
                let (conversation, entry) = match item {
                    Item::Note(note) => (None, EntryRow { note: Some(NoteRow { content: Some(note) }), ..entry }),
                    Item::Message(pointer) => {
                        let Pointer { conversation, position, id, from, bytes } = Arc::unwrap_or_clone(pointer);
                        (Some(conversation), EntryRow { position: position.0, id, from, bytes: bytes as u64, ..entry })
                    }
                };
                Self { lag_ms: stamp.lag_ms(), ..row(Some(&user), None, conversation.as_ref(), Kind::Entry(entry)) }
            }
            Record::Own { conversation, user, position: Position(position), count, store_ms } => {
                row(Some(&user), None, Some(&conversation), Kind::Own(OwnRow { position, count, store_ms }))
            }
            Record::Inbox { user, head, .. } => row(Some(&user), None, None, Kind::Head(head.0)),
            Record::Device { device, last_cid, .. } => of_device(device, Kind::LastCid(last_cid.0)),
            Record::Cursor { device, seq } => of_device(device, Kind::Cursor(seq.0)),
            Record::Conversation { conversation, head, .. } => {
                let ConversationHead { position: Position(position), last_id, read, members } = head;
                let [first_read, second_read] = read.map(|read| read.position.0);
                let [first_own, second_own] = read.map(|read| read.own);
                let head =
                    ConversationRow { position, last_id, first_read, second_read, members, first_own, second_own };
                row(None, None, Some(&conversation), Kind::Conversation(head))
            }
            Record::Member { group, user, member } => {
                let Member { joined_after, joined_id, read } = member.expect("a snapshot holds no removals");
                let member =
                    MemberRow { joined_after: joined_after.0, joined_id, read: read.position.0, own: read.own };
                row(Some(&user), None, Some(&Conversation::Group(group)), Kind::Member(member))
            }
            Record::Revocation { holder, through_s } => {
                let device = holder.scope.name().into();
                Self { device, ..row(Some(&holder.user), None, None, Kind::RevokedThroughS(through_s)) }
            }
            Record::Idempotency { key, record: post } => row(None, None, None, Kind::Post(PostRow { key, post })),
            Record::Job { after, .. } => {
                let job = Arc::unwrap_or_clone(after.expect("a snapshot holds no removals"));
                row(None, None, None, Kind::Job(job.into()))
            }
            Record::Destination { name, destination, .. } => {
                Self { name, ..row(None, None, None, Kind::Destination(destination.expect("nor of these"))) }
            }
            Record::Counter { name, counter, .. } => Self { name, ..row(None, None, None, Kind::Counter(counter)) },
        }
    }
}

impl Row {
    /// Moves a note to where format `version` has it. A store of format 1 holds nothing else that differs.
    pub fn in_format(mut self, version: u32) -> Self {
        if let (1, Some(Kind::Entry(entry))) = (version, &mut self.kind) {
            entry.format_1_note = entry.note.take().and_then(|note| note.content);
        }
        self
    }

    /// `None` if it lacks what its kind needs.
    pub fn into_record(self) -> Option<Record> {
        let (user, device): (Option<Id>, Option<Id>) = (self.user.parse().ok(), self.device.parse().ok());
        let conversation = Conversation::from_name(&self.conversation);
        let key = || Some(DeviceKey { user: user.clone()?, device: device.clone()? });
        Some(match self.kind? {
            Kind::Message(message) => {
                let store_ms = Stamp::with_lag(message.time_ms, self.lag_ms).store_ms;
                Record::Message(Box::new(StoredMessage::new(conversation?, message, store_ms)))
            }
            Kind::Entry(EntryRow { seq, time_ms, format_1_note, note, position, id, from, bytes }) => {
                let (position, bytes) = (Position(position), bytes as usize);
                let item = match note.map(|note| note.content).or(format_1_note.map(Some)) {
                    Some(content) => Item::Note(content?),
                    None => Item::Message(Arc::new(Pointer { conversation: conversation?, position, id, from, bytes })),
                };
                Record::Entry { user: user?, seq: Seq(seq), stamp: Stamp::with_lag(time_ms, self.lag_ms), item }
            }
            Kind::Own(OwnRow { position, count, store_ms }) => {
                Record::Own { conversation: conversation?, user: user?, position: Position(position), count, store_ms }
            }
            Kind::Head(head) => Record::Inbox { user: user?, head: Seq(head), is_new: true },
            Kind::LastCid(cid) => Record::Device { device: key()?, last_cid: Cid(cid), is_new: true },
            Kind::Cursor(seq) => Record::Cursor { device: key()?, seq: Seq(seq) },
            Kind::Conversation(ConversationRow {
                position,
                last_id,
                first_read,
                second_read,
                members,
                first_own,
                second_own,
            }) => {
                let read = [ReadState::new(first_read, first_own), ReadState::new(second_read, second_own)];
                let head = ConversationHead { position: Position(position), last_id, read, members };
                Record::Conversation { conversation: conversation?, head, is_new: true }
            }
            Kind::Member(MemberRow { joined_after, joined_id, read, own }) => {
                let member =
                    Member { joined_after: Position(joined_after), joined_id, read: ReadState::new(read, own) };
                Record::Member { group: conversation?.group()?.clone(), user: user?, member: Some(member) }
            }
            Kind::RevokedThroughS(through_s) => {
                Record::Revocation { holder: Holder { user: user?, scope: Scope::from_name(&self.device)? }, through_s }
            }
            Kind::Post(PostRow { key, post }) => Record::Idempotency { key, record: post },
            Kind::Job(job) => Record::Job { before: None, after: Some(job.into()) },
            Kind::Destination(found) => Record::Destination { name: self.name, destination: Some(found), is_new: true },
            Kind::Counter(counter) => Record::Counter { name: self.name, counter, is_new: true },
        })
    }
}
