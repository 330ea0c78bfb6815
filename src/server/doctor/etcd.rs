//! Checks the members of etcd, if any are set. The gateway runs without etcd, so this only warns.

use std::slice::from_ref;

use ringgate_config::Settings;
use ringgate_config::urls::EtcdUrl;

use crate::cluster::discovery::Etcd;
use crate::server::finding::Finding;

pub fn examine(settings: &Settings) -> anyhow::Result<Vec<Finding>> {
    let runtime = crate::runtime::new()?;
    Ok(settings.cluster.etcd.iter().map(|url| runtime.block_on(examine_member(url))).collect())
}

async fn examine_member(url: &EtcdUrl) -> Finding {
    let finding = |found: String| Finding::new("etcd", format!("{url}{found}"), "a member that has a leader");
    let list = async { Etcd::new(from_ref(url))?.list_and_watch().await };
    match list.await {
        Ok((gateways, _)) => finding(format!("; gateways listed: {}", gateways.len())),
        Err(error) => finding(format!(": {error:#}")).warn_if(true, "mend that, or cluster.etcd"),
    }
}
