//! Accounts for every direct message without keeping any.
//!
//! A body carries two numbers: its place among its sender's messages to that contact, and among all its sender's. So
//! the recipient and the sender's own inbox each see 0, 1, 2, and anything else is a fault.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

/// How many other users each user writes to.
pub const CONTACTS: usize = 10;
pub const STAMP_BYTES: usize = 21;
/// The bound on remembered gaps, since a server that sheds signals makes them without end. A message that arrives late
/// for a forgotten gap counts as a duplicate.
const MAX_HOLES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// When the schedule wanted it sent. Latency counts from here, so a stall cannot hide by delaying the sends.
    pub intended_ns: u64,
    pub sender: u32,
    pub place: u8,
    in_pair: u32,
    pub in_all: u32,
}

/// How many messages one client has sent and received, for each contact. The last slot is for all its own messages.
#[derive(Default)]
pub struct Account {
    sent: [u32; CONTACTS + 1],
    expected: [u32; CONTACTS + 1],
}

/// The ranges of numbers that were skipped, which count as lost unless they turn up. The key is the user, the contact's
/// place and the first number, and the value is the range's end.
#[derive(Default)]
pub struct Holes(BTreeMap<(u32, u8, u32), u32>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    InOrder,
    Reordered,
    Duplicate,
}

impl Stamp {
    pub fn to_body(self, size: usize) -> Bytes {
        let mut body = vec![0; size];
        self.write(&mut body);
        body.into()
    }

    /// Writes the stamp at the start of `body`, and fills the rest with a byte that `from_body` can check.
    #[inline]
    pub fn write(self, body: &mut [u8]) {
        let (head, filling) = body.split_first_chunk_mut::<STAMP_BYTES>().expect("--size has room for a stamp");
        let mut head = &mut head[..];
        head.put_u64(self.intended_ns);
        head.put_u32(self.sender);
        head.put_u8(self.place);
        head.put_u32(self.in_pair);
        head.put_u32(self.in_all);
        filling.fill(self.in_all as u8);
    }

    /// Reads the stamp of `body`. Returns `None` unless every byte is as `write` would have made it.
    #[inline]
    pub fn from_body(body: &[u8], size: usize) -> Option<Self> {
        let (head, filling) = body.split_first_chunk::<STAMP_BYTES>().filter(|_| body.len() == size)?;
        let mut head = &head[..];
        let (intended_ns, sender, place) = (head.get_u64(), head.get_u32(), head.get_u8());
        let stamp = Self { intended_ns, sender, place, in_pair: head.get_u32(), in_all: head.get_u32() };
        // The stamp ends in the byte that is repeated, so one comparison finds each byte equal to the one before.
        let is_filled = *filling == body[STAMP_BYTES - 1..size - 1];
        (usize::from(place) < CONTACTS && is_filled).then_some(stamp)
    }
}

impl Account {
    #[inline]
    pub fn stamp(&mut self, intended_ns: u64, sender: u32, place: u8) -> Stamp {
        let [in_pair, in_all] = [place.into(), CONTACTS].map(|place: usize| {
            self.sent[place] += 1;
            self.sent[place] - 1
        });
        Stamp { intended_ns, sender, place, in_pair, in_all }
    }

    /// Judges a message in the inbox of its recipient, `user`.
    #[inline]
    pub fn receive(&mut self, user: u32, stamp: Stamp, holes: &mut Holes) -> Verdict {
        self.check(user, stamp.place, stamp.in_pair, holes)
    }

    /// Judges a message in its sender's own inbox.
    pub fn receive_own(&mut self, stamp: Stamp, holes: &mut Holes) -> Verdict {
        self.check(stamp.sender, CONTACTS as u8, stamp.in_all, holes)
    }

    /// Checks a post at the subscriber `user`. It uses the slot for the client's own messages, of which a broadcast has
    /// none.
    #[inline]
    pub fn receive_post(&mut self, user: u32, stamp: Stamp, holes: &mut Holes) -> Verdict {
        self.check(user, CONTACTS as u8, stamp.in_all, holes)
    }

    #[inline]
    fn check(&mut self, user: u32, place: u8, number: u32, holes: &mut Holes) -> Verdict {
        let expected = &mut self.expected[usize::from(place)];
        if number < *expected {
            return if holes.fill(user, place, number) { Verdict::Reordered } else { Verdict::Duplicate };
        }
        if number > *expected {
            holes.add(user, place, *expected..number);
        }
        *expected = number.saturating_add(1);
        Verdict::InOrder
    }
}

impl Holes {
    fn add(&mut self, user: u32, place: u8, numbers: Range<u32>) {
        if !numbers.is_empty() && self.0.len() < MAX_HOLES {
            self.0.insert((user, place, numbers.start), numbers.end);
        }
    }

    /// Takes `number` out of its gap. Returns false if it was not missing.
    fn fill(&mut self, user: u32, place: u8, number: u32) -> bool {
        let before = self.0.range((user, place, 0)..=(user, place, number)).next_back();
        let Some((&(.., first), &end)) = before.filter(|(_, end)| number < **end) else {
            return false;
        };
        self.0.remove(&(user, place, first));
        self.add(user, place, first..number);
        self.add(user, place, number + 1..end);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::Verdict::*;
    use super::*;
    use crate::plan::Contacts;

    #[test]
    fn repeats_and_late_arrivals_are_told_apart() {
        let (mut sender, mut recipient, mut holes) = Default::default();
        let stamps = [(); 5].map(|()| Account::stamp(&mut sender, 0, 1, 3));
        let verdicts =
            [0, 0, 4, 2, 2, 1, 3, 3].map(|index| Account::receive(&mut recipient, 2, stamps[index], &mut holes));
        assert_eq!(verdicts, [InOrder, Duplicate, InOrder, Reordered, Duplicate, Reordered, Reordered, Duplicate]);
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
            let contacts = Contacts::among(users);
            for place in 0..CONTACTS as u8 {
                let recipients: HashSet<_> = (0..users).flat_map(|user| contacts.of(user, place)).collect();
                assert_eq!(recipients.len(), users as usize);
                assert!(users == 1 || contacts.of(0, place) != Some(0));
            }
        }
    }
}
