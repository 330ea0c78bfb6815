//! A Redis Cluster of three masters, each with a replica.

use super::{PASSWORD, Redis, eventually, free_address_on};

const SLOTS: usize = 16_384;
const MASTERS: usize = 3;

pub struct RedisCluster {
    /// The masters as they were at first, and then their replicas.
    pub nodes: Vec<Redis>,
}

impl RedisCluster {
    /// `settings` are further lines of each node's configuration file.
    pub fn new(settings: &str) -> Self {
        let common = "cluster-enabled yes\ncluster-node-timeout 2000\ncluster-port $OTHER_PORT\ncluster-announce-ip $HOST\n\
                      cluster-replica-validity-factor 0\ncluster-allow-replica-migration no";
        let nodes: Vec<_> = (0..2 * MASTERS).map(|_| Redis::new(&format!("{common}\n{settings}"))).collect();
        for (index, node) in nodes.iter().enumerate() {
            let (address, bus) =
                (node.process.address, node.command::<[String; 2]>(&["CONFIG", "GET", "cluster-port"]));
            node.command::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            for earlier in &nodes[..index] {
                earlier.command::<()>(&[
                    "CLUSTER",
                    "MEET",
                    &address.ip().to_string(),
                    &address.port().to_string(),
                    &bus[1],
                ]);
            }
        }
        for (index, (master, replica)) in nodes.iter().zip(&nodes[MASTERS..]).enumerate() {
            let [first, last] =
                [index * SLOTS / MASTERS, (index + 1) * SLOTS / MASTERS - 1].map(|slot| slot.to_string());
            master.command::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]);
            eventually("it knows its master", || {
                replica.try_command::<()>(&["CLUSTER", "REPLICATE", &id_of(master)]).is_ok()
            });
        }
        let is_whole = |node: &Redis| {
            node.command::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
                && node.command::<String>(&["CLUSTER", "NODES"]).matches("slave").count() == MASTERS
                && !node.command::<String>(&["INFO", "replication"]).contains("master_link_status:down")
        };
        eventually("the cluster is whole", || nodes.iter().all(is_whole));
        Self { nodes }
    }

    /// Returns the URL for `store.redis`. Its first node is dead, and its second is the master that `fail_over` kills.
    pub fn url(&self) -> String {
        let [first, replica] = [0, MASTERS + 1].map(|index| self.nodes[index].process.address);
        format!("redis+cluster://:{PASSWORD}@{},{first},{replica}", free_address_on(first.ip()))
    }

    pub fn masters(&self) -> &[Redis] {
        &self.nodes[..MASTERS]
    }

    /// The first master's replica gets all that there is now, and nothing more.
    pub fn stop_replicating(&self) {
        self.nodes[0].stop_replicating_to(&self.nodes[MASTERS]);
    }

    /// Kills the first master, whose replica then takes its place in `nodes` too.
    pub fn fail_over(&mut self) {
        self.nodes[0].process.kill();
        self.nodes.swap(0, MASTERS);
        self.nodes[0].await_promotion();
    }

    /// Moves the slots with their keys from one master to another, as `redis-cli --cluster reshard` does. `meanwhile` is
    /// called when the keys have moved, and their slots have not.
    pub fn move_slots(&self, slots: &[u16], from: usize, to: usize, meanwhile: impl FnOnce()) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        let (source_id, target_id, address) = (id_of(source), id_of(target), target.process.address);
        let (host, port) = (address.ip().to_string(), address.port().to_string());
        let slots: Vec<_> = slots.iter().map(u16::to_string).collect();
        for slot in &slots {
            target.command::<()>(&["CLUSTER", "SETSLOT", slot, "IMPORTING", &source_id]);
            source.command::<()>(&["CLUSTER", "SETSLOT", slot, "MIGRATING", &target_id]);
            for key in source.command::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", slot, "1000000"]) {
                source.command::<()>(&["MIGRATE", &host, &port, &key, "0", "60000", "AUTH", PASSWORD]);
            }
        }
        meanwhile();
        for (slot, node) in slots.iter().flat_map(|slot| [(slot, target), (slot, source)]) {
            node.command::<()>(&["CLUSTER", "SETSLOT", slot, "NODE", &target_id]);
        }
    }

    /// The slots of the master's keys that match `pattern`.
    pub fn slots_in_use(&self, master: usize, pattern: &str) -> Vec<u16> {
        let node = &self.nodes[master];
        let keys = node.command::<Vec<String>>(&["KEYS", pattern]);
        let mut slots: Vec<u16> = keys.iter().map(|key| node.command(&["CLUSTER", "KEYSLOT", key])).collect();
        slots.sort_unstable();
        slots.dedup();
        slots
    }
}

fn id_of(node: &Redis) -> String {
    node.command(&["CLUSTER", "MYID"])
}
