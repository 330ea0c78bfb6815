//! The stored state that a batch touches: which it is, and how it is loaded.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ringgate_protocol::{Cid, Id, Seq};

use super::counters::Counter;
use super::jobs::{Destination, Job, JobCommand, Jobs, Scan, WantedEvents};
use super::table::{GroupMembers, Table, WorkingSet};
use super::*;

/// A batch ends with the write that takes it to this many inbox entries.
const BATCH_ENTRIES: usize = 10_000;
/// A write that makes more than this by itself is refused.
pub const MAX_ENTRIES: usize = 50_000;

/// Where state is loaded from. Each call gets each key once and answers in their order; what is absent is zero.
///
/// A batch makes its calls in the order below, so a store that locks what it reads always locks in one order.
/// Only `members` may be asked earlier as well.
pub trait Source {
    type Error;
    /// Whether it wants its keys sorted, and its records in that order.
    const IS_SORTED: bool = true;

    fn epoch(&self) -> Epoch;
    fn last_cids(&mut self, devices: &[DeviceKey]) -> Result<Vec<Cid>, Self::Error>;
    fn jobs(&mut self, keys: &[String]) -> Result<Vec<Option<Job>>, Self::Error>;
    fn conversations(&mut self, conversations: &[Conversation]) -> Result<Vec<ConversationHead>, Self::Error>;
    fn idempotency_records(&mut self, keys: &[String]) -> Result<Vec<Option<IdempotencyRecord>>, Self::Error>;
    fn earlier_sends(&mut self, sends: &[(DeviceKey, Cid)]) -> Result<Vec<Option<StoredSend>>, Self::Error>;
    fn all_members(&mut self, groups: &[Id]) -> Result<Vec<BTreeMap<Id, Member>>, Self::Error>;
    /// Each key is a group and a user.
    fn members(&mut self, keys: &[(Id, Id)]) -> Result<Vec<Option<Member>>, Self::Error>;
    fn revocations(&mut self, holders: &[Holder]) -> Result<Vec<Option<u64>>, Self::Error>;
    fn heads(&mut self, users: &[Id]) -> Result<Vec<Seq>, Self::Error>;
    fn destinations(&mut self, names: &[String]) -> Result<Vec<Option<Destination>>, Self::Error>;
    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<Job>, Self::Error>;
    fn counters(&mut self, names: &[String]) -> Result<Vec<Counter>, Self::Error>;
}

/// What a batch needs to know of the gateway that commits it.
#[derive(Clone, Copy, Default)]
pub struct Context {
    pub worker: u32,
    pub wanted_events: WantedEvents,
}

pub struct State {
    /// How many of the writes, from the first, make one batch. It was loaded for those.
    pub fits: usize,
    /// How many entries the last of them would make, if that is too many. Nothing was loaded for it then.
    pub(super) oversized: Option<usize>,
    pub(super) epoch: Epoch,
    pub(super) last_cids: WorkingSet<DeviceKey, Cid>,
    pub(super) conversations: WorkingSet<Conversation, ConversationHead>,
    pub(super) posts: WorkingSet<String, Option<IdempotencyRecord>>,
    pub(super) sends: HashMap<(DeviceKey, Cid), StoredSend>,
    pub(super) members: GroupMembers,
    pub(super) revocations: WorkingSet<Holder, Option<u64>>,
    pub(super) heads: WorkingSet<Id, Seq>,
    pub(super) jobs: Jobs,
    pub(super) counters: WorkingSet<String, Counter>,
    pub(super) wanted_events: WantedEvents,
}

/// A batch used a record that [`State::load`] had not fetched, so nothing of that batch may be stored or announced.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the batch used {0} that it had not loaded, which is a bug in ringgate")]
pub struct NotLoaded(pub(super) &'static str);

/// What one write does in one conversation.
enum Touch<'a> {
    Message(Conversation),
    Read(Conversation, &'a Id),
    Change(Conversation, &'a GroupChange),
}

impl State {
    pub fn load<S: Source>(source: &mut S, writes: &[Write], context: Context) -> Result<Self, S::Error> {
        let last_cids = WorkingSet::fetch(source, sends(writes).map(|send| send.sender.clone()), S::last_cids)?;
        let is_repeat = |send: &SendRequest| send.cid <= *last_cids.get(&send.sender);
        let named = jobs::load_named(source, writes)?;
        let mut touches = Vec::with_capacity(writes.len());
        for (index, write) in writes.iter().enumerate() {
            if !matches!(write, Write::Send(send) if is_repeat(send)) {
                Touch::each_of(write, |touch| touches.push((index, touch)));
            }
            if let Write::Command { command: Command::Job(command), .. } = write {
                touches.extend(jobs::letters_of(command, &named).map(|posting| (index, Touch::of_posting(&posting))));
            }
        }
        let touched = touches.iter().map(|(_, touch)| touch.conversation().clone());
        let conversations = WorkingSet::fetch(source, touched, S::conversations)?;
        drop_outsiders(source, writes, &mut touches)?;
        let (fits, oversized) = measure(&touches, &conversations).unwrap_or((writes.len(), None));
        let served = fits - usize::from(oversized.is_some());
        let has_messages = !touches.is_empty();
        let touches = touches.iter().take_while(|(index, _)| *index < served).map(|(_, touch)| touch);
        let writes = &writes[..fits];

        let keys = commands(writes).filter_map(|command| match command {
            Command::SendMessages { key, .. } | Command::Job(JobCommand::AddTask { key, .. }) => {
                key.as_ref().map(|key| key.key.clone())
            }
            _ => None,
        });
        let posts = WorkingSet::fetch(source, keys, S::idempotency_records)?;
        let repeats = sends(writes).filter(|send| is_repeat(send)).map(|send| (send.sender.clone(), send.cid));
        let sends = Table::fetch(source, repeats, S::earlier_sends)?;
        let sends = sends.into_rows().filter_map(|(key, send)| Some((key, send?))).collect();
        let members = load_members(source, touches.clone())?;
        let holders = commands(writes).filter_map(|command| match command {
            Command::Revoke(holder) => Some(holder.clone()),
            _ => None,
        });
        let holders = holders.flat_map(|holder| holder.implied().into_iter().chain([holder]));
        let revocations = WorkingSet::fetch(source, holders, S::revocations)?;
        let users = touches.flat_map(Touch::users).chain(members.values().flat_map(BTreeMap::keys));
        let heads = WorkingSet::fetch(source, users.cloned(), S::heads)?;
        let jobs = Jobs::load(source, writes, named, context, has_messages)?;
        let counters =
            WorkingSet::fetch(source, counter_names(writes, &jobs, context.wanted_events).into_iter(), S::counters)?;
        Ok(Self {
            fits,
            oversized,
            epoch: source.epoch(),
            last_cids,
            conversations,
            posts,
            sends,
            members: GroupMembers::new(members),
            revocations,
            heads,
            jobs,
            counters,
            wanted_events: context.wanted_events,
        })
    }

    /// Fails if any key has been used that `load` did not fetch.
    pub(super) fn check_no_miss(&self) -> Result<(), NotLoaded> {
        let misses = [
            ("a device", self.last_cids.has_missed()),
            ("a conversation", self.conversations.has_missed()),
            ("an idempotency key", self.posts.has_missed()),
            ("a group's members", self.members.has_missed()),
            ("a revocation", self.revocations.has_missed()),
            ("an inbox", self.heads.has_missed()),
            ("a job", self.jobs.has_missed),
            ("a destination", self.jobs.destinations.has_missed()),
            ("a counter", self.counters.has_missed()),
        ];
        match misses.into_iter().find(|(_, has_missed)| *has_missed) {
            Some((what, _)) => Err(NotLoaded(what)),
            None => Ok(()),
        }
    }
}

impl<'a> Touch<'a> {
    fn each_of(write: &'a Write, mut note: impl FnMut(Self)) {
        match write {
            Write::Send(send) => note(Self::Message(Conversation::of_message(Some(&send.sender.user), &send.to))),
            Write::Command { command: Command::SendMessages { messages, .. }, .. } => {
                messages.iter().map(Self::of_posting).for_each(note);
            }
            Write::Command { command: Command::MarkRead { user, conversation, .. }, .. } => {
                note(Self::Read(conversation.clone(), user));
            }
            Write::Command { command: Command::ChangeGroup { group, change, .. }, .. } => {
                note(Self::Change(Conversation::Group(group.clone()), change));
            }
            Write::Command { .. } | Write::SaveCursors { .. } => {}
        }
    }

    fn of_posting(posting: &BackendMessage) -> Self {
        Self::Message(Conversation::of_message(posting.from.as_ref(), &posting.to))
    }

    fn conversation(&self) -> &Conversation {
        let (Self::Message(conversation) | Self::Read(conversation, _) | Self::Change(conversation, _)) = self;
        conversation
    }

    /// The one member that it concerns, unless it concerns them all.
    fn member(&self) -> Option<&'a Id> {
        match *self {
            Self::Read(_, user) | Self::Change(_, GroupChange::Add(user) | GroupChange::Remove(user)) => Some(user),
            _ => None,
        }
    }

    /// The users that it names.
    fn users(&self) -> impl Iterator<Item = &Id> {
        let listed = if let Self::Change(_, GroupChange::Set(members)) = self { Some(members) } else { None };
        self.conversation().participants().iter().chain(self.member()).chain(listed.into_iter().flatten())
    }
}

/// Leaves out the sends to groups that their senders are not in, so that a refusal does not cost a whole group.
fn drop_outsiders<S: Source>(
    source: &mut S,
    writes: &[Write],
    touches: &mut Vec<(usize, Touch)>,
) -> Result<(), S::Error> {
    let changes = touches.iter().filter(|(_, touch)| matches!(touch, Touch::Change(..)));
    let changing: BTreeSet<Conversation> = changes.map(|(_, touch)| touch.conversation().clone()).collect();
    let seat = |(index, touch): &(usize, Touch)| match (&writes[*index], touch.conversation()) {
        (Write::Send(send), conversation @ Conversation::Group(group)) if !changing.contains(conversation) => {
            Some((group.clone(), send.sender.user.clone()))
        }
        _ => None,
    };
    let seats = Table::fetch(source, touches.iter().filter_map(seat), S::members)?;
    touches.retain(|touch| seat(touch).is_none_or(|key| seats.get(&key).is_some()));
    Ok(())
}

/// How many writes fit, if not all; and how many entries the last would make, if that is too many.
fn measure(
    touches: &[(usize, Touch)],
    heads: &WorkingSet<Conversation, ConversationHead>,
) -> Option<(usize, Option<usize>)> {
    let (mut joiners, mut entries) = (HashMap::<&Conversation, usize>::default(), 0);
    for of_one_write in touches.chunk_by(|(one, _), (other, _)| one == other) {
        let mut own = 0;
        for (_, touch) in of_one_write {
            let conversation = touch.conversation();
            own += touch.users().count();
            if conversation.group().is_some() {
                let joiners = joiners.entry(conversation).or_default();
                if touch.member().is_none() {
                    own += heads.get(conversation).members.unwrap_or(0) as usize;
                    entries += *joiners;
                }
                if matches!(touch, Touch::Change(..)) {
                    *joiners += touch.users().count();
                }
            }
        }
        entries += own;
        if entries >= BATCH_ENTRIES {
            return Some((of_one_write[0].0 + 1, Some(own).filter(|&own| own > MAX_ENTRIES)));
        }
    }
    None
}

fn load_members<'a, S: Source>(
    source: &mut S,
    touches: impl Iterator<Item = &'a Touch<'a>>,
) -> Result<HashMap<Id, BTreeMap<Id, Member>>, S::Error> {
    let (mut whole, mut single) = (BTreeSet::new(), Vec::new());
    for (group, touch) in touches.filter_map(|touch| Some((touch.conversation().group()?.clone(), touch))) {
        match touch.member() {
            Some(user) => single.push((group, user.clone())),
            None => _ = whole.insert(group),
        }
    }
    single.retain(|(group, _)| !whole.contains(group));
    let mut members: HashMap<_, _> = Table::fetch(source, whole.into_iter(), S::all_members)?.into_rows().collect();
    for ((group, user), member) in Table::fetch(source, single.into_iter(), S::members)?.into_rows() {
        members.entry(group).or_default().extend(member.map(|member| (user, member)));
    }
    Ok(members)
}

fn counter_names(writes: &[Write], jobs: &Jobs, wanted_events: WantedEvents) -> Vec<String> {
    let mut names = Vec::new();
    for write in writes {
        match write {
            Write::Command { command: Command::Count(count), .. } => names.extend(count.names()),
            Write::Command { command: Command::Job(command), .. } => names.extend(jobs.counters_of(command)),
            Write::SaveCursors { cursors, .. } if wanted_events.undelivered_after_ms.is_some() => {
                names.extend(cursors.iter().map(|(device, _)| counters::acked(device.user.as_str())));
            }
            _ => {}
        }
    }
    names
}

fn sends(writes: &[Write]) -> impl Iterator<Item = &SendRequest> {
    writes.iter().filter_map(|write| if let Write::Send(send) = write { Some(send) } else { None })
}

pub(super) fn commands(writes: &[Write]) -> impl Iterator<Item = &Command> {
    writes.iter().filter_map(|write| if let Write::Command { command, .. } = write { Some(command) } else { None })
}
