//! What Redis's `INFO` shows of writes that it may have lost. A failover shows there also behind a proxy that keeps the
//! connection.

use redis::RedisResult;
use ringgate_store_mysql::redis::Connection;

/// What `INFO` said at one moment. All fields are empty if the Redis user may not ask.
#[derive(Default)]
pub struct ServerState {
    /// The id of the server's process.
    run_id: String,
    /// This id changes at a promotion, but also when the first replica attaches and some time after the last has left.
    replication_id: String,
    /// Only a promotion keeps the id from before as `master_replid2`. The other changes set that to zeros.
    has_former_id: bool,
    evicted_keys: u64,
}

impl ServerState {
    pub fn read(connection: &mut Connection) -> RedisResult<Self> {
        let Some(info) = connection.info()? else {
            return Ok(Self::default());
        };
        let text = |name| info.get::<String>(name).unwrap_or_default();
        Ok(Self {
            run_id: text("run_id"),
            replication_id: text("master_replid"),
            has_former_id: text("master_replid2").bytes().any(|digit| digit != b'0'),
            evicted_keys: info.get("evicted_keys").unwrap_or(0),
        })
    }

    pub fn has_failed_over_since(&self, before: &Self) -> bool {
        self.run_id != before.run_id || (self.replication_id != before.replication_id && self.has_former_id)
    }

    pub fn has_evicted_since(&self, before: &Self) -> bool {
        self.evicted_keys > before.evicted_keys
    }
}
