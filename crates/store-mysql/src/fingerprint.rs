//! Which gateways may share a database: those that can reach each other, and that accept each other's secrets.

use ringgate_config::CurrentSecrets;
use ringgate_store::Error;

use super::connection::{Cells, SqlConnection, unreadable};
use super::lease::{IS_LIVE, Lease};

/// The settings of each kind of secret: the main one, and the extras.
const SECRETS: [(&str, &str); 3] = [
    ("auth.secret", "auth.extra_secrets"),
    ("auth.api_key", "auth.extra_api_keys"),
    ("hooks.secret", "hooks.extra_secrets"),
];
/// This stands for the token secret of a gateway that takes no HS256 tokens. It fits any other.
const UNUSED: u64 = 0;

/// The settings of this gateway that must fit those of the others.
#[derive(Clone)]
pub struct SharedSettings {
    pub has_redis: bool,
    pub takes_hs256: bool,
    pub secrets: CurrentSecrets,
}

/// Those settings as they are recorded in `im_gateway`.
#[derive(Clone, PartialEq)]
pub struct ConfigFingerprint {
    has_redis: bool,
    /// For each kind of secret, the digest of the main one and then those of the extras.
    secrets: [Vec<u64>; SECRETS.len()],
}

impl SharedSettings {
    pub(super) fn fingerprint(&self) -> ConfigFingerprint {
        let mut secrets = self.secrets.get().digests();
        if !self.takes_hs256 {
            secrets[0] = vec![UNUSED];
        }
        ConfigFingerprint { has_redis: self.has_redis, secrets }
    }
}

impl ConfigFingerprint {
    /// Fails if a running gateway has an incompatible fingerprint. The caller has locked `im_store`, and goes on to
    /// lease a number. `is_own` recognizes this gateway's earlier processes, which do not count.
    pub fn check_fits(&self, connection: &mut SqlConnection, is_own: impl Fn(u64) -> bool) -> Result<(), Error> {
        let select = "SELECT worker, holder, has_redis, auth_secret, api_key, hooks_secret, extras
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

    /// The statement that records the fingerprint for a number which is being leased.
    pub fn statement(&self, worker: u32) -> String {
        format!("REPLACE INTO im_gateway SET worker = {worker}, syncs = 0, {}", self.assignments())
    }

    /// The statement that records a change, unless the number has passed to another gateway.
    pub fn update_statement(&self, &Lease { worker, holder, .. }: &Lease) -> String {
        format!(
            "UPDATE im_gateway SET {} WHERE worker = {worker}
             AND {holder} = (SELECT holder FROM im_committer WHERE worker = {worker})",
            self.assignments()
        )
    }

    fn assignments(&self) -> String {
        let [auth_secret, api_key, hooks_secret] = self.secrets.each_ref().map(|digests| digests[0]);
        let extras =
            self.secrets.each_ref().map(|digests| Vec::from_iter(digests[1..].iter().map(u64::to_string)).join(" "));
        format!(
            "has_redis = {}, auth_secret = {auth_secret}, api_key = {api_key}, hooks_secret = {hooks_secret}, extras = '{}'",
            u8::from(self.has_redis),
            extras.join(",")
        )
    }

    fn read(row: &mut Cells) -> Result<Self, Error> {
        let has_redis = row.parse::<u8>()? == 1;
        let mut secrets = [vec![row.parse()?], vec![row.parse()?], vec![row.parse()?]];
        for (digests, extras) in secrets.iter_mut().zip(row.text()?.split(',')) {
            for extra in extras.split_whitespace() {
                digests.push(extra.parse().map_err(|_| unreadable("a digest that is no number"))?);
            }
        }
        Ok(Self { has_redis, secrets })
    }

    fn misfit(&self, other: &Self) -> Option<String> {
        let accepts = |one: &[u64], other: &[u64]| one.contains(&other[0]) || one[0] == UNUSED || other[0] == UNUSED;
        let pairs = SECRETS.into_iter().zip(self.secrets.iter().zip(&other.secrets));
        let differing = pairs.filter(|(_, (own, other))| !accepts(own, other) || !accepts(other, own));
        let (mains, extras): (Vec<_>, Vec<_>) = differing.map(|(names, _)| names).unzip();
        let mut faults = Vec::new();
        if !self.has_redis || !other.has_redis {
            let who = if self.has_redis { "that one" } else { "this one" };
            faults.push(format!("and {who} has no store.redis, through which gateways reach each other's clients"));
        }
        if !mains.is_empty() {
            faults.push(format!(
                "and has another {}; give them all the same, or put each one's into the other's {}. One that is not set is \
                 in the file of its name in data_dir, which an earlier start has made",
                mains.join(" and another "),
                extras.join(" and ")
            ));
        }
        (!faults.is_empty()).then(|| faults.join(", "))
    }
}
