//! Numbers the logins of a fleet.

use ringgate_protocol::wire::Problem;

use super::batch::Batch;
use crate::ledger::inbox::DeviceKey;
use crate::ledger::logins::{Attempt, LastLogin, LoginNumber};

impl Batch<'_> {
    pub(super) fn log_in(&mut self, device: &DeviceKey, attempt: Attempt) -> Result<LoginNumber, Problem> {
        let last = self.state.logins.get_mut(device);
        attempt.check_not_given_up(last.attempt)?;
        *last = LastLogin { number: LoginNumber(self.store_ms.max(last.number.0 + 1)), attempt };
        Ok(last.number)
    }
}
