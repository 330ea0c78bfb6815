//! The tables as the ledger reads them, within one transaction.
//!
//! Every statement names its index. On a table that is small or has stale statistics the server might scan instead,
//! and so wait for rows that other gateways have locked.

use std::collections::BTreeMap;

use prost::Message as _;
use ringgate_core::ledger::counters::Counter;
use ringgate_core::ledger::jobs::{Destination, Job, Listing, Scan};
use ringgate_core::ledger::*;
use ringgate_protocol::{Cid, Id, Position, Seq, wire};
use ringgate_store::Error;

use super::connection::{SqlConnection, unreadable};
use super::rows::{self, HEAD_COLUMNS, INBOX_COLUMNS, ITEM_COLUMNS, MEMBER_COLUMNS, MESSAGE_COLUMNS, counter, decoded};
use super::sql::{Script, Value, row};

pub struct Tables<'a> {
    pub connection: &'a mut SqlConnection,
    /// The locking clause: `FOR UPDATE` for a batch, and empty for a reader. All that a batch may change is read with
    /// it, except what another lock covers: a device's lock covers its sends, and a conversation's its members.
    pub lock: &'static str,
    pub epoch: Epoch,
    /// Older messages and entries are hidden, whether or not the sweeper has come to them.
    pub horizon: Horizon,
}

impl Source for Tables<'_> {
    type Error = Error;

    fn epoch(&self) -> Epoch {
        self.epoch
    }

    fn last_cids(&mut self, devices: &[DeviceKey]) -> Result<Vec<Cid>, Error> {
        let (select, keys) = (select("user_id, device", "last_cid", "im_device"), devices.iter().map(device_key));
        self.connection.find(&select, keys, self.lock, |row| row.parse().map(Cid)).map(or_zero)
    }

    fn conversations(&mut self, conversations: &[Conversation]) -> Result<Vec<ConversationHead>, Error> {
        let keys = conversations.iter().map(|conversation| row![conversation]);
        self.connection
            .find(&select("conversation", HEAD_COLUMNS, "im_conversation"), keys, self.lock, rows::head)
            .map(or_zero)
    }

    fn idempotency_records(&mut self, keys: &[String]) -> Result<Vec<Option<IdempotencyRecord>>, Error> {
        self.connection.find(
            &select("request_key", "answer", "im_idempotency"),
            keys.iter().map(|key| row![key]),
            "",
            rows::idempotency_record,
        )
    }

    fn earlier_sends(&mut self, sends: &[(DeviceKey, Cid)]) -> Result<Vec<Option<StoredSend>>, Error> {
        let select = "SELECT msg_from, device, msg_seq, msg_id, position, send_time, digest
                      FROM im_message_send FORCE INDEX (by_cid) WHERE (msg_from, device, msg_seq) IN";
        self.connection.find(select, sends.iter().map(|(key, cid)| row![&key.user, &key.device, *cid]), "", |row| {
            let (id, position, time_ms) = (row.parse()?, rows::position(row)?, row.parse()?);
            let digest = row.bytes()?.try_into().map_err(|_| unreadable("a digest of the wrong length"))?;
            Ok(StoredSend { id, position, time_ms, digest: u128::from_be_bytes(digest) })
        })
    }

    fn all_members(&mut self, groups: &[Id]) -> Result<Vec<BTreeMap<Id, Member>>, Error> {
        let (mut script, mut members) = (Script::default(), vec![BTreeMap::new(); groups.len()]);
        let select = select("group_id", &format!("user_id, {MEMBER_COLUMNS}"), "im_member");
        script.add_keys(&select, groups.iter().map(|group| row![group]), "");
        for packet in script.packets() {
            self.connection.each(packet, |mut row| {
                let place = groups.binary_search(&row.parse()?).map_err(|_| unreadable("another group's member"))?;
                members[place].insert(row.parse()?, rows::member(&mut row)?);
                Ok(())
            })?;
        }
        Ok(members)
    }

    fn members(&mut self, keys: &[(Id, Id)]) -> Result<Vec<Option<Member>>, Error> {
        let keys = keys.iter().map(|(group, user)| row![group, user]);
        self.connection.find(&select("group_id, user_id", MEMBER_COLUMNS, "im_member"), keys, "", rows::member)
    }

    fn revocations(&mut self, holders: &[Holder]) -> Result<Vec<Option<u64>>, Error> {
        let keys = holders.iter().map(|holder| row![&holder.user, &holder.scope]);
        self.connection.find(&select("user_id, device", "through_s", "im_revocation"), keys, "", |row| row.parse())
    }

    fn heads(&mut self, users: &[Id]) -> Result<Vec<InboxHead>, Error> {
        let keys = users.iter().map(|user| row![user]);
        self.connection
            .find(&select("user_id", INBOX_COLUMNS, "im_inbox"), keys, self.lock, rows::inbox_head)
            .map(or_zero)
    }

    fn jobs(&mut self, keys: &[String]) -> Result<Vec<Option<Job>>, Error> {
        self.find_jobs(keys, self.lock)
    }

    fn destinations(&mut self, names: &[String]) -> Result<Vec<Option<Destination>>, Error> {
        let keys = names.iter().map(|name| row![name]);
        self.connection.find(&select("name", "destination", "im_destination"), keys, self.lock, decoded)
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<Job>, Error> {
        self.scan(scan)
    }

    fn counters(&mut self, names: &[String]) -> Result<Vec<Counter>, Error> {
        let keys = names.iter().map(|name| row![name]);
        self.connection.find(&select("biz_tag", "max_id, step", "im_counter"), keys, self.lock, counter).map(or_zero)
    }
}

/// Sizes are read before bodies, so no read loads much more than it gives.
impl View for Tables<'_> {
    fn horizon(&self) -> Horizon {
        self.horizon
    }

    fn marks(&mut self, entries: &[(Id, Seq)]) -> Result<Vec<Option<Mark>>, Error> {
        let select = select("msg_to, seq", "send_time, store_time", "im_message_receive");
        self.connection
            .find(&select, entries.iter().map(|(user, seq)| row![user, *seq]), "", |row| Ok(rows::stamp(row)?.mark()))
    }

    fn first_kept(&mut self, tails: &[Tail]) -> Result<Vec<Option<Position>>, Error> {
        let found = self.first_in_each(tails, "position", "im_message_send", &self.unexpired())?;
        Ok(found.into_iter().map(|position| position.map(Position)).collect())
    }

    fn first_own_counts(&mut self, user: &Id, tails: &[Tail]) -> Result<Vec<Option<u64>>, Error> {
        self.first_in_each(tails, "own", "im_own", &format!("AND user_id = {}", Value::from(user)))
    }

    fn list_jobs(&mut self, listing: &Listing) -> Result<Vec<Job>, Error> {
        self.list(listing)
    }

    fn all_destinations(&mut self) -> Result<Vec<(String, Destination)>, Error> {
        self.every_destination()
    }

    fn cursors(&mut self, devices: &[DeviceKey]) -> Result<Vec<Option<Seq>>, Error> {
        let select = select("user_id, device", "seq", "im_cursor");
        let tail = format!("AND epoch = {} AND seen_time >= {}", self.epoch.0, self.horizon.cursors_ms);
        self.connection.find(&select, devices.iter().map(device_key), &tail, |row| row.parse().map(Seq))
    }

    fn entries(&mut self, range: &PageRange) -> Result<Vec<Entry>, Error> {
        let ([user], Seq(through), cutoff_ms) = (row![&range.user], range.through, self.horizon.inbox_ms);
        let (Seq(mut after), mut entries, limit) = (range.after, Vec::new(), range.max_entries);
        // An empty page would say that all has expired, and not only these messages.
        while entries.is_empty() && after < through {
            let select = format!(
                "SELECT seq, send_time, store_time, {ITEM_COLUMNS} FROM im_message_receive FORCE INDEX (PRIMARY)
                 WHERE msg_to = {user} AND seq > {after} AND seq <= {through} AND store_time >= {cutoff_ms}
                 ORDER BY seq LIMIT {limit}"
            );
            let items = self
                .connection
                .all(&select, |row| Ok((Seq(row.parse()?), rows::stamp(row)?.mark(), rows::item(row)?)))?;
            let items: Vec<_> = up_to(range.max_bytes, items.into_iter(), |(_, _, item)| item.bytes()).collect();
            after = items.last().map_or(through, |(seq, ..)| seq.0);
            let places = items.iter().filter_map(|(_, _, item)| match item {
                Item::Message(to) => Some((&to.conversation, to.position)),
                Item::Note(_) => None,
            });
            let mut messages = self.load(places)?.into_iter();
            entries.extend(items.into_iter().filter_map(|(seq, mark, item)| match item {
                Item::Message(_) => {
                    Some(Entry { seq, mark, content: Content::Message(messages.next()??.encode_to_vec().into()) })
                }
                Item::Note(content) => Some(Entry { seq, mark, content }),
            }));
        }
        Ok(entries)
    }

    fn contacts(&mut self, user: &Id, Rank(highest): Rank, most: usize) -> Result<Vec<Contact>, Error> {
        let select = format!(
            "SELECT list_rank, conversation FROM im_list FORCE INDEX (PRIMARY)
             WHERE user_id = {} AND list_rank <= {highest} ORDER BY list_rank DESC LIMIT {most}",
            Value::from(user)
        );
        self.connection.all(&select, |row| Ok((Rank(row.parse()?), row.conversation()?)))
    }

    fn history(&mut self, span: &Span) -> Result<Vec<wire::Message>, Error> {
        let &Span { first: Position(first), last: Position(last), max_messages, .. } = span;
        let ([conversation], order) = (row![span.conversation], if span.newest_first { "DESC" } else { "ASC" });
        let select = format!(
            "SELECT position, size FROM im_message_send FORCE INDEX (PRIMARY)
             WHERE conversation = {conversation} AND position >= {first} AND position <= {last} {}
             ORDER BY position {order} LIMIT {max_messages}",
            self.unexpired()
        );
        let sizes = self.connection.all(&select, |row| Ok((rows::position(row)?, row.parse()?)))?;
        let places = up_to(span.max_bytes, sizes.into_iter(), |&(_, size)| size)
            .map(|(position, _)| (span.conversation, position));
        Ok(self.load(places)?.into_iter().flatten().collect())
    }

    fn messages(
        &mut self,
        places: &[(Conversation, Position)],
        max_bytes: usize,
    ) -> Result<Vec<Option<wire::Message>>, Error> {
        let keys = places.iter().map(|(conversation, position)| row![conversation, *position]);
        let (select, tail) = (select("conversation, position", "size", "im_message_send"), self.unexpired());
        let sizes = self.connection.find(&select, keys, &tail, |row| row.parse())?;
        let count = up_to(max_bytes, sizes.into_iter(), |size| size.unwrap_or(0)).count();
        self.load(places[..count].iter().map(|(conversation, position)| (conversation, *position)))
    }
}

impl Tables<'_> {
    fn load<'a>(
        &mut self,
        places: impl Iterator<Item = (&'a Conversation, Position)>,
    ) -> Result<Vec<Option<wire::Message>>, Error> {
        let select = select("conversation, position", &format!("{MESSAGE_COLUMNS}, send_time"), "im_message_send");
        let tail = self.unexpired();
        self.connection.find(
            &select,
            places.map(|(conversation, position)| row![conversation, position]),
            &tail,
            rows::message,
        )
    }

    /// For each tail, a number from its first row in `table` that meets `condition`.
    fn first_in_each(
        &mut self,
        tails: &[Tail],
        column: &str,
        table: &str,
        condition: &str,
    ) -> Result<Vec<Option<u64>>, Error> {
        let (mut script, mut found) = (Script::default(), vec![None; tails.len()]);
        for (index, Tail { conversation, after: Position(after) }) in tails.iter().enumerate() {
            script.add(&format!(
                "SELECT {index}, {column} FROM {table} FORCE INDEX (PRIMARY)
                 WHERE conversation = {} AND position > {after} {condition} ORDER BY position LIMIT 1",
                Value::from(conversation)
            ));
        }
        for packet in script.packets() {
            self.connection.each(packet, |mut row| {
                let place = found.get_mut(row.parse::<usize>()?).ok_or_else(|| unreadable("what was not asked for"))?;
                *place = Some(row.parse()?);
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// A condition on `im_message_send`.
    fn unexpired(&self) -> String {
        format!("AND store_time >= {}", self.horizon.messages_ms)
    }
}

/// Finding jobs.
impl Tables<'_> {
    fn find_jobs(&mut self, keys: &[String], lock: &str) -> Result<Vec<Option<Job>>, Error> {
        self.connection.find(&select("job_key", "job", "im_job"), keys.iter().map(|key| row![key]), lock, decoded)
    }

    /// Reads a destination's jobs without locking them. Whoever changes a job locks its destination, as the caller has.
    fn scan(&mut self, scan: &Scan) -> Result<Vec<Job>, Error> {
        let ([name, key], from_ms) = (row![scan.destination, &scan.from.key], scan.from.wake_ms);
        let rows = format!(
            "FORCE INDEX (by_wake) WHERE destination = {name} AND wake_time <= {}
             AND (wake_time > {from_ms} OR wake_time = {from_ms} AND job_key >= {key}) ORDER BY wake_time, job_key",
            scan.through_ms
        );
        self.some_jobs(&rows, scan.max_jobs, scan.max_bytes)
    }

    fn list(&mut self, listing: &Listing) -> Result<Vec<Job>, Error> {
        let index = match listing.queue {
            Some(queue) => format!("FORCE INDEX (by_queue) WHERE queue = {} AND", Value::from(queue)),
            None => "FORCE INDEX (by_state) WHERE".into(),
        };
        let (state, [after], cutoff_ms) = (listing.state as u8, row![listing.after_key], self.horizon.inbox_ms);
        let rows = format!(
            "{index} state = {state} AND job_key > {after} AND (finish_time IS NULL OR finish_time >= {cutoff_ms})
             ORDER BY job_key"
        );
        self.some_jobs(&rows, listing.max_jobs, listing.max_bytes)
    }

    fn every_destination(&mut self) -> Result<Vec<(String, Destination)>, Error> {
        self.connection
            .all("SELECT name, destination FROM im_destination ORDER BY name", |row| Ok((row.text()?, decoded(row)?)))
    }

    fn some_jobs(&mut self, rows: &str, max_jobs: usize, max_bytes: usize) -> Result<Vec<Job>, Error> {
        let select = format!("SELECT job_key, size FROM im_job {rows} LIMIT {max_jobs}");
        let sizes = self.connection.all(&select, |row| Ok((row.text()?, row.parse()?)))?;
        let keys: Vec<_> = up_to(max_bytes, sizes.into_iter(), |&(_, size)| size).map(|(key, _)| key).collect();
        let jobs: Option<_> = self.find_jobs(&keys, "")?.into_iter().collect();
        jobs.ok_or_else(|| unreadable("the key of a job that is not there"))
    }
}

fn select(key: &str, columns: &str, table: &str) -> String {
    format!("SELECT {key}, {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE ({key}) IN")
}

fn device_key(key: &DeviceKey) -> [Value<'_>; 2] {
    row![&key.user, &key.device]
}

fn or_zero<T: Default>(found: Vec<Option<T>>) -> Vec<T> {
    found.into_iter().map(Option::unwrap_or_default).collect()
}
