//! Numbers the logins of a fleet.

use ringgate_protocol::wire::Problem;

use super::batch::Batch;
use crate::ledger::inbox::DeviceKey;
use crate::ledger::logins::{Attempt, LastLogin, LoginNumber};
use crate::ledger::outcomes::unavailable;

/// Logins that are this close count as simultaneous, and the one that is stored last wins.
const SIMULTANEOUS_MS: u64 = 250;

impl Batch<'_> {
    /// A login that has waited since before the last one was stored may be of an app that has been restarted since. So it is
    /// refused, and its client tries again if it is still there.
    pub(super) fn log_in(
        &mut self,
        device: &DeviceKey,
        attempt: Attempt,
        arrived_unix_ms: Option<u64>,
    ) -> Result<LoginNumber, Problem> {
        let last = self.state.logins.get_mut(device);
        attempt.check_not_given_up(last.attempt)?;
        let waited_ms = arrived_unix_ms.map_or(0, |arrived_ms| self.time_ms.saturating_sub(arrived_ms));
        if waited_ms > self.store_ms.saturating_sub(last.number.0) + SIMULTANEOUS_MS {
            return Err(unavailable("another login of this device has overtaken this one"));
        }
        *last = LastLogin { number: LoginNumber(self.store_ms.max(last.number.0 + 1)), attempt };
        Ok(last.number)
    }
}
