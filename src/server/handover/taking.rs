//! The new process's side. None of its threads has started, so it fills the shards and the rings itself.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ringgate_config::Settings;
use ringgate_core::ledger::Epoch;
use ringgate_core::shard::Shard;
use ringgate_ring::Place;
use ringgate_store as store;
use ringgate_store_mysql::Marks;

use super::link::Link;
use super::messages::{Connections, Lent, Offer, VERSION, Word};
use crate::server::claims::Claims;
use crate::server::door;
use crate::server::prepared::{Holdings, Prepared};
use crate::server::stores::{self, Opened};

/// The running gateway may have a flush and a slow store to wait for.
const PATIENCE: Duration = Duration::from_mins(10);

/// `last_step` runs when all is ready, before the point of no return.
pub fn take_over<T>(
    settings: &Settings,
    prepared: &mut Prepared,
    last_step: impl FnOnce() -> std::io::Result<T>,
) -> anyhow::Result<(Holdings, T)> {
    let mut link = Link::new(door::knock(&settings.data_dir)?, "the running gateway")?;
    link.set_patience(PATIENCE)?;
    let taken = take(&mut link, settings, prepared).and_then(|taken| {
        let made = last_step()?;
        link.say(Word::Proceed(()))?;
        let (Word::Go(()), _) = link.receive()? else { bail!(link.unreadable()) };
        Ok((taken, made))
    });
    if let Err(error) = &taken {
        _ = link.say(Word::GiveUp(format!("{error:#}")));
        // Its end tells the gateway that this process is gone, and so no longer has the store.
        std::mem::forget(link);
    }
    let ((claims, shards, store), made) = taken.context("cannot take over")?;
    claims.sign();
    let store = store.map_or_else(|marks| stores::open(settings, prepared.store_files, Some(marks)), Ok)?;
    Ok((Holdings { claims, store, shards }, made))
}

/// A store that needs a migration is not open yet, and what it is to be opened with comes back.
fn take(
    link: &mut Link,
    settings: &Settings,
    prepared: &mut Prepared,
) -> anyhow::Result<(Claims, Vec<Shard>, Result<Opened, Marks>)> {
    let (Word::Offer(offer), descriptors) = link.receive()? else { bail!(link.unreadable()) };
    check(&offer, settings, prepared)?;
    let (claims, epoch) = (Claims::inherit(settings, descriptors)?, Epoch(offer.epoch));
    link.say(Word::Proceed(()))?;

    let (Word::Lent(Lent { marks }), _) = link.receive()? else { bail!(link.unreadable()) };
    let (mut shards, files) = (prepared.shards(epoch), prepared.store_files);
    let store = std::thread::scope(|scope| {
        let opening = scope.spawn(|| match offer.store_format < store::FORMAT {
            true => Ok(Err(marks)),
            false => stores::open(settings, files, Some(marks)).map(Ok),
        });
        receive_connections(link, &mut shards, prepared)?;
        opening.join().expect("opening does not panic")
    })?;
    ensure!(store.iter().all(|store| store.epoch() == epoch), "the store has started a new epoch");
    Ok((claims, shards, store))
}

fn check(offer: &Offer, settings: &Settings, prepared: &Prepared) -> anyhow::Result<()> {
    let &Offer { version, sessions, is_on_mysql, store_format, epoch } = offer;
    ensure!(
        (1..=VERSION).contains(&version),
        "the running gateway hands over in version {version}, and this ringgate reads up to {VERSION}; restart it instead"
    );
    let room = prepared.config.room.sessions;
    ensure!(
        sessions <= room as u64,
        "the running gateway has {sessions} connections, and this process has room for {room}; see its max_connections and its open-file limit"
    );
    ensure!(
        is_on_mysql == settings.store.mysql.is_some(),
        "the running gateway is on the other store; an upgrade cannot move the data, but `ringgate store` can"
    );
    ensure!(store_format <= store::FORMAT, store::Error::Newer(store_format));
    stores::check_same(settings, Epoch(epoch), store_format)
}

fn receive_connections(link: &mut Link, shards: &mut [Shard], prepared: &mut Prepared) -> anyhow::Result<()> {
    let mut in_turn = (0..shards.len()).cycle();
    loop {
        let (connections, sockets): (_, Vec<OwnedFd>) = match link.receive()? {
            (Word::Connections(Connections { all }), sockets) if all.len() == sockets.len() => (all, sockets),
            (Word::End(()), _) => return Ok(()),
            _ => bail!(link.unreadable()),
        };
        link.say(Word::Proceed(()))?;
        for (connection, socket) in connections.into_iter().zip(sockets) {
            let (index, place) = match connection.home(prepared.config.homes) {
                Some(home) => (home as usize, Place::Ring),
                None => (in_turn.next().expect("there is a shard"), Place::Process),
            };
            prepared.rings[index].attach(shards[index].unpack(connection)?, socket, place);
        }
    }
}
