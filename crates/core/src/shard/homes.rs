//! Which shard a user lives on.

use ringgate_protocol::Id;
use siphasher::sip::SipHasher13;

/// The hash is keyed, so nobody can choose ids that crowd one shard.
#[derive(Clone, Copy)]
pub struct Homes {
    hasher: SipHasher13,
    count: u32,
}

impl Homes {
    pub fn new(key: [u8; 16], count: u32) -> Self {
        assert!(count > 0);
        Self { hasher: SipHasher13::new_with_key(&key), count }
    }

    pub fn count(&self) -> usize {
        self.count as usize
    }

    pub fn of(&self, user: &Id) -> u32 {
        if self.count == 1 {
            return 0;
        }
        (self.hasher.hash(user.as_str().as_bytes()) % u64::from(self.count)) as u32
    }
}
