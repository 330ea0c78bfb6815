//! Stores messages: a device's sends, and the backend's messages.
//!
//! A send is judged in a fixed order: is it a repeat, is it of the device's latest login, does it follow the device's last
//! cid, is it permitted, and is it within the daily limits. A message that passes takes its conversation's next position and an
//! entry in each recipient's inbox. Every stored message runs through this file, so it should allocate and look up as little as
//! it can.

use std::sync::Arc;

use ringgate_protocol::wire::{self, Code, Problem, send::Body, server_frame::Kind};
use ringgate_protocol::{Address, Cid, Id, Position};

use super::batch::Batch;
use crate::ledger::conversation::{Conversation, ConversationHead, no_such_group, not_a_member};
use crate::ledger::load::MAX_ENTRIES;
use crate::ledger::logins::LoginNumber;
use crate::ledger::messages::{BackendMessage, IdempotencyKey, may_not_send};
use crate::ledger::outcomes::{Answer, Notification, Outcome, unavailable};
use crate::ledger::records::{Item, Record, StoredMessage, StoredSend, digest};
use crate::ledger::requests::SendRequest;
use crate::ledger::shared_frame::SharedFrame;
use crate::ledger::stored::IdempotencyRecord;
use crate::ledger::stored::inbox_notice::Content;
use crate::ledger::usage::Demand;

impl Batch<'_> {
    /// Stores or refuses one send, and answers it.
    pub(super) fn send(&mut self, send: &SendRequest) {
        let last_cid = *self.state.last_cids.get(&send.sender);
        // The sender's rate limit is charged for the group's true size even if the send is refused, since the group was
        // loaded for it.
        if let Address::Group(group) = &send.to
            && let Some(members) = self.size_if_member(group, &send.sender.user)
            && send.cid > last_cid
            && members != send.paid_members
        {
            let (user, group, paid_members) = (send.sender.user.clone(), group.clone(), send.paid_members);
            let body_bytes = send.body.as_bytes().len() as u32;
            let size = Notification::GroupSize { user, group, members, paid_members, body_bytes };
            self.outcomes.push(Outcome::Notification(size));
        }
        let refuse = |problem| Answer::Refused { problem, last_cid };
        let answer = if send.cid <= last_cid {
            self.repeat(send).map_or_else(refuse, Answer::Sent)
        } else if self.is_overtaken(send) {
            // It might otherwise be stored behind what the later login has sent.
            refuse(unavailable("this device has logged in again since it sent this"))
        } else if let Some(prev_cid) = send.prev_cid.filter(|&prev_cid| prev_cid != last_cid) {
            let reason = format!("prev_cid is {}, but this device's last stored cid is {}", prev_cid.0, last_cid.0);
            refuse(Problem::new(Code::Gap, reason))
        } else {
            match self.permit(send).and_then(|conversation| self.count_usage(send, conversation)) {
                Ok(conversation) => return self.accept(send, conversation),
                Err(problem) => refuse(problem),
            }
        };
        self.outcomes.push(Outcome::Answered { ticket: send.ticket, answer });
    }

    /// Whether the send's device has a later login. A session without a number, as on a gateway without Redis, has none.
    fn is_overtaken(&self, send: &SendRequest) -> bool {
        self.state.has_senders_logins
            && send.login != LoginNumber(0)
            && self.state.logins.get(&send.sender).number > send.login
    }

    /// Does `work` and records its results under `key`. If the key has been used before, returns the first results
    /// instead.
    pub(super) fn once_per_key(
        &mut self,
        key: Option<&IdempotencyKey>,
        work: impl FnOnce(&mut Self) -> Result<Vec<wire::Sent>, Problem>,
    ) -> Result<Vec<wire::Sent>, Problem> {
        let Some(IdempotencyKey { key, digest }) = key else {
            return work(self);
        };
        if let Some(first) = self.state.idempotency_records.get(key) {
            if first.digest != digest.to_be_bytes() {
                return Err(Problem::new(Code::Conflict, "this Idempotency-Key was used for another request"));
            }
            return Ok(first.results.iter().map(|&sent| wire::Sent { duplicate: true, ..sent }).collect());
        }
        let results = work(self)?;
        let record = IdempotencyRecord {
            digest: digest.to_be_bytes().into(),
            store_ms: self.store_ms,
            results: results.clone(),
        };
        *self.state.idempotency_records.get_mut(key) = Some(record);
        Ok(results)
    }

    /// Stores the backend's messages, all or none. A message with a time becomes a job.
    pub(super) fn send_messages(
        &mut self,
        messages: &[BackendMessage],
        oversized: Option<usize>,
    ) -> Result<Vec<wire::Sent>, Problem> {
        let mut results = Vec::with_capacity(messages.len());
        for (message, conversation) in messages.iter().zip(self.check_messages(messages, oversized)?) {
            if message.when.is_some() {
                results.push(self.add_delayed_message(message));
                continue;
            }
            let (stored, before) = self.compose(conversation, message.from.as_ref(), &message.to, &message.body, None);
            results.push(first_answer(&stored.message));
            self.deliver(stored, &before);
        }
        Ok(results)
    }

    /// Answers a send whose cid is not new: with the first answer if it is the same message, and otherwise with a
    /// refusal.
    fn repeat(&mut self, send: &SendRequest) -> Result<wire::Sent, Problem> {
        for record in &self.records[std::mem::replace(&mut self.indexed_records, self.records.len())..] {
            if let Record::Message(stored) = record {
                self.state.sends.extend(stored.origin().map(|origin| (origin, stored.as_send())));
            }
        }
        let reused = |why: &str| Problem::new(Code::CidReused, format!("cid {} {why}", send.cid.0));
        let first = self.state.sends.get(&(send.sender.clone(), send.cid));
        let first = first.ok_or_else(|| reused("is not above this device's last cid, and names no message"))?;
        if first.digest != digest(&send.to.to_string(), matches!(send.body, Body::Text(_)), send.body.as_bytes()) {
            return Err(reused("was used for another message"));
        }
        let &StoredSend { id, position: Position(position), time_ms, .. } = first;
        Ok(wire::Sent { cid: send.cid.0, id, position, time_ms, duplicate: true })
    }

    /// Checks the token's claims, the membership and the hook's veto, in that order, and returns the conversation.
    fn permit(&self, send: &SendRequest) -> Result<Conversation, Problem> {
        if !send.may_send {
            return Err(may_not_send(&send.to));
        }
        let conversation = Conversation::of_message(Some(&send.sender.user), &send.to);
        match conversation.group() {
            Some(group) if self.size_if_member(group, &send.sender.user).is_none() => Err(not_a_member()),
            _ => send.veto.as_deref().cloned().map_or(Ok(conversation), Err),
        }
    }

    /// Counts a permitted send against its sender's daily limits, and passes its conversation on.
    fn count_usage(&mut self, send: &SendRequest, conversation: Conversation) -> Result<Conversation, Problem> {
        if !send.daily_limits.is_none() {
            let head = self.state.conversations.get(&conversation);
            let demand = Demand {
                body_bytes: send.body.as_bytes().len(),
                entries: head.members.map_or(conversation.participants().len(), |members| members as usize),
                begins_conversation: matches!(conversation, Conversation::Direct(_)) && head.position == Position(0),
            };
            let usage = &mut self.state.heads.get_mut(&send.sender.user).usage;
            *usage = usage.with(&demand, send.daily_limits, self.store_ms)?;
        }
        Ok(conversation)
    }

    fn size_if_member(&self, group: &Id, user: &Id) -> Option<u32> {
        self.state
            .members
            .get_if_loaded(group)
            .filter(|members| members.contains_key(user))
            .map(|members| members.len() as u32)
    }

    fn accept(&mut self, send: &SendRequest, conversation: Conversation) {
        let &SendRequest { ticket, ref sender, cid, .. } = send;
        let (stored, before) =
            self.compose(conversation, Some(&sender.user), &send.to, &send.body, Some((&sender.device, cid)));
        *self.state.last_cids.get_mut(sender) = cid;
        self.outcomes.push(Outcome::Answered { ticket, answer: Answer::Sent(first_answer(&stored.message)) });
        self.deliver(stored, &before);
    }

    /// Checks that all the messages can be stored, and returns the conversation of each.
    pub(super) fn check_messages(
        &self,
        messages: &[BackendMessage],
        oversized: Option<usize>,
    ) -> Result<Vec<Conversation>, Problem> {
        let (mut conversations, mut entries) = (Vec::with_capacity(messages.len()), 0);
        for (index, BackendMessage { from, to, .. }) in messages.iter().enumerate() {
            let conversation = Conversation::of_message(from.as_ref(), to);
            entries += match conversation.group() {
                Some(group) => {
                    let missing = || match no_such_group(group) {
                        problem if messages.len() == 1 => problem,
                        problem => Problem { reason: format!("messages[{index}]: {}", problem.reason), ..problem },
                    };
                    self.state.conversations.get(&conversation).members.ok_or_else(missing)? as usize
                }
                None => conversation.participants().len(),
            };
            conversations.push(conversation);
        }
        if let Some(entries) = oversized.or(Some(entries)).filter(|&entries| entries > MAX_ENTRIES) {
            let reason =
                format!("these messages make {entries} inbox entries; the most in one request is {MAX_ENTRIES}");
            return Err(Problem::new(Code::TooLarge, reason));
        }
        Ok(conversations)
    }

    /// Builds the message to store, with a new id and the conversation's next position. It also returns the
    /// conversation's head as it was before.
    fn compose(
        &mut self,
        conversation: Conversation,
        from: Option<&Id>,
        to: &Address,
        body: &Body,
        origin: Option<(&Id, Cid)>,
    ) -> (StoredMessage, ConversationHead) {
        let head = self.state.conversations.get_mut(&conversation);
        let before = *head;
        head.position = head.position.next();
        head.last_id = self.ids.next(self.time_ms);
        let ConversationHead { position, last_id, .. } = *head;
        if let Some(from) = from {
            self.note_own_message(from, &conversation, position);
        }
        let text = |id: Option<&Id>| id.map_or("", Id::as_str).to_owned();
        let message = wire::Message {
            id: last_id,
            from: text(from),
            to: to.to_text(),
            position: position.0,
            time_ms: self.time_ms,
            device: text(origin.map(|(device, _)| device)),
            cid: origin.map_or(0, |(_, cid)| cid.0),
            body: Some(body.clone().into()),
        };
        (StoredMessage::new(conversation, message, self.store_ms), before)
    }

    /// Records the message, and adds it to its recipients' inboxes or announces it to its channel.
    fn deliver(&mut self, stored: StoredMessage, before: &ConversationHead) {
        let (item, content) = (Item::Message(Arc::new(stored.pointer())), Content::Message(stored.encoded.clone()));
        for (side, user) in stored.conversation.participants().iter().enumerate() {
            let block = self.append(user, item.clone(), content.clone()).move_up(before.blocks[side]);
            self.rank_for_participant(&stored.conversation, before, side, block);
        }
        let mut members = Vec::new();
        if let Some(group) = stored.conversation.group() {
            let mut blocks: Vec<u64>;
            (members, blocks) =
                self.state.members.get(group).iter().map(|(user, one)| (user.clone(), one.block)).unzip();
            for (user, block) in members.iter().zip(&mut blocks) {
                *block = self.append(user, item.clone(), content.clone()).move_up(*block);
            }
            self.rank_for_members(group, before, blocks);
        }
        self.note_message(&stored, &members);
        if let Some(channel) = stored.conversation.channel() {
            let post = Some(Arc::new(SharedFrame::new(Kind::Post(stored.message.clone()).into())));
            self.outcomes.push(Outcome::Notification(Notification::Posted {
                channel: channel.clone(),
                head: Position(stored.message.position),
                post,
            }));
        }
        self.records.push(Record::Message(Box::new(stored)));
    }
}

fn first_answer(&wire::Message { cid, id, position, time_ms, .. }: &wire::Message) -> wire::Sent {
    wire::Sent { cid, id, position, time_ms, duplicate: false }
}
