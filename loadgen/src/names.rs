//! The ids of a run's users, groups and channel.

use ringgate_protocol::Id;

const PLAIN: &str = "the id is short and plain";

pub struct Names {
    /// The start of every id, so that a run never meets an earlier one's messages.
    pub run: String,
    /// Users' numbers are padded to one width, so that one address can be written over another.
    pub digits: usize,
}

impl Names {
    pub fn new(users: u32) -> Self {
        Self { run: format!("load-{:08x}", fastrand::u32(..)), digits: (users - 1).max(1).ilog10() as usize + 1 }
    }

    pub fn user(&self, number: u32) -> Id {
        let mut text = [b'-'; 32];
        let length = self.run.len() + 1 + self.digits;
        text[..self.run.len()].copy_from_slice(self.run.as_bytes());
        write_number(number, &mut text[length - self.digits..length]);
        str::from_utf8(&text[..length]).expect(PLAIN).parse().expect(PLAIN)
    }

    pub fn group(&self, number: u32) -> Id {
        format!("{}-group-{number}", self.run).parse().expect(PLAIN)
    }

    pub fn channel(&self) -> Id {
        format!("{}-channel", self.run).parse().expect(PLAIN)
    }
}

/// Writes `number` in decimal over all of `digits`, with zeros in front.
#[inline]
pub fn write_number(mut number: u32, digits: &mut [u8]) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}
