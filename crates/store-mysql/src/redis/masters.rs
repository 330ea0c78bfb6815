//! One thread's connections to the masters, and the batches of commands that run on them.
//!
//! The `redis` crate's cluster client has no transactions in its pipelines, and hides failovers, after which routes must be
//! written again. So this file follows a cluster's redirections itself, and treats all else as a failure.

use std::io;
use std::time::Duration;

use foldhash::HashMap;
use redis::{Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind, Value};
use ringgate_config::urls::Host;

use super::connection::{Connection, connect};
use super::finder::Redis;
use super::slots::{SlotMap, slot_of};

/// A slot that is being moved redirects twice at most. More means that the nodes disagree.
const MOST_ROUNDS: usize = 5;
const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";
const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";
pub const IS_IN_CLUSTER: &str = "this server is part of a cluster; begin store.redis with redis+cluster://";

/// It connects to each master when that is first needed. It must be dropped after an error.
pub struct Masters {
    redis: Redis,
    timeout: Duration,
    open: HashMap<Host, Connection>,
}

/// Transactions that each concern one key. Those of one key run in order.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    transactions: Vec<Transaction>,
}

struct Transaction {
    slot: u16,
    /// Where it lies in the batch's bytes, and how many answers it gets.
    bytes: std::ops::Range<usize>,
    answers: usize,
}

/// A transaction's place in its batch, and the node that it has been told to ask while its slot is being moved.
type Pending = (usize, Option<Host>);

impl Batch {
    /// Adds commands that run at one moment, on the master that has `key`. Their answer is that of the first.
    pub fn add<'a>(&mut self, key: &str, commands: impl IntoIterator<Item = &'a Cmd, IntoIter: ExactSizeIterator>) {
        let (commands, start) = (commands.into_iter(), self.bytes.len());
        let (begin, end, answers) = match commands.len() {
            1 => (&[][..], &[][..], 1),
            count => (MULTI, EXEC, count + 2),
        };
        self.bytes.extend_from_slice(begin);
        commands.for_each(|command| command.write_packed_command(&mut self.bytes));
        self.bytes.extend_from_slice(end);
        self.transactions.push(Transaction { slot: slot_of(key), bytes: start..self.bytes.len(), answers });
    }

    pub fn len(&self) -> usize {
        self.transactions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.transactions.is_empty()
    }
}

impl Masters {
    /// `timeout` bounds each connect, read and write.
    pub fn new(redis: Redis, timeout: Duration) -> Self {
        Self { redis, timeout, open: HashMap::default() }
    }

    pub fn slots(&self) -> &SlotMap {
        &self.redis.slots
    }

    pub fn connection(&mut self, host: &Host) -> RedisResult<&mut Connection> {
        if !self.open.contains_key(host) {
            let connection = connect(&self.redis.client(host)?, self.timeout);
            self.open
                .insert(host.clone(), connection.map_err(|error| io::Error::other(format!("at {host}: {error}")))?);
        }
        Ok(self.open.get_mut(host).expect("it is there now"))
    }

    /// Runs `work` on each master.
    pub fn on_each<T>(&mut self, mut work: impl FnMut(&mut Connection) -> RedisResult<T>) -> RedisResult<Vec<T>> {
        self.slots().hosts().to_vec().iter().map(|host| work(self.connection(host)?)).collect()
    }

    /// Runs `work` on each connection that is open. That may include one to a node which has no slot yet.
    pub fn on_open<T>(&mut self, work: impl FnMut(&mut Connection) -> RedisResult<T>) -> RedisResult<Vec<T>> {
        self.open.values_mut().map(work).collect()
    }

    /// Runs one transaction.
    pub fn ask<T: FromRedisValue, const N: usize>(&mut self, key: &str, commands: [&Cmd; N]) -> RedisResult<T> {
        let mut batch = Batch::default();
        batch.add(key, commands);
        Ok(T::from_redis_value(self.run(&batch)?.remove(0))?)
    }

    /// Returns the answer of each transaction. The masters work side by side, so it usually takes one round trip.
    pub fn run(&mut self, batch: &Batch) -> RedisResult<Vec<Value>> {
        let mut answers = vec![Value::Nil; batch.len()];
        let mut pending: Vec<Pending> = (0..batch.len()).map(|place| (place, None)).collect();
        for _ in 0..MOST_ROUNDS {
            for (host, sent) in self.send(batch, std::mem::take(&mut pending))? {
                let (connection, mut redirected) = (self.connection(&host)?, Vec::new());
                for (place, asked) in sent {
                    match receive(connection, &batch.transactions[place], asked.is_some())? {
                        Ok(answer) => answers[place] = answer,
                        Err(refusal) => redirected.push((place, refusal)),
                    }
                }
                for (place, refusal) in redirected {
                    pending.push((place, self.follow(refusal, &host, batch.transactions[place].slot)?));
                }
            }
            if pending.is_empty() {
                return Ok(answers);
            }
        }
        Err(io::Error::other("the cluster's nodes disagree on which has a key").into())
    }

    /// Sends each master its part of the batch, and returns those parts.
    fn send(&mut self, batch: &Batch, pending: Vec<Pending>) -> RedisResult<Vec<(Host, Vec<Pending>)>> {
        let mut parts: Vec<(Host, Vec<Pending>)> = Vec::new();
        for (place, asked) in pending {
            let host = asked.as_ref().unwrap_or(self.slots().owner(batch.transactions[place].slot));
            match parts.iter_mut().find(|(known, _)| known == host) {
                Some((_, part)) => part.push((place, asked)),
                None => parts.push((host.clone(), vec![(place, asked)])),
            }
        }
        for (host, part) in &parts {
            let mut bytes = Vec::with_capacity(batch.bytes.len() / parts.len());
            for (place, asked) in part {
                bytes.extend_from_slice(if asked.is_some() { ASKING } else { &[] });
                bytes.extend_from_slice(&batch.bytes[batch.transactions[*place].bytes.clone()]);
            }
            self.connection(host)?.send(&bytes)?;
        }
        Ok(parts)
    }

    /// Notes where a slot has moved to, or returns the node to ask just this once. Any other refusal is an error.
    fn follow(&mut self, refusal: RedisError, from: &Host, slot: u16) -> RedisResult<Option<Host>> {
        let address = refusal.redirect_node().and_then(|(address, _)| address.rsplit_once(':'));
        let Some(to) = address.and_then(|(name, port)| Some(from.beside(name, port.parse().ok()?))) else {
            return Err(refusal);
        };
        if !self.slots().is_cluster() {
            return Err(io::Error::other(IS_IN_CLUSTER).into());
        }
        if refusal.kind() == ErrorKind::Server(ServerErrorKind::Ask) {
            return Ok(Some(to));
        }
        self.redis.slots.move_slot(slot, to);
        Ok(None)
    }
}

/// Reads a transaction's answers. The inner error is the server's first refusal, which says more than that of `EXEC`.
fn receive(connection: &mut Connection, transaction: &Transaction, is_asked: bool) -> RedisResult<RedisResult<Value>> {
    let mut result = Ok(Value::Nil);
    for _ in 0..transaction.answers + usize::from(is_asked) {
        result = result.and(connection.receive()?.extract_error());
    }
    Ok(result.map(|answer| match answer {
        Value::Array(answers) if transaction.answers > 1 => answers.into_iter().next().unwrap_or(Value::Nil),
        answer => answer,
    }))
}
