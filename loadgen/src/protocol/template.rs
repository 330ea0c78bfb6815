//! A message's bytes, made once and then changed only where one message differs from the next.

use std::ops::Range;

use crate::accounts::Stamp;
use crate::names::{self, Names};

pub struct Template {
    bytes: Vec<u8>,
    /// The digits of each user's number. Empty where the message does not name that user.
    recipient: Range<usize>,
    sender: Range<usize>,
    body: Range<usize>,
}

impl Template {
    /// Makes a template with a body of `size` bytes between `head` and `tail`. The first mention of user 0 in `head`
    /// stands for the recipient, and the second for the sender.
    pub fn new(names: &Names, head: &[u8], size: usize, tail: &[u8]) -> Self {
        let user = names.user(0);
        let user = user.as_str().as_bytes();
        let ends = (user.len()..=head.len()).filter(|&end| head[..end].ends_with(user));
        let mut numbers = ends.map(|end| end - names.digits..end);
        let [recipient, sender] = [(); 2].map(|()| numbers.next().unwrap_or_default());
        Self { bytes: [head, &vec![0; size], tail].concat(), recipient, sender, body: head.len()..head.len() + size }
    }

    #[inline]
    pub fn fill(&mut self, stamp: Stamp, recipient: u32) -> &[u8] {
        names::write_number(recipient, &mut self.bytes[self.recipient.clone()]);
        names::write_number(stamp.sender, &mut self.bytes[self.sender.clone()]);
        stamp.write(&mut self.bytes[self.body.clone()]);
        &self.bytes
    }
}
