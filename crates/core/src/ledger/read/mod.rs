//! Answers reads from one [`View`] of a store: logins, pages of inboxes, histories, subscriptions and lists.
//!
//! No read costs more as a history grows. Each ends at a limit in items or bytes, and the caller asks again for the
//! rest.

mod conversations;
mod entries;
mod jobs;
mod paging;

use ringgate_protocol::wire::{self, Problem};
use ringgate_protocol::{Id, Position, Seq};

use super::conversation::{Conversation, ConversationHead, not_a_member};
use super::inbox::{DeviceKey, Entry};
use super::outcomes::{Found, LoginState, Outcome, Page};
use super::requests::{LIST_BYTES, Marked, PageRange, PostCursor, Query, Read};
use super::revocations::{Holder, Revocations, Scope};
use super::source::{Prefetch, Span, Tail, View};
use super::stamp::Mark;
use super::table::Table;
pub use entries::WALKED_SEQS;
use paging::fitting;

/// How many posts a subscriber who is behind gets at a time.
const POSTS_PER_PAGE: usize = 500;
const POST_PAGE_BYTES: usize = 128 << 10;

/// Gives one outcome for each read. The logins among the reads are looked up together.
pub fn answer<V: View>(view: &mut V, reads: &[Read]) -> Result<Vec<Outcome>, V::Error> {
    let logins = || {
        reads.iter().filter_map(|read| match read {
            Read::LoginState { device, marked, .. } => Some((device, *marked)),
            _ => None,
        })
    };
    let devices = || logins().map(|(device, _)| device);
    let holders = |DeviceKey { user, device }: &DeviceKey| {
        [Scope::User, Scope::Device(device.clone()), Scope::Unbound].map(|scope| Holder { user: user.clone(), scope })
    };
    view.prefetch(|| {
        let mut keys = Prefetch::default();
        for (device, marked) in logins() {
            keys.last_cids.push(device.clone());
            keys.cursors.push(device.clone());
            keys.revocations.extend(holders(device));
            keys.bans.push(device.user.clone());
            keys.heads.push(device.user.clone());
            match marked {
                Marked::None => {}
                Marked::At(seq) => keys.marks.push((device.user.clone(), seq)),
                Marked::AtSavedCursor { or_head } => {
                    keys.marks_at_cursors.push(device.clone());
                    keys.marks_at_heads.extend(or_head.then(|| device.user.clone()));
                }
            }
        }
        keys
    })?;
    let last_cids = Table::fetch(view, devices().cloned(), V::last_cids)?;
    let cursors = Table::fetch(view, devices().cloned(), V::cursors)?;
    let revoked = Table::fetch(view, devices().flat_map(holders), V::revocations)?;
    let bans = Table::fetch(view, devices().map(|device| device.user.clone()), V::bans)?;
    let heads = Table::fetch(view, devices().map(|device| device.user.clone()), V::heads)?;
    let marked_entry = |(device, marked): (&DeviceKey, Marked)| {
        let seq = match marked {
            Marked::None => None,
            Marked::At(seq) => Some(seq),
            Marked::AtSavedCursor { or_head } => cursors.get(device).or(or_head.then(|| heads.get(&device.user).seq)),
        };
        seq.filter(|seq| seq.0 > 0).map(|seq| (device.user.clone(), seq))
    };
    let marks = Table::fetch(view, logins().filter_map(marked_entry), V::marks)?;

    let answer = |read: &Read| match *read {
        Read::LoginState { ticket, ref device, marked } => {
            let [user_s, device_s, unbound_s] = holders(device).map(|holder| *revoked.get(&holder));
            let login_state = LoginState {
                epoch: view.epoch(),
                head: heads.get(&device.user).seq,
                last_cid: *last_cids.get(device),
                cursor: *cursors.get(device),
                revocations: Revocations { user_s, device_s, unbound_s },
                ban: bans.get(&device.user).state(),
                mark: marked_entry((device, marked)).and_then(|entry| Some((entry.1, (*marks.get(&entry))?))),
            };
            Ok(Outcome::LoginState { ticket, login_state: Some(login_state) })
        }
        // A shard takes an empty page to mean that all of it has expired. That is so only if this view has the head
        // that the shard has heard of. Otherwise the view is behind, and the read counts as failed.
        Read::Page { ticket, ref range } => {
            let entries = entries::page(view, range)?;
            let is_behind = entries.is_empty() && view.heads(std::slice::from_ref(&range.user))?[0].seq < range.through;
            let page = (!is_behind).then_some(Page { after: range.after, through: range.through, entries });
            Ok(Outcome::Page { ticket, page })
        }
        Read::Posts { ticket, ref channel, after, through } => {
            let conversation = Conversation::Channel(channel.clone());
            let posts = posts(view, &conversation, after, through, POSTS_PER_PAGE)?;
            let is_behind = posts.is_empty() && view.conversations(&[conversation])?[0].position < through;
            Ok(Outcome::Posts { ticket, channel: channel.clone(), after, posts: (!is_behind).then_some(posts) })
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
                // One message beyond the limit shows whether there are more.
                max_messages: limit + 1,
                max_bytes,
            };
            Found::History(history(view, &span, limit)?)
        }
        Query::Conversations { ref user, below, limit, max_bytes } => {
            Found::Conversations(conversations::list(view, user, below, limit, max_bytes)?)
        }
        Query::Inbox { ref user, after, mark, limit } => inbox(view, user, after, mark, limit)?,
        Query::Channel { ref channel, after } => {
            Found::Channel(subscribe(view, &Conversation::Channel(channel.clone()), after)?)
        }
        Query::Bans { ref after, limit } => Found::Bans(view.list_bans(after.as_ref(), limit)?),
        Query::Ban(ref user) => Found::Ban(Box::new(view.bans(std::slice::from_ref(user))?.remove(0))),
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
    conversation: &Conversation,
    after: Position,
    last: Position,
    most: usize,
) -> Result<Vec<wire::Message>, V::Error> {
    let first = after.next();
    let span = Span { conversation, first, last, newest_first: false, max_messages: most, max_bytes: POST_PAGE_BYTES };
    if after < last { view.history(&span) } else { Ok(Vec::new()) }
}

/// Where a subscription to `channel` starts.
fn subscribe<V: View>(
    view: &mut V,
    channel: &Conversation,
    asked: Option<PostCursor>,
) -> Result<wire::Subscribed, V::Error> {
    let ConversationHead { position: head, last_id, .. } = view.conversations(std::slice::from_ref(channel))?[0];
    // The id is 0 for a post that is not there.
    let id_at = |view: &mut V, position: Position| -> Result<u64, V::Error> {
        if position == head {
            return Ok(last_id);
        }
        Ok(view.messages(&[(channel.clone(), position)], 1)?.remove(0).map_or(0, |post| post.id))
    };
    let asked = asked.unwrap_or(PostCursor { position: head, id: 0 });
    let is_other_post = asked.id != 0 && ![0, asked.id].contains(&id_at(view, asked.position)?);
    let reset = asked.position > head || is_other_post;
    let mut after = asked.position.min(head);
    if reset && asked.id != 0 {
        // The posts that followed the restore are younger than the client's, so the two histories part before the
        // first one with a higher id.
        let (mut shared, mut parted) = (0, asked.position.0.min(head.0.saturating_add(1)));
        while parted.saturating_sub(shared) > 1 {
            let middle = shared + (parted - shared) / 2;
            if id_at(view, Position(middle))? < asked.id { shared = middle } else { parted = middle }
        }
        after = Position(shared);
    }
    if after < head {
        let first = view.first_kept(&[Tail { conversation: channel.clone(), after }])?[0];
        after = first.map_or(head, |first| Position(first.0.saturating_sub(1)));
    }
    Ok(wire::Subscribed { after: after.0, head: head.0, after_id: id_at(view, after)?, reset })
}

fn inbox<V: View>(view: &mut V, user: &Id, after: Seq, mark: Option<Mark>, limit: usize) -> Result<Found, V::Error> {
    let head = view.heads(std::slice::from_ref(user))?[0].seq;
    let is_reset = match mark {
        Some(mark) => after > head || view.marks(&[(user.clone(), after)])?[0].is_some_and(|stored| stored != mark),
        None => false,
    };
    let after = if is_reset { Seq(0) } else { after };
    let range = PageRange { user: user.clone(), after, through: head, max_entries: limit, max_bytes: LIST_BYTES };
    let (mut events, mut prev_seq) = (Vec::new(), after.0);
    for Entry { seq: Seq(seq), mark, content } in if after < head { entries::page(view, &range)? } else { Vec::new() } {
        events.push(wire::Event { seq, prev_seq, mark: mark.0, kind: Some(content.decode()?) });
        prev_seq = seq;
    }
    Ok(Found::Inbox { events, head, epoch: view.epoch(), is_reset })
}
