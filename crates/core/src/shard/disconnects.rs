//! Why users' connections have ended: each user's last few, and a line in the log for those that ended abnormally.

use std::net::IpAddr;

use lru::LruCache;
use ringgate_protocol::Id;
use ringgate_protocol::wire::Code;

use crate::log_limit::{Admitted, LogLimit};

/// How many disconnects are kept for one user.
pub const DISCONNECTS_PER_USER: usize = 5;
/// A gateway keeps one for each connection that fits, within these bounds. Those of the users who have not had one for longest
/// go first.
const FEWEST_KEPT: usize = 1000;
const MOST_KEPT: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Disconnect {
    pub device: Id,
    pub address: IpAddr,
    pub cause: Cause,
    pub unix_ms: u64,
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The gateway ended the connection, or refused its login.
    Goodbye(Code),
    /// The client, or a proxy before it, closed the connection.
    Closed,
    /// The connection broke, as by a TCP reset.
    Reset,
}

pub struct Disconnects {
    /// Each user's disconnects, the newest first.
    by_user: LruCache<Id, Vec<Disconnect>>,
    count: usize,
    most: usize,
}

/// The gateway's limits on lines about connections that end. Each cause has its own, and so have strangers, so that a
/// common line does not hide a rare one.
#[derive(Default)]
pub struct EndingLog {
    of_users: [LogLimit<2, 50>; Code::COUNT],
    of_strangers: [LogLimit<1, 20>; Code::COUNT],
    of_resets: LogLimit<2, 50>,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Goodbye(code) => code.as_str_name(),
            Self::Closed => "CLOSED",
            Self::Reset => "RESET",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Closed, Self::Reset].into_iter().chain(Code::all().map(Self::Goodbye)).find(|cause| cause.name() == name)
    }
}

impl Disconnects {
    pub fn new(max_connections: usize, shards: usize) -> Self {
        Self { by_user: LruCache::unbounded(), count: 0, most: max_connections.clamp(FEWEST_KEPT, MOST_KEPT) / shards }
    }

    pub fn record(&mut self, user: Id, disconnect: Disconnect) {
        let own = self.by_user.get_or_insert_mut(user, Vec::new);
        self.count -= own.len();
        own.truncate(DISCONNECTS_PER_USER - 1);
        own.reserve_exact(1);
        own.insert(0, disconnect);
        self.count += own.len();
        while self.count > self.most
            && let Some((_, oldest)) = self.by_user.pop_lru()
        {
            self.count -= oldest.len();
        }
    }

    pub fn of(&self, user: &Id) -> Vec<Disconnect> {
        self.by_user.peek(user).cloned().unwrap_or_default()
    }
}

impl EndingLog {
    /// Whether an ending is to be logged: it must be abnormal, and within its limit.
    pub fn admit(&self, cause: Cause, has_user: bool, now_ms: u64) -> Option<Admitted> {
        match cause {
            Cause::Closed | Cause::Goodbye(Code::Replaced | Code::Draining) => None,
            Cause::Reset => self.of_resets.admit(now_ms),
            Cause::Goodbye(code) if has_user => self.of_users[code as usize].admit(now_ms),
            Cause::Goodbye(code) => self.of_strangers[code as usize].admit(now_ms),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::memory::id;

    #[test]
    fn a_user_who_keeps_reconnecting_pushes_out_nobody_else() {
        let mut disconnects = Disconnects::new(0, FEWEST_KEPT / 7);
        let mut record = |user: &str, unix_ms| {
            let (device, address) = (id("phone"), [127, 0, 0, 1].into());
            disconnects.record(id(user), Disconnect { device, address, cause: Cause::Reset, unix_ms, duration_ms: 0 });
        };
        record("ana", 1);
        record("bob", 2);
        (3..=100).for_each(|unix_ms| record("eve", unix_ms));
        record("cy", 101);
        let times = |user| Vec::from_iter(disconnects.of(&id(user)).iter().map(|one| one.unix_ms));
        assert_eq!(["ana", "bob", "eve", "cy"].map(times), [vec![], vec![2], vec![100, 99, 98, 97, 96], vec![101]]);
    }
}
