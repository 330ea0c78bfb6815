//! Stores a ban or lifts one. The user's shard is told when the batch is finished.

use ringgate_protocol::Id;

use super::batch::Batch;
use crate::ledger::bans::NewBan;
use crate::ledger::stored::Ban;

impl Batch<'_> {
    /// Returns the ban as it is stored. Lifting one twice stores it twice, so a repeat after a doubtful commit is announced.
    pub(super) fn change_ban(&mut self, user: &Id, new: Option<&NewBan>) -> Ban {
        let stored = self.state.bans.get_mut(user);
        let lifted = Ban { version: stored.version + 1, time_ms: self.time_ms, ..Ban::default() };
        match new.cloned() {
            Some(NewBan { until_ms, only_sending, reason }) => {
                *stored = Ban { until_ms: until_ms.unwrap_or(Ban::FOREVER), only_sending, reason, ..lifted };
            }
            None if stored.version > 0 => *stored = lifted,
            None => {}
        }
        stored.clone()
    }
}
