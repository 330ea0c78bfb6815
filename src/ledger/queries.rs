//! Reads, answered from one view of a store. What each costs does not grow with the length of a history.

use std::cmp::Reverse;

use ringgate_protocol::framing::MAX_FRAME_BYTES;
use ringgate_protocol::wire::{self, Problem};
use ringgate_protocol::{Id, Position, Seq};

use super::jobs::{Destination, Job, Listing};
use super::table::Table;
use super::*;

/// What a frame has room for beside its own few fields.
pub(super) const LIST_BYTES: usize = MAX_FRAME_BYTES - 64;
/// The tag and the length before each item of a list.
const ITEM_BYTES: usize = 4;
/// What a subscriber who is behind gets at a time.
const POSTS_PER_PAGE: usize = 500;
const POST_PAGE_BYTES: usize = 128 << 10;

/// A store as it was after some synced batch, without what has expired.
pub trait View: Source<Error: From<prost::DecodeError>> {
    /// Those saved in this epoch.
    fn cursors(&mut self, devices: &[DeviceKey]) -> Result<Vec<Option<Seq>>, Self::Error>;
    fn entries(&mut self, range: &PageRange) -> Result<Vec<Entry>, Self::Error>;
    /// The conversations that the user takes part in or is a member of.
    fn contacts(&mut self, user: &Id) -> Result<Vec<Conversation>, Self::Error>;
    fn history(&mut self, span: &Span) -> Result<Vec<wire::Message>, Self::Error>;
    /// In the order of `places`, ending with the message that reaches `max_bytes`.
    fn messages(
        &mut self,
        places: &[(Conversation, Position)],
        max_bytes: usize,
    ) -> Result<Vec<Option<wire::Message>>, Self::Error>;
    /// What was finished before this time has expired.
    fn cutoff_ms(&self) -> u64;
    fn list_jobs(&mut self, listing: &Listing) -> Result<Vec<Job>, Self::Error>;
    /// Sorted by name.
    fn all_destinations(&mut self) -> Result<Vec<(String, Destination)>, Self::Error>;
}

/// Messages from one end of `first..=last`, which is not empty. They end with the one that reaches either limit.
pub struct Span<'a> {
    pub conversation: &'a Conversation,
    pub first: Position,
    pub last: Position,
    pub newest_first: bool,
    pub max_messages: usize,
    pub max_bytes: usize,
}

/// One outcome for each read. The logins among them are looked up together.
pub fn answer<V: View>(view: &mut V, reads: &[Read]) -> Result<Vec<Outcome>, V::Error> {
    let devices =
        || reads.iter().filter_map(|read| if let Read::Standing { device, .. } = read { Some(device) } else { None });
    let holders = |DeviceKey { user, device }: &DeviceKey| {
        [None, Some(device.clone())].map(|device| Holder { user: user.clone(), device })
    };
    let last_cids = Table::fetch(view, devices().cloned(), V::last_cids)?;
    let cursors = Table::fetch(view, devices().cloned(), V::cursors)?;
    let revoked = Table::fetch(view, devices().flat_map(holders), V::revocations)?;
    let heads = Table::fetch(view, devices().map(|device| device.user.clone()), V::heads)?;

    let answer = |read: &Read| match *read {
        Read::Standing { ticket, ref device } => {
            let [user_s, device_s] = holders(device).map(|holder| *revoked.get(&holder));
            let standing = Standing {
                epoch: view.epoch(),
                head: *heads.get(&device.user),
                last_cid: *last_cids.get(device),
                cursor: *cursors.get(device),
                revocations: Revocations { user_s, device_s },
            };
            Ok(Outcome::Standing { ticket, standing: Some(standing) })
        }
        Read::Page { ticket, ref range } => {
            let page = Page { after: range.after, through: range.through, entries: view.entries(range)? };
            Ok(Outcome::Page { ticket, page: Some(page) })
        }
        Read::Posts { ticket, ref channel, after, through } => {
            let posts = Some(posts(view, channel, after, through, POSTS_PER_PAGE)?);
            Ok(Outcome::Posts { ticket, channel: channel.clone(), after, posts })
        }
        Read::Query { ticket, ref query } => Ok(Outcome::Found { ticket, result: find(view, query)? }),
    };
    reads.iter().map(answer).collect()
}

fn find<V: View>(view: &mut V, query: &Query) -> Result<Result<Found, Problem>, V::Error> {
    Ok(Ok(match *query {
        Query::History { ref user, ref conversation, before, after, limit, max_bytes } => {
            let mut hidden = Position(0);
            if let Some(group) = conversation.group() {
                match view.members(&[(group.clone(), user.clone())])?[0] {
                    Some(member) => hidden = member.joined_after,
                    None => return Ok(Err(not_a_member())),
                }
            }
            let span = Span {
                conversation,
                first: hidden.max(after.unwrap_or_default()).next(),
                last: Position(before.0 - 1),
                newest_first: after.is_none(),
                // One more shows whether there are more.
                max_messages: limit + 1,
                max_bytes,
            };
            Found::History(history(view, &span, limit)?)
        }
        Query::Conversations { ref user, before_id, limit, max_bytes } => {
            Found::Conversations(list(view, user, before_id, limit, max_bytes)?)
        }
        Query::Inbox { ref user, after, limit } => inbox(view, user, after, limit)?,
        Query::Channel { ref channel, after } => {
            let head = view.conversations(&[Conversation::Channel(channel.clone())])?[0].position;
            let first = posts(view, channel, after.unwrap_or(head), head, 1)?.pop();
            Found::Channel { after: first.map_or(head, |first| Position(first.position.saturating_sub(1))), head }
        }
        Query::Jobs(ref query) => return jobs::find(view, query),
        Query::Members { ref group } => {
            let exists = view.conversations(&[Conversation::Group(group.clone())])?[0].members.is_some();
            let members = view.all_members(std::slice::from_ref(group))?.remove(0);
            Found::Members(exists.then(|| members.into_keys().collect()))
        }
    }))
}

fn history<V: View>(view: &mut V, span: &Span, limit: usize) -> Result<wire::Page, V::Error> {
    let mut messages = if span.first <= span.last { view.history(span)? } else { Vec::new() };
    let count = fitting(&messages, span.max_bytes).min(limit);
    let more = count < messages.len();
    messages.truncate(count);
    if span.newest_first {
        messages.reverse();
    }
    Ok(wire::Page { messages, more })
}

fn posts<V: View>(
    view: &mut V,
    channel: &Id,
    after: Position,
    last: Position,
    most: usize,
) -> Result<Vec<wire::Message>, V::Error> {
    let (conversation, first) = (&Conversation::Channel(channel.clone()), after.next());
    let span = Span { conversation, first, last, newest_first: false, max_messages: most, max_bytes: POST_PAGE_BYTES };
    if after < last { view.history(&span) } else { Ok(Vec::new()) }
}

/// A conversation as one user sees it.
struct Listed {
    conversation: Conversation,
    head: ConversationHead,
    member: Member,
}

fn list<V: View>(
    view: &mut V,
    user: &Id,
    before_id: u64,
    limit: usize,
    max_bytes: usize,
) -> Result<wire::ConversationList, V::Error> {
    let contacts = view.contacts(user)?;
    let heads = Table::fetch(view, contacts.iter().cloned(), V::conversations)?;
    let membership = |conversation: &Conversation| Some((conversation.group()?.clone(), user.clone()));
    let members = Table::fetch(view, contacts.iter().filter_map(membership), V::members)?;
    let as_listed = |conversation: Conversation| {
        let head = *heads.get(&conversation);
        let member = match membership(&conversation) {
            Some(key) => (*members.get(&key))?,
            None => Member { read: head.read[conversation.side_of(user)], ..Member::default() },
        };
        Some(Listed { conversation, head, member })
    };
    let mut listed: Vec<_> = contacts.into_iter().filter_map(as_listed).filter(|one| one.id() < before_id).collect();
    listed.sort_unstable_by_key(|one| Reverse(one.id()));

    // Position 0 holds no message.
    let last_of =
        |one: &Listed| (one.conversation.clone(), if one.has_message() { one.head.position } else { Position(0) });
    let places: Vec<_> = listed.iter().take(limit).map(last_of).collect();
    let last_messages = if places.is_empty() { Vec::new() } else { view.messages(&places, max_bytes)? };
    let mut conversations: Vec<_> =
        listed.iter().zip(last_messages).map(|(one, last)| one.to_wire(user, last)).collect();
    conversations.truncate(fitting(&conversations, max_bytes));
    let next = match conversations.len() {
        count if count < listed.len() => listed[count - 1].id().to_string(),
        _ => String::new(),
    };
    Ok(wire::ConversationList { conversations, next })
}

impl Listed {
    fn has_message(&self) -> bool {
        self.head.position > self.member.joined_after
    }

    /// Of its last activity.
    fn id(&self) -> u64 {
        if self.has_message() { self.head.last_id } else { self.member.joined_id }
    }

    fn to_wire(&self, user: &Id, last: Option<wire::Message>) -> wire::Conversation {
        let Self { conversation, head, member } = self;
        let peer_read = match conversation {
            Conversation::Direct(users) => head.read[conversation.side_of(&users[1 - conversation.side_of(user)])],
            _ => Position(0),
        };
        wire::Conversation {
            address: conversation.address_for(user),
            last,
            read: member.read.0,
            unread: head.position.0.saturating_sub(member.read.0),
            peer_read: peer_read.0,
        }
    }
}

fn inbox<V: View>(view: &mut V, user: &Id, after: Seq, limit: usize) -> Result<Found, V::Error> {
    let head = view.heads(std::slice::from_ref(user))?[0];
    let range = PageRange { user: user.clone(), after, through: head, max_entries: limit, max_bytes: LIST_BYTES };
    let (mut events, mut prev_seq) = (Vec::new(), after.0);
    for Entry { seq, content } in if after < head { view.entries(&range)? } else { Vec::new() } {
        let kind = content.decode()?;
        events.push(wire::Event {
            seq: seq.0,
            prev_seq: std::mem::replace(&mut prev_seq, seq.0),
            mark: 0,
            kind: Some(kind),
        });
    }
    Ok(Found::Inbox { events, head, epoch: view.epoch() })
}

/// How many of `items` fit. The first counts as fitting, or paging would never get past it.
fn fitting(items: &[impl prost::Message], max_bytes: usize) -> usize {
    let mut bytes = 0;
    let fits = |item: &&_| {
        bytes += ITEM_BYTES + prost::Message::encoded_len(*item);
        bytes <= max_bytes
    };
    items.iter().take_while(fits).count().max(1).min(items.len())
}

/// Takes items up to and including the one that reaches `max_bytes`, as every [`View`] ends its lists.
pub fn up_to<T>(
    max_bytes: usize,
    items: impl Iterator<Item = T>,
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let (mut items, mut bytes) = (items, 0);
    std::iter::from_fn(move || (bytes < max_bytes).then(|| items.next())?.inspect(|item| bytes += size(item)))
}
