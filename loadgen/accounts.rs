//! Accounts for every direct message without keeping any.
//!
//! A body carries two numbers: its place among its sender's messages to that contact, and among all its sender's. So
//! the recipient and the sender's own inbox each see 0, 1, 2, and anything else is a fault.

use std::collections::HashSet;

use bytes::{Buf, BufMut, Bytes};

use crate::plan::{self, CONTACTS};

pub const STAMP_BYTES: usize = 21;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// When the schedule wanted it sent. Latency counts from here, so a stall cannot hide by delaying the sends.
    pub intended_ns: u64,
    pub sender: u32,
    pub place: u8,
    in_pair: u32,
    pub in_all: u32,
}

/// One client's counts. The last place is for all its own messages.
#[derive(Default)]
pub struct Account {
    sent: [u32; CONTACTS + 1],
    expected: [u32; CONTACTS + 1],
}

/// Numbers that were passed over, by user and place. They are lost unless they turn up.
#[derive(Default)]
pub struct Holes(HashSet<(u32, u8, u32)>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    InOrder,
    Reordered,
    Duplicate,
}

impl Stamp {
    pub fn to_body(self, size: usize) -> Bytes {
        let mut body = Vec::with_capacity(size);
        body.put_u64(self.intended_ns);
        body.put_u32(self.sender);
        body.put_u8(self.place);
        body.put_u32(self.in_pair);
        body.put_u32(self.in_all);
        body.resize(size, self.in_all as u8);
        body.into()
    }

    /// `None` unless `body` is, to its last byte, one that `to_body` makes.
    pub fn from_body(mut body: &[u8], size: usize) -> Option<Self> {
        if body.len() != size {
            return None;
        }
        let (intended_ns, sender, place) = (body.get_u64(), body.get_u32(), body.get_u8());
        let stamp = Self { intended_ns, sender, place, in_pair: body.get_u32(), in_all: body.get_u32() };
        (usize::from(place) < CONTACTS && body.iter().all(|&byte| byte == stamp.in_all as u8)).then_some(stamp)
    }

    pub fn recipient(self, users: u32) -> u32 {
        plan::contact(self.sender, self.place, users)
    }
}

impl Account {
    pub fn stamp(&mut self, intended_ns: u64, sender: u32, place: u8) -> Stamp {
        let [in_pair, in_all] = [place.into(), CONTACTS].map(|place: usize| {
            self.sent[place] += 1;
            self.sent[place] - 1
        });
        Stamp { intended_ns, sender, place, in_pair, in_all }
    }

    /// Judges a message in the inbox of its recipient, `user`.
    pub fn receive(&mut self, user: u32, stamp: Stamp, holes: &mut Holes) -> Verdict {
        self.judge(user, stamp.place, stamp.in_pair, holes)
    }

    /// Judges a message in its sender's own inbox.
    pub fn receive_own(&mut self, stamp: Stamp, holes: &mut Holes) -> Verdict {
        self.judge(stamp.sender, CONTACTS as u8, stamp.in_all, holes)
    }

    /// Judges a post at the subscriber `user`. A broadcast has no other messages, so their last place is free.
    pub fn receive_post(&mut self, user: u32, stamp: Stamp, holes: &mut Holes) -> Verdict {
        self.judge(user, CONTACTS as u8, stamp.in_all, holes)
    }

    fn judge(&mut self, user: u32, place: u8, number: u32, holes: &mut Holes) -> Verdict {
        let expected = &mut self.expected[usize::from(place)];
        if number < *expected {
            return if holes.0.remove(&(user, place, number)) { Verdict::Reordered } else { Verdict::Duplicate };
        }
        holes.0.extend((*expected..number).map(|skipped| (user, place, skipped)));
        *expected = number + 1;
        Verdict::InOrder
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn repeats_and_late_arrivals_are_told_apart() {
        let (mut sender, mut recipient, mut holes) = Default::default();
        let stamps = [(); 4].map(|()| Account::stamp(&mut sender, 0, 1, 3));
        let verdicts = [0, 0, 3, 1, 1].map(|index| Account::receive(&mut recipient, 2, stamps[index], &mut holes));
        assert_eq!(verdicts, [InOrder, Duplicate, InOrder, Reordered, Duplicate]);
    }

    #[test]
    fn the_senders_inbox_shows_disorder_across_contacts() {
        let (mut account, mut holes) = (Account::default(), Holes::default());
        let [first, second] = [0, 1].map(|place| account.stamp(0, 1, place));
        assert_eq!([second, first].map(|stamp| account.receive_own(stamp, &mut holes)), [InOrder, Reordered]);
    }

    #[test]
    fn a_changed_body_is_not_taken() {
        let stamp = Account::default().stamp(5, 6, 7);
        let mut body = stamp.to_body(64).to_vec();
        assert_eq!((Stamp::from_body(&body, 64), Stamp::from_body(&body[..63], 64)), (Some(stamp), None));
        body[63] ^= 1;
        assert_eq!(Stamp::from_body(&body, 64), None);
    }

    #[test]
    fn each_place_gives_every_user_one_sender() {
        for users in [1, 2, 11, 1000] {
            for place in 0..CONTACTS as u8 {
                let recipients: HashSet<_> = (0..users).map(|user| plan::contact(user, place, users)).collect();
                assert_eq!(recipients.len(), users as usize);
                assert!(users == 1 || plan::contact(0, place, users) != 0);
            }
        }
    }
}
