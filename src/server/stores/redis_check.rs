//! Checks that Redis is a master, is set up as the manual says, and grants the rights that the gateway needs.

use std::time::Duration;

use redis::{InfoDict, RedisResult, cmd};
use ringgate_config::urls::RedisUrl;
use ringgate_store_mysql::redis::{Finder, IS_IN_CLUSTER, Masters, Redis};

use crate::server::finding::Finding;

const TIMEOUT: Duration = Duration::from_secs(2);
const NAME: &str = "ringgate:doctor";

/// The gateway runs without Redis, so its troubles are only warnings.
pub fn examine(url: &RedisUrl) -> Finding {
    let finding =
        |found: String| Finding::new("Redis", format!("{url}{found}"), "a master with maxmemory; no persistence");
    let ask = || {
        let redis = Finder::new(url)?.find()?;
        let mut masters = Masters::new(redis.clone(), TIMEOUT);
        let infos = masters.on_each(|connection| cmd("INFO").query::<InfoDict>(connection))?;
        anyhow::Ok((infos, try_rights(&redis, &mut masters)))
    };
    let (infos, rights) = match ask() {
        Ok(found) => found,
        Err(error) => {
            let tls = if url.tls { "; rediss needs the server's tls-port" } else { "" };
            return finding(format!(": {error}")).warn_if(true, format!("mend that, or store.redis{tls}"));
        }
    };
    // Each of these has the distinct values that the masters give.
    let [version, role, most, policy, cluster] =
        ["redis_version", "role", "maxmemory", "maxmemory_policy", "cluster_enabled"].map(|name| {
            let mut values: Vec<String> = infos.iter().filter_map(|info| info.get(name)).collect();
            values.sort();
            values.dedup();
            values
        });
    let lacks_replica = url.is_cluster() && infos.iter().any(|info| info.get("connected_slaves") == Some(0));
    let lacks_most = most.iter().any(|bytes| bytes == "0");
    let [version, role, most, policy] = [version, role, most, policy].map(|values| values.join(" or "));
    let refusal = rights.err().map(|error| error.to_string());
    let needed = "its user needs `~ringgate:* &ringgate:* +@all -@dangerous +info`";
    finding(format!(", version {version}, a {role}; maxmemory {most}, {policy}"))
        .warn_if(cluster == ["1"] && !url.is_cluster(), IS_IN_CLUSTER)
        .warn_if(lacks_replica, "give every master a replica, since the loss of one stops the whole cluster")
        .warn_if(role != "master", "give the master, or its sentinels, in store.redis")
        .warn_if(refusal.is_some(), format!("{}; {needed}", refusal.unwrap_or_default()))
        .warn_if(
            lacks_most || policy != "volatile-ttl",
            "in redis.conf: `maxmemory 4gb` or what it can have, and `maxmemory-policy volatile-ttl`",
        )
}

/// Uses a transaction, a key and a channel as the gateway does, and stores nothing. Since Redis 7, a new user has no
/// right to any channel.
fn try_rights(redis: &Redis, masters: &mut Masters) -> RedisResult<()> {
    masters.ask::<(), _>(NAME, [&cmd("TIME"), cmd("HDEL").arg(NAME).arg("none"), &redis.publish(NAME, &[])])?;
    redis.subscribe(NAME, TIMEOUT).map(drop)
}
