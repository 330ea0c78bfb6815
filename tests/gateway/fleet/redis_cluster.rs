//! A fleet on Redis Cluster, through a resharding and a failover.

use super::*;

const HITS: &str = "ringgate_cache_hits_total";
const USERS: usize = 60;

/// Each id has braces, by which a cluster would put all their keys into one slot.
fn user(number: usize) -> String {
    format!("{{team}}{number}")
}

/// Ana is on the first gateway, and all others are on the second.
struct Chat {
    gateways: [Gateway; 2],
    ana: Peer,
    others: Vec<Peer>,
    rounds: u64,
}

impl Chat {
    fn on(cluster: &RedisCluster) -> Self {
        let gateways = Gateway::fleet().1.map(|one| one.set("store.redis", cluster.url()).set("limits.rate", 0));
        let gateways = started(gateways);
        let others = (0..USERS).map(|number| gateways[1].log_in(&user(number), "")).collect();
        let chat = Self { ana: gateways[0].log_in("ana", ""), gateways, others, rounds: 0 };
        chat.await_routes();
        chat
    }

    fn await_routes(&self) {
        (0..USERS).for_each(|number| await_devices(&self.gateways[0], &escaped(&user(number)), &["default"]));
    }

    fn resets(&self) -> [u64; 2] {
        self.gateways.each_ref().map(|gateway| gateway.metric(RESETS))
    }

    /// Sends everybody a message, and a signal, which can only cross through Redis.
    fn reach_all(&mut self) {
        self.rounds += 1;
        for (number, peer) in self.others.iter_mut().enumerate() {
            let to = format!("user:{}", user(number));
            self.ana.send(self.rounds * 1000 + number as u64, &to, "hi").unwrap();
            peer.event(self.rounds);
            self.ana.say(signal(&to, ""));
            expect_signal(peer, "ana", &to);
        }
    }

    fn await_cached_replay(&self) {
        eventually("a replay comes from Redis", || {
            let hits = self.gateways[0].metric(HITS);
            let mut peer =
                self.gateways[0].greet(wire::Hello { cursor: Some(self.rounds - 1), ..hello(&user(0), "replay") });
            peer.welcome();
            peer.take_event(self.rounds);
            self.gateways[0].metric(HITS) > hits
        });
        await_devices(&self.gateways[0], &escaped(&user(0)), &["default"]);
    }
}

#[test]
fn keys_are_spread_and_follow_a_resharding_and_a_failover() {
    let mut cluster = RedisCluster::new("maxmemory 64mb\nmaxmemory-policy volatile-ttl");
    let mut chat = Chat::on(&cluster);
    assert!(chat.gateways[0].run(&["doctor", "--connections", "100"]).1.contains("ok   Redis"));
    chat.reach_all();
    chat.await_cached_replay();
    for (master, pattern) in (0..3).flat_map(|master| [(master, "*:fleet:*team*"), (master, "*:2:*team*")]) {
        eventually("each master has its part", || cluster.slots_in_use(master, pattern).len() > 3);
    }

    // Keys that move cost no route, unless a gateway's channel moves with them.
    let (resets, channels) = (chat.resets(), channel_slots(&cluster, 1));
    let mut slots = cluster.slots_in_use(1, "ringgate:*");
    slots.retain(|slot| !channels.contains(slot));
    cluster.move_slots(&slots, 1, 2, || chat.reach_all());
    chat.reach_all();
    chat.await_cached_replay();
    assert_eq!(chat.resets(), resets);

    let moving: Vec<_> = (0..3).map(|master| channel_slots(&cluster, master)).collect();
    moving.iter().enumerate().for_each(|(master, slots)| cluster.move_slots(slots, master, (master + 1) % 3, || {}));
    let await_resets = |chat: &Chat, before: [u64; 2]| {
        eventually("both have begun anew", || chat.resets().iter().zip(before).all(|(now, before)| *now > before));
        chat.await_routes();
    };
    await_resets(&chat, resets);
    chat.reach_all();

    let left = chat.gateways[1].log_in_many("left", 20);
    cluster.stop_replicating();
    let resets = chat.resets();
    drop(left);
    cluster.fail_over();
    await_resets(&chat, resets);
    chat.gateways.iter().for_each(|gateway| gateway.await_metric("ringgate_cache_up", 1));
    chat.reach_all();
    chat.await_cached_replay();
    (0..20).for_each(|number| await_devices(&chat.gateways[0], &format!("left{number}"), &[]));

    let mut single = Gateway::new("mysql").set("store.redis", cluster.masters()[1].url());
    single.start();
    single.await_log("redis+cluster://");
}

/// The slots of the channels on which gateways listen at this master.
fn channel_slots(cluster: &RedisCluster, master: usize) -> Vec<u16> {
    let node = &cluster.nodes[master];
    let channels = node.command::<Vec<String>>(&["PUBSUB", "SHARDCHANNELS"]);
    channels.iter().map(|channel| node.command(&["CLUSTER", "KEYSLOT", channel])).collect()
}
