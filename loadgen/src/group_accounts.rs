//! Accounts for a group's messages in every member's inbox. A message is kept, as a position and a bit for each
//! member, only until all of them have it.
//!
//! All members see one order, 1, 2, 3, because:
//! - positions rise in each inbox;
//! - a message has the same position in every inbox;
//! - no position is above the number of messages sent.
//!
//! So each sender's order has to be checked in one inbox only, its own.

use std::ops::Range;

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use crate::accounts::{Stamp, Verdict};

pub struct GroupAccount {
    first_user: u32,
    members: Box<[Member]>,
    sent: u64,
    /// The messages that some member still lacks, by sender and number.
    under_way: HashMap<(u32, u32), Message>,
}

#[derive(Clone, Copy, Default)]
struct Member {
    joined: bool,
    /// The highest position in this member's inbox, and the highest number of its own messages there.
    position: u64,
    own_number: u32,
}

struct Message {
    /// The position that the first member to get the message saw. All others must see the same.
    position: Option<u64>,
    arrived: SmallVec<[u64; 2]>,
    missing: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrival {
    pub verdict: Verdict,
    /// True if, with this arrival, every member has the message.
    pub is_last: bool,
}

impl GroupAccount {
    pub fn new(users: Range<u32>) -> Self {
        let members = vec![Member::default(); users.len()].into();
        Self { first_user: users.start, members, sent: 0, under_way: HashMap::default() }
    }

    /// Judges the event that tells `user` of joining.
    pub fn join(&mut self, user: u32) -> Verdict {
        let member = &mut self.members[(user - self.first_user) as usize];
        match std::mem::replace(&mut member.joined, true) {
            true => Verdict::Duplicate,
            false if member.position > 0 => Verdict::Reordered,
            false => Verdict::InOrder,
        }
    }

    pub fn send(&mut self, stamp: Stamp) {
        let members = self.members.len();
        let message = Message { position: None, arrived: smallvec![0; members.div_ceil(64)], missing: members as u32 };
        self.under_way.insert((stamp.sender, stamp.in_all), message);
        self.sent += 1;
    }

    /// Judges a message in the inbox of the member `user`.
    pub fn receive(&mut self, user: u32, stamp: Stamp, position: u64) -> Arrival {
        let (index, key) = ((user - self.first_user) as usize, (stamp.sender, stamp.in_all));
        let (word, bit) = (index / 64, 1 << (index % 64));
        let Some(message) = self.under_way.get_mut(&key).filter(|message| message.arrived[word] & bit == 0) else {
            return Arrival { verdict: Verdict::Duplicate, is_last: false };
        };
        message.arrived[word] |= bit;
        message.missing -= 1;

        let member = &mut self.members[index];
        let mut in_order = *message.position.get_or_insert(position) == position && position > member.position;
        member.position = member.position.max(position);
        if stamp.sender == user {
            in_order &= stamp.in_all >= member.own_number;
            member.own_number = member.own_number.max(stamp.in_all);
        }
        let is_last = message.missing == 0;
        if is_last {
            self.under_way.remove(&key);
        }
        Arrival { verdict: if in_order { Verdict::InOrder } else { Verdict::Reordered }, is_last }
    }

    /// Until the run ends, a position that was passed over may belong to a message that is late or lost.
    pub fn has_unused_positions(&self) -> bool {
        self.members.iter().any(|member| member.position > self.sent)
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;
    use crate::accounts::Account;

    /// Users 10 and up, who have sent one message for each of `senders`.
    fn group_with<const N: usize>(members: u32, senders: [u32; N]) -> (GroupAccount, [Stamp; N]) {
        let (mut group, mut accounts) = (GroupAccount::new(10..10 + members), HashMap::<_, Account>::default());
        let stamps = senders.map(|sender| accounts.entry(sender).or_default().stamp(0, sender, 0));
        stamps.iter().for_each(|&stamp| group.send(stamp));
        (group, stamps)
    }

    #[test]
    fn a_message_is_kept_until_its_last_member_has_it() {
        let (mut group, [stamp]) = group_with(2000, [10]);
        for user in 10..2010 {
            assert_eq!(group.under_way.len(), 1);
            assert_eq!(group.receive(user, stamp, 1), Arrival { verdict: InOrder, is_last: user == 2009 });
            assert_eq!(group.receive(user, stamp, 1), Arrival { verdict: Duplicate, is_last: false });
        }
        assert!(group.under_way.is_empty() && !group.has_unused_positions());
    }

    #[test]
    fn a_message_stored_twice_is_a_duplicate() {
        let (mut group, [stamp]) = group_with(2, [10]);
        assert_eq!([1, 2].map(|position| group.receive(11, stamp, position).verdict), [InOrder, Duplicate]);
    }

    #[test]
    fn members_must_agree_on_the_order() {
        let (mut group, [one, other]) = group_with(3, [10, 11]);
        let mut inbox = |user, events: [_; 2]| events.map(|(stamp, at)| group.receive(user, stamp, at).verdict);
        assert_eq!(inbox(10, [(one, 1), (other, 2)]), [InOrder, InOrder]);
        assert_eq!(inbox(11, [(other, 2), (one, 1)]), [InOrder, Reordered]);
        assert_eq!(inbox(12, [(other, 1), (one, 2)]), [Reordered, Reordered]);
    }

    #[test]
    fn the_agreed_order_must_be_the_senders() {
        let (mut group, [first, second]) = group_with(2, [10, 10]);
        let verdicts = [(second, 1), (first, 2)].map(|(stamp, position)| group.receive(10, stamp, position).verdict);
        assert_eq!(verdicts, [InOrder, Reordered]);
    }

    #[test]
    fn a_position_without_a_message_is_found() {
        let (mut group, [stamp]) = group_with(1, [10]);
        group.receive(10, stamp, 2);
        assert!(group.has_unused_positions());
    }

    #[test]
    fn joining_comes_once_and_first() {
        let (mut group, [stamp]) = group_with(2, [10]);
        group.receive(11, stamp, 1);
        assert_eq!([10, 10, 11].map(|user| group.join(user)), [InOrder, Duplicate, Reordered]);
    }
}
