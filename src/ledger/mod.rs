//! What a batch of writes does to the stored state. No I/O: every store applies the same rules.
//!
//! A store loads the [`State`] that a batch touches, calls [`apply`], commits the [`Changes`] whole, and only then
//! gives out the outcomes.
//!
//! Invariants:
//! - A refused send changes nothing, and no write can fail another.
//! - Positions and seqs rise by one, in the order of the batch.

mod requests;
mod state;

#[cfg(test)]
pub mod memory;
#[cfg(test)]
mod tests;

use prost::Message as _;
use ringgate_protocol::wire::{self, Code, Problem, send::Body};
use ringgate_protocol::{Address, Cid, Id, Position};
use xxhash_rust::xxh3::xxh3_128;

use crate::ids::Snowflakes;
pub use requests::*;
pub use state::*;

/// Runs `writes` in order against `state`, which must have been loaded for them.
pub fn apply(state: State, writes: Vec<Write>, ids: &mut Snowflakes, unix_ms: u64) -> (Changes, Vec<Outcome>) {
    let changes = Changes { time_ms: unix_ms, ..Changes::default() };
    let mut batch = Batch { state, changes, outcomes: Vec::with_capacity(writes.len() * 3), ids };
    for write in writes {
        match write {
            Write::Send(send) => batch.send(send),
            Write::SaveCursors { ticket, cursors } => {
                batch.changes.cursors.extend(cursors);
                batch.outcomes.push(Outcome::CursorsSaved { ticket, saved: true });
            }
        }
    }
    batch.changes.id_ceiling_ms = batch.ids.ceiling_ms();
    (batch.changes, batch.outcomes)
}

/// Why a send or a signal may not go to `to`, or else its recipient.
pub fn recipient(to: &Address, may_send: bool) -> Result<&Id, Problem> {
    let reason = match to {
        _ if !may_send => "the token does not allow sending",
        Address::User(user) => return Ok(user),
        Address::Group(_) => "no such group",
        Address::Channel(_) => "no such channel",
    };
    Err(Problem::new(Code::Forbidden, reason))
}

struct Batch<'a> {
    state: State,
    changes: Changes,
    outcomes: Vec<Outcome>,
    ids: &'a mut Snowflakes,
}

impl Batch<'_> {
    fn send(&mut self, send: SendRequest) {
        let last_cid = self.state.last_cids[&send.sender];
        let refuse = |problem| Answer::Refused { problem, last_cid };
        let answer = if send.cid <= last_cid {
            self.repeat(&send).map_or_else(refuse, Answer::Sent)
        } else if let Some(prev_cid) = send.prev_cid.filter(|&prev_cid| prev_cid != last_cid) {
            let reason = format!("prev_cid is {}, but this device's last stored cid is {}", prev_cid.0, last_cid.0);
            refuse(Problem::new(Code::Gap, reason))
        } else {
            match recipient(&send.to, send.may_send) {
                Ok(recipient) => return self.store(recipient.clone(), send),
                Err(problem) => refuse(problem),
            }
        };
        self.outcomes.push(Outcome::Answered { ticket: send.ticket, answer });
    }

    fn repeat(&self, send: &SendRequest) -> Result<wire::Sent, Problem> {
        let reused = |why: &str| Problem::new(Code::CidReused, format!("cid {} {why}", send.cid.0));
        let first = self.state.earlier.get(&(send.sender.clone(), send.cid));
        let first = first.ok_or_else(|| reused("is not above this device's last cid, and names no message"))?;
        if first.digest != digest(&send.to.to_string(), &send.body) {
            return Err(reused("was used for another message"));
        }
        Ok(wire::Sent { duplicate: true, ..sent(send.cid, first) })
    }

    fn store(&mut self, recipient: Id, send: SendRequest) {
        let SendRequest { ticket, sender, cid, to, body, .. } = send;
        let conversation = Conversation::between(sender.user.clone(), recipient);
        let position = self.advance(&conversation, &sender.user);
        let (to, time_ms) = (to.to_string(), self.changes.time_ms);
        let stored = StoredSend { id: self.ids.next(time_ms), position, time_ms, digest: digest(&to, &body) };
        let message = wire::Message {
            id: stored.id,
            from: sender.user.as_str().to_owned(),
            to,
            position: position.0,
            time_ms,
            device: sender.device.as_str().to_owned(),
            cid: cid.0,
            body: Some(body.into()),
        };
        // Encoded once, for the store and for every device that gets it.
        let encoded = bytes::Bytes::from(message.encode_to_vec());
        self.outcomes.push(Outcome::Answered { ticket, answer: Answer::Sent(sent(cid, &stored)) });

        for user in conversation.participants() {
            let head = self.state.heads.get_mut(user).expect("the inbox was loaded");
            *head = head.next();
            self.changes.heads.insert(user.clone(), *head);
            self.changes.entries.push(NewEntry {
                user: user.clone(),
                seq: *head,
                message: self.changes.messages.len(),
            });
            self.outcomes
                .push(Outcome::Appended { user: user.clone(), entry: Entry { seq: *head, message: encoded.clone() } });
        }
        self.note_cid(&sender, cid, stored);
        self.changes.messages.push(NewMessage { conversation, stored, sender, cid, encoded });
    }

    /// Takes the conversation's next position. Sending also marks the conversation read.
    fn advance(&mut self, conversation: &Conversation, sender: &Id) -> Position {
        let head = self.state.conversations.get_mut(conversation).expect("the conversation was loaded");
        if head.position == Position(0) {
            self.changes.first_contacts.push(conversation.clone());
        }
        head.position = head.position.next();
        head.read[conversation.side_of(sender)] = head.position;
        self.changes.conversations.insert(conversation.clone(), *head);
        head.position
    }

    fn note_cid(&mut self, sender: &DeviceKey, cid: Cid, stored: StoredSend) {
        self.state.last_cids.insert(sender.clone(), cid);
        self.state.earlier.insert((sender.clone(), cid), stored);
        self.changes.last_cids.insert(sender.clone(), cid);
    }
}

fn sent(cid: Cid, &StoredSend { id, position, time_ms, .. }: &StoredSend) -> wire::Sent {
    wire::Sent { cid: cid.0, id, position: position.0, time_ms, duplicate: false }
}

/// It is stored, so it never changes. It need not be cryptographic: whoever crafts a collision fools only themselves.
fn digest(to: &str, body: &Body) -> u128 {
    let kind: &[u8] = if matches!(body, Body::Text(_)) { b"t" } else { b"d" };
    xxh3_128(&[kind, to.as_bytes(), &xxh3_128(body.as_bytes()).to_be_bytes()].concat())
}
