//! The new process's side. None of its threads has started, so it fills the shards and the rings itself.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ringgate_config::Settings;
use ringgate_core::ledger::Epoch;
use ringgate_core::shard::Shard;
use ringgate_ring::Place;
use ringgate_store::{self as store, SeenBatches};

use super::messages::{Body, Connections, End, Offer, StoreReleased, VERSION};
use super::socket::HandoverSocket;
use crate::server::os_resources::OsResources;
use crate::server::prepared::{Acquired, Prepared};
use crate::server::stores::{self, OpenStore};
use crate::server::upgrade_socket;

/// How long each message may take. The old process may have a flush and a slow store to wait for.
const PATIENCE: Duration = Duration::from_mins(10);

/// The store, as far as it can be taken over while the old process may still need it back.
enum InheritedStore {
    Open(Box<dyn OpenStore>),
    /// The old process could not open a migrated store, so this one is opened only after `Go`.
    NeedsMigration(SeenBatches),
}

/// Takes over from the running gateway. `last_step` runs when all is ready, before the point of no return.
pub fn take_over<T>(
    settings: &Settings,
    prepared: &mut Prepared,
    last_step: impl FnOnce() -> std::io::Result<T>,
) -> anyhow::Result<(Acquired, T)> {
    let mut peer = HandoverSocket::new(upgrade_socket::connect(&settings.data_dir)?, "the running gateway")?;
    peer.set_patience(PATIENCE)?;
    let taken = receive_all(&mut peer, settings, prepared).and_then(|taken| {
        let made = last_step()?;
        peer.send(Body::Proceed(()))?;
        let (Body::Go(()), _) = peer.receive()? else { bail!(peer.unreadable()) };
        Ok((taken, made))
    });
    if let Err(error) = &taken {
        _ = peer.send(Body::GiveUp(format!("{error:#}")));
        // The socket must stay open until this process exits, since its closing tells the old one that the store is
        // free.
        std::mem::forget(peer);
    }
    let ((resources, shards, store), made) = taken.context("cannot take over")?;
    resources.write_pid();
    let store = match store {
        InheritedStore::Open(store) => store,
        InheritedStore::NeedsMigration(seen_batches) => {
            stores::choose(settings).open(prepared.store_files, &prepared.secrets, Some(seen_batches))?
        }
    };
    Ok((Acquired { resources, store, shards }, made))
}

/// Receives all that the old process sends, up to `End`.
fn receive_all(
    peer: &mut HandoverSocket,
    settings: &Settings,
    prepared: &mut Prepared,
) -> anyhow::Result<(OsResources, Vec<Shard>, InheritedStore)> {
    let (Body::Offer(offer), descriptors) = peer.receive()? else { bail!(peer.unreadable()) };
    check(&offer, settings, prepared)?;
    let (resources, epoch) = (OsResources::inherit(settings, descriptors)?, Epoch(offer.epoch));
    peer.send(Body::Proceed(()))?;

    let (Body::StoreReleased(StoreReleased { seen_batches }), _) = peer.receive()? else { bail!(peer.unreadable()) };
    let (mut shards, files, secrets) = (prepared.shards(epoch), prepared.store_files, prepared.secrets.clone());
    let store = std::thread::scope(|scope| {
        let opening = scope.spawn(|| match offer.store_format < store::FORMAT {
            true => Ok(InheritedStore::NeedsMigration(seen_batches)),
            false => stores::choose(settings).open(files, &secrets, Some(seen_batches)).map(InheritedStore::Open),
        });
        receive_connections(peer, &mut shards, prepared)?;
        opening.join().expect("opening does not panic")
    })?;
    if let InheritedStore::Open(store) = &store {
        ensure!(store.epoch() == epoch, "the store has started a new epoch");
    }
    Ok((resources, shards, store))
}

fn check(offer: &Offer, settings: &Settings, prepared: &Prepared) -> anyhow::Result<()> {
    let &Offer { version, sessions, store_kind, store_format, epoch } = offer;
    ensure!(
        (1..=VERSION).contains(&version),
        "the running gateway hands over in version {version}, and this ringgate reads up to {VERSION}; restart it instead"
    );
    let room = prepared.config.capacity.sessions;
    ensure!(
        sessions <= room as u64,
        "the running gateway has {sessions} connections, and this process has room for {room}; see its max_connections and its open-file limit"
    );
    let backend = stores::choose(settings);
    ensure!(
        store_kind == backend.kind(),
        "the running gateway is on the other store; an upgrade cannot move the data, but `ringgate store` can"
    );
    ensure!(store_format <= store::FORMAT, store::Error::Newer(store_format));
    if store_format < store::FORMAT {
        settings.store.retention_periods().check_as_first()?;
    }
    backend.check_can_take_over(Epoch(epoch), store_format)
}

fn receive_connections(peer: &mut HandoverSocket, shards: &mut [Shard], prepared: &mut Prepared) -> anyhow::Result<()> {
    let mut in_turn = (0..shards.len()).cycle();
    loop {
        let (connections, sockets): (_, Vec<OwnedFd>) = match peer.receive()? {
            (Body::Connections(Connections { all }), sockets) if all.len() == sockets.len() => (all, sockets),
            (Body::End(End { counts }), _) => {
                prepared.metrics.add_counts(&counts.into_iter().map(|(name, counts)| (name, counts.all)).collect());
                return Ok(());
            }
            _ => bail!(peer.unreadable()),
        };
        peer.send(Body::Proceed(()))?;
        for (connection, socket) in connections.into_iter().zip(sockets) {
            let (index, place) = match connection.home(prepared.config.homes) {
                Some(home) => (home as usize, Place::Ring),
                None => (in_turn.next().expect("there is a shard"), Place::Process),
            };
            prepared.rings[index].attach(shards[index].unpack(connection)?, socket, place);
        }
    }
}
