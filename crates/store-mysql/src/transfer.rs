//! Export and import.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringgate_core::clock;
use ringgate_core::ledger::{Epoch, Holder, Record, Scope, StoredMessage};
use ringgate_protocol::{Cid, Seq};
use ringgate_store::backup::{Import, Origin, Snapshot};
use ringgate_store::{Error, FORMAT, random};

use super::jobs::{counter, decoded};
use super::link::{Cells, Link, Purpose, Server, unreadable};
use super::migration::{self, Ending};
use super::rows::{self, HEAD_COLUMNS, ITEM_COLUMNS, MEMBER_COLUMNS, MESSAGE_COLUMNS};
use super::schema::{self, Identity, TABLES};
use super::sql::Script;
use super::{aging, connect_to_store, lease};

/// Changes with every commit.
const PULSE: &str = "SELECT CONCAT_WS(' ', SUM(batch), MAX(lease_until)) FROM im_committer";
/// A running gateway commits more often than this, also when it is idle.
const SILENCE: Duration = Duration::from_millis(2500);

/// Gateways may go on writing while it is read.
pub struct MysqlSnapshot {
    link: Link,
    origin: Origin,
    /// A backup before a migration must not start that migration, so the older tables are read as they are.
    is_format_1: bool,
}

pub struct MysqlImport {
    link: Link,
    epoch: Epoch,
}

impl MysqlSnapshot {
    pub fn take(server: &Server) -> Result<Self, Error> {
        let mut link = connect_to_store(server)?;
        let is_format_1 = schema::version(&mut link)? == 1;
        if !is_format_1 && !migration::is_current(&mut link)? {
            return Err(Error::Unusable("its migration has not ended; finish it with `ringgate store migrate`".into()));
        }
        link.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")?;
        let store = Identity::read(&mut link, "")?;
        store.check_serving()?;
        let batches = store.batch_floor + link.number("SELECT SUM(batch) FROM im_committer")?;
        let (retention, store_ms) = if is_format_1 { (None, 0) } else { aging::read(&mut link)? };
        let id_ceiling_ms = lease::id_ceiling_ms(&mut link, &store)?;
        let origin = Origin { batches, epoch: Epoch(store.epoch), id_ceiling_ms, store_ms, retention };
        Ok(Self { link, origin, is_format_1 })
    }
}

impl Snapshot for MysqlSnapshot {
    fn origin(&self) -> Origin {
        self.origin
    }

    fn format(&self) -> u32 {
        if self.is_format_1 { 1 } else { FORMAT }
    }

    fn export(mut self, mut put: impl FnMut(Record) -> Result<(), Error>) -> Result<bool, Error> {
        let (started, pulse) = (Instant::now(), self.link.one(PULSE, Cells::bytes)?);
        let mut copy = |select: String, read: fn(&mut Cells) -> Result<Record, Error>| {
            let select = if self.is_format_1 { in_format_1(&select) } else { select };
            self.link.each(&format!("SELECT {select}"), |mut row| put(read(&mut row)?))
        };
        copy(format!("conversation, {HEAD_COLUMNS} FROM im_conversation"), |row| {
            Ok(Record::Conversation { conversation: row.conversation()?, head: rows::head(row)?, is_new: true })
        })?;
        copy(format!("group_id, user_id, {MEMBER_COLUMNS} FROM im_member"), |row| {
            Ok(Record::Member { group: row.parse()?, user: row.parse()?, member: Some(rows::member(row)?) })
        })?;
        copy(format!("conversation, {MESSAGE_COLUMNS}, send_time, store_time FROM im_message_send"), |row| {
            Ok(Record::Message(Box::new(StoredMessage::new(row.conversation()?, rows::message(row)?, row.parse()?))))
        })?;
        if !self.is_format_1 {
            copy("conversation, user_id, position, own, store_time FROM im_own".into(), |row| {
                let (conversation, user, position) = (row.conversation()?, row.parse()?, rows::position(row)?);
                Ok(Record::Own { conversation, user, position, count: row.parse()?, store_ms: row.parse()? })
            })?;
        }
        copy(format!("msg_to, seq, send_time, store_time, {ITEM_COLUMNS} FROM im_message_receive"), |row| {
            Ok(Record::Entry {
                user: row.parse()?,
                seq: Seq(row.parse()?),
                stamp: rows::stamp(row)?,
                item: rows::item(row)?,
            })
        })?;
        copy("user_id, head FROM im_inbox".into(), |row| {
            Ok(Record::Inbox { user: row.parse()?, head: Seq(row.parse()?), is_new: true })
        })?;
        copy("user_id, device, last_cid FROM im_device".into(), |row| {
            Ok(Record::Device { device: rows::device(row)?, last_cid: Cid(row.parse()?), is_new: true })
        })?;
        copy(format!("user_id, device, seq FROM im_cursor WHERE epoch = {}", self.origin.epoch.0), |row| {
            Ok(Record::Cursor { device: rows::device(row)?, seq: Seq(row.parse()?) })
        })?;
        copy("user_id, device, through_s FROM im_revocation".into(), |row| {
            let (user, scope) =
                (row.parse()?, Scope::from_name(&row.text()?).ok_or_else(|| unreadable("a bad device"))?);
            Ok(Record::Revocation { holder: Holder { user, scope }, through_s: row.parse()? })
        })?;
        copy("request_key, answer FROM im_idempotency".into(), |row| {
            Ok(Record::Idempotency { key: row.text()?, record: rows::post(row)? })
        })?;
        copy("job FROM im_job".into(), |row| Ok(Record::Job { before: None, after: Some(Arc::new(decoded(row)?)) }))?;
        copy("name, destination FROM im_destination".into(), |row| {
            Ok(Record::Destination { name: row.text()?, destination: Some(decoded(row)?), is_new: true })
        })?;
        copy("biz_tag, max_id, step FROM im_counter".into(), |row| {
            Ok(Record::Counter { name: row.text()?, counter: counter(row)?, is_new: true })
        })?;
        self.link.execute("COMMIT")?;
        // A lease may be that of a gateway that was killed.
        if lease::any_is_held(&mut self.link)? {
            std::thread::sleep(SILENCE.saturating_sub(started.elapsed()));
        }
        Ok(self.link.one(PULSE, Cells::bytes)? == pulse)
    }
}

/// Puts in place of the columns that format 1 lacks what a migration would give them.
fn in_format_1(select: &str) -> String {
    select.replace("store_time", "send_time").replace("first_own, second_own", "0, 0").replace(", own ", ", 0 ")
}

impl MysqlImport {
    /// Into tables that have never held anything, or only what an unfinished import left.
    pub fn begin(server: &Server, origin: Origin) -> Result<Self, Error> {
        let mut link = server.connect(Purpose::Maintaining)?;
        schema::check_server(&mut link)?;
        // An older store that is refused must be left as it is.
        if schema::version(&mut link)? == 1 && !Identity::read(&mut link, "")?.is_importing() {
            check_unused(&mut link)?;
        }
        migration::migrate(&mut link, server, Ending::Nobody)?;
        schema::lock(&mut link, server, "import", 0)?;
        link.execute("START TRANSACTION")?;
        if !Identity::read(&mut link, "FOR UPDATE")?.is_importing() {
            check_unused(&mut link)?;
        }
        let Origin { epoch, id_ceiling_ms, batches, store_ms, retention } = origin;
        let (store_id, now_ms, retention) = (random()?, clock::unix_ms(), aging::as_value(retention));
        link.execute(&format!(
            "UPDATE im_store SET state = 'importing', store_id = {store_id}, epoch = {}, epoch_started_ms = {now_ms},
                 id_floor_ms = {id_ceiling_ms}, batch_floor = {batches}, clock_floor = {store_ms}, retention = {retention}
             WHERE id = 1; COMMIT",
            epoch.0
        ))?;
        TABLES.iter().try_for_each(|table| link.execute(&format!("TRUNCATE TABLE {table}")))?;
        Ok(Self { link, epoch })
    }
}

fn check_unused(link: &mut Link) -> Result<(), Error> {
    if lease::any_is_held(link)? {
        return Err(Error::Unusable("a gateway is serving it, or was until a moment ago; stop it first".into()));
    }
    for table in schema::table_names(link)?.iter().filter(|name| TABLES[3..].contains(&name.as_str())) {
        if link.number(&format!("SELECT EXISTS (SELECT 1 FROM {table})"))? == 1 {
            return Err(Error::Unusable("it already holds data; import into an empty database".into()));
        }
    }
    Ok(())
}

impl Import for MysqlImport {
    fn write(&mut self, records: Vec<Record>) -> Result<(), Error> {
        let mut script = Script::default();
        script.add("START TRANSACTION");
        rows::write(&mut script, &records, self.epoch, clock::unix_ms());
        script.add("COMMIT");
        self.link.run(&script)
    }

    fn finish(mut self) -> Result<(), Error> {
        self.link.execute("UPDATE im_store SET state = 'serving' WHERE id = 1")
    }
}
