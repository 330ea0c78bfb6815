//! Finds each post's last subscriber. A post is kept, as two numbers, only until all of them have it.
//!
//! There is one publisher, so each subscriber can tell repeats and disorder by itself, and reports only first arrivals.

use foldhash::HashMap;

/// A post that a subscriber never gets would be kept for ever. Beyond this many, the older ones stay lost.
const MAX_UNDER_WAY: usize = 1 << 20;

pub struct ChannelAccount {
    subscribers: u32,
    /// The posts that some subscriber still lacks, by their numbers.
    under_way: HashMap<u32, Post>,
    /// One more than the highest number of a post that all subscribers have. A lower post that some still lack was
    /// dropped.
    pub reached: u64,
}

#[derive(Default)]
struct Post {
    arrivals: u32,
    /// Workers read their clocks once a turn, so the last to report need not be the slowest.
    slowest_us: u64,
}

impl ChannelAccount {
    pub fn new(subscribers: u32) -> Self {
        Self { subscribers, under_way: HashMap::default(), reached: 0 }
    }

    /// Returns the time to the slowest subscriber, if with these `arrivals` all have the post.
    pub fn receive(&mut self, number: u32, arrivals: u32, latency_us: u64) -> Option<u64> {
        if self.under_way.len() >= MAX_UNDER_WAY {
            self.under_way.retain(|&kept, _| number.abs_diff(kept) < MAX_UNDER_WAY as u32 / 4);
        }
        let post = self.under_way.entry(number).or_default();
        (post.arrivals, post.slowest_us) = (post.arrivals + arrivals, post.slowest_us.max(latency_us));
        if post.arrivals < self.subscribers {
            return None;
        }
        self.reached = self.reached.max(u64::from(number) + 1);
        self.under_way.remove(&number).map(|post| post.slowest_us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_takes_as_long_as_its_slowest_subscriber() {
        let mut channel = ChannelAccount::new(3);
        let arrivals = [(0, 5), (1, 70), (0, 9), (0, 8)].map(|(number, us)| channel.receive(number, 1, us));
        assert_eq!((arrivals, channel.under_way.len()), ([None, None, None, Some(9)], 1));
    }
}
