//! Which gateways may share a database: those that can reach each other, and that know the same secrets.

use ringgate_store::Error;

use super::connection::{Cells, SqlConnection};
use super::lease::IS_LIVE;

const SECRETS: [&str; 3] = ["auth.secret", "auth.api_key", "hooks.secret"];

/// What a gateway must have in common with the others.
#[derive(Clone, Copy, Default)]
pub struct ConfigFingerprint {
    pub has_redis: bool,
    /// Digests of the token secret, the API key and the callbacks' secret.
    pub secrets: [u64; SECRETS.len()],
}

impl ConfigFingerprint {
    /// Fails if a running gateway has an incompatible fingerprint. The caller has locked `im_store`, and goes on to
    /// lease a number. `is_own` recognizes this gateway's earlier processes, which do not count.
    pub(super) fn check_fits(&self, connection: &mut SqlConnection, is_own: impl Fn(u64) -> bool) -> Result<(), Error> {
        let select = "SELECT worker, holder, has_redis, auth_secret, api_key, hooks_secret
                      FROM im_committer JOIN im_gateway USING (worker) WHERE holder <> 0";
        let others = connection.all(select, |row| Ok((row.parse::<u32>()?, row.parse()?, Self::read(row)?)))?;
        for (worker, _, other) in others.into_iter().filter(|&(_, holder, _)| !is_own(holder)) {
            let Some(misfit) = self.misfit(&other) else {
                continue;
            };
            let select = format!(
                "SELECT IF({IS_LIVE}, lease_until, NULL) FROM im_committer
                 WHERE worker = {worker} FOR UPDATE"
            );
            if let Some(lease_until) = connection.one(&select, Cells::optional)?.flatten() {
                return Err(Error::Taken { reason: format!("another gateway is serving it, {misfit}"), lease_until });
            }
            // The other gateway may only be paused. Without its lease, it has to pass this check itself when it wakes.
            connection.execute(&format!("UPDATE im_committer SET holder = 0 WHERE worker = {worker}"))?;
        }
        Ok(())
    }

    pub(super) fn statement(&self, worker: u32) -> String {
        let (has_redis, [auth_secret, api_key, hooks_secret]) = (u8::from(self.has_redis), self.secrets);
        format!("REPLACE INTO im_gateway VALUES ({worker}, {has_redis}, {auth_secret}, {api_key}, {hooks_secret}, 0)")
    }

    fn read(row: &mut Cells) -> Result<Self, Error> {
        Ok(Self { has_redis: row.parse::<u8>()? == 1, secrets: [row.parse()?, row.parse()?, row.parse()?] })
    }

    fn misfit(&self, other: &Self) -> Option<String> {
        let pairs = SECRETS.into_iter().zip(self.secrets.into_iter().zip(other.secrets));
        let differing: Vec<_> = pairs.filter(|(_, (own, other))| own != other).map(|(name, _)| name).collect();
        let mut faults = Vec::new();
        if !self.has_redis || !other.has_redis {
            let who = if self.has_redis { "that one" } else { "this one" };
            faults.push(format!("and {who} has no store.redis, through which gateways reach each other's clients"));
        }
        if !differing.is_empty() {
            let names = differing.join(" and another ");
            faults.push(format!(
                "and has another {names}; give them all the same. One that is not set is in the file of its name in \
                 data_dir, which an earlier start has made"
            ));
        }
        (!faults.is_empty()).then(|| faults.join(", "))
    }
}
