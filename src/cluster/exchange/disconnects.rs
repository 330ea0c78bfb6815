//! Each user's last disconnects, as a list in Redis, so that any gateway can say why a client left another.

use std::time::Duration;

use prost::Message;
use redis::{Cmd, FromRedisValue, RedisResult, Value};
use ringgate_core::shard::{Cause, DISCONNECTS_PER_USER, Disconnect};

use super::proto;

/// How long a list outlives its newest item. It is less than routes have left at any time, so a full Redis evicts the lists first.
const LIFE: Duration = Duration::from_hours(1);
const LAST_INDEX: isize = DISCONNECTS_PER_USER as isize - 1;

/// Returns the commands that add a disconnect to the list at `key`.
pub fn push(key: &str, &Disconnect { ref device, address, cause, unix_ms, duration_ms }: &Disconnect) -> [Cmd; 3] {
    let (device, address, cause) = (device.to_string(), address.to_string(), cause.name().into());
    let item = proto::Disconnect { device, address, cause, unix_ms, duration_ms }.encode_to_vec();
    [Cmd::lpush(key, item), Cmd::ltrim(key, 0, LAST_INDEX), Cmd::expire(key, LIFE.as_secs() as i64)]
}

pub fn read(key: &str) -> Cmd {
    Cmd::lrange(key, 0, LAST_INDEX)
}

/// Parses the answer to [`read`]. An item that this version does not understand is left out.
pub fn parse(answer: Value) -> RedisResult<Vec<Disconnect>> {
    let decode = |item: &Vec<u8>| {
        let proto::Disconnect { device, address, cause, unix_ms, duration_ms } = Message::decode(&item[..]).ok()?;
        let (device, address, cause) = (device.parse().ok()?, address.parse().ok()?, Cause::from_name(&cause)?);
        Some(Disconnect { device, address, cause, unix_ms, duration_ms })
    };
    Ok(Vec::from_redis_value(answer)?.iter().filter_map(decode).collect())
}
