//! MySQL, Redis and etcd, where they are set. The gateway runs without the last two, so they only warn.

use std::slice::from_ref;
use std::time::Duration;

use redis::{InfoDict, RedisResult};
use ringgate_config::Settings;
use ringgate_config::urls::{EtcdUrl, MysqlUrl, RedisUrl};
use ringgate_store_mysql::redis::{Connection, Finder, connect};
use ringgate_store_mysql::{Mysql, Server};

use super::Finding;
use crate::cluster::discovery::Etcd;

const TIMEOUT: Duration = Duration::from_secs(2);

pub fn examine(settings: &Settings) -> anyhow::Result<Vec<Finding>> {
    let runtime = crate::runtime::new()?;
    let etcd = settings.cluster.etcd.iter().map(|url| runtime.block_on(etcd(url)));
    Ok(settings.store.mysql.iter().map(mysql).chain(settings.store.redis.iter().map(redis)).chain(etcd).collect())
}

fn mysql(url: &MysqlUrl) -> Finding {
    let finding = |found: String| Finding::new("MySQL", format!("{url}{found}"), "a server that syncs every commit");
    match Server::new(url, TIMEOUT).and_then(|server| Mysql::examine(&server)) {
        Ok((version, risks)) => {
            let durability = if risks.is_empty() { "durable" } else { "a crash can lose acknowledged messages" };
            finding(format!(", version {version}; {durability}")).warn_if(!risks.is_empty(), risks.join(". And "))
        }
        Err(error) => finding(format!(": {error}")).fail_if(true, "mend that, or store.mysql"),
    }
}

fn redis(url: &RedisUrl) -> Finding {
    let finding =
        |found: String| Finding::new("Redis", format!("{url}{found}"), "a master with maxmemory; no persistence");
    let ask = || {
        let mut connection = connect(&Finder::new(url)?.find()?, TIMEOUT)?;
        anyhow::Ok((redis::cmd("INFO").query::<InfoDict>(&mut connection)?, try_rights(&mut connection)))
    };
    match ask() {
        Ok((info, rights)) => {
            let [version, role, most, policy, cluster] =
                ["redis_version", "role", "maxmemory", "maxmemory_policy", "cluster_enabled"]
                    .map(|name| info.get::<String>(name).unwrap_or_default());
            let refusal = rights.err().map(|error| error.to_string());
            finding(format!(", version {version}, a {role}; maxmemory {most}, {policy}"))
                .warn_if(cluster == "1", "Redis Cluster is not supported; give a server with `cluster-enabled no`")
                .warn_if(role != "master", "give the master, or its sentinels, in store.redis")
                .warn_if(
                    refusal.is_some(),
                    format!(
                        "{}; its user needs `~ringgate:* &ringgate:* +@all -@dangerous +info`",
                        refusal.unwrap_or_default()
                    ),
                )
                .warn_if(
                    most == "0" || policy != "volatile-ttl",
                    "in redis.conf: `maxmemory 4gb` or what it can have, and `maxmemory-policy volatile-ttl`",
                )
        }
        Err(error) => finding(format!(": {error}")).warn_if(true, "mend that, or store.redis"),
    }
}

/// Uses a transaction, a key and a channel as the gateway does, and stores nothing. Since Redis 7, a new user has no
/// right to any channel.
fn try_rights(connection: &mut Connection) -> RedisResult<()> {
    let (name, mut transaction) = ("ringgate:doctor", redis::pipe());
    transaction.atomic().cmd("TIME").cmd("HDEL").arg(name).arg("none").cmd("PUBLISH").arg(name).arg("");
    transaction.exec(connection)?;
    redis::cmd("SUBSCRIBE").arg(name).exec(connection)
}

async fn etcd(url: &EtcdUrl) -> Finding {
    let finding = |found: String| Finding::new("etcd", format!("{url}{found}"), "a member that has a leader");
    let list = async { Etcd::new(from_ref(url))?.list_and_watch().await };
    match list.await {
        Ok((gateways, _)) => finding(format!("; gateways listed: {}", gateways.len())),
        Err(error) => finding(format!(": {error:#}")).warn_if(true, "mend that, or cluster.etcd"),
    }
}
