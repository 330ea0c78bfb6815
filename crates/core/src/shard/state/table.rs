//! The table of a shard's connections, and the views of a session that it hands out.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use ringgate_protocol::Id;
use ringgate_protocol::wire::{ServerFrame, server_frame::Kind};
use slab::Slab;

use super::connection::{Connection, ConnectionInfo, Phase};
use super::session::Session;
use super::users::{User, UserKey, Users};
use crate::ledger::DeviceKey;
use crate::shard::Key;
use crate::transport::Wire;

/// A shard's connections, by key and by user.
pub struct Connections {
    slab: Slab<Connection>,
    pub users: Users,
    /// The connections to settle at the end of the turn.
    touched: VecDeque<Key>,
    key_limit: Key,
}

/// A connection that has been found to be logged in. Whoever is handed one need not check that again.
pub struct SessionMut<'a> {
    pub key: Key,
    pub info: &'a mut ConnectionInfo,
    pub state: &'a mut Session,
    pub wire: &'a mut Wire,
    pub users: &'a mut Users,
    touched: &'a mut VecDeque<Key>,
}

/// Like [`SessionMut`], but for reading, so that several can be compared.
#[derive(Clone, Copy)]
pub struct SessionRef<'a> {
    pub key: Key,
    pub info: &'a ConnectionInfo,
    pub state: &'a Session,
    users: &'a Users,
}

/// The event that a session has ended. It is no longer in the table, but its user still is.
pub struct EndedSession {
    pub key: Key,
    pub serial: u64,
    pub device: DeviceKey,
    pub state: Session,
}

impl Connections {
    pub fn with_capacity(capacity: usize) -> Self {
        let users = Users::with_capacity(capacity);
        Self { slab: Slab::with_capacity(capacity), users, touched: VecDeque::new(), key_limit: 0 }
    }

    pub fn insert(&mut self, connection: Connection) -> Key {
        let key = self.slab.insert(connection) as Key;
        self.key_limit = self.key_limit.max(key + 1);
        self.touch(key);
        key
    }

    pub fn remove(&mut self, key: Key) -> Connection {
        self.slab.remove(key as usize)
    }

    pub fn get(&self, key: Key) -> Option<&Connection> {
        self.slab.get(key as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Connection)> {
        self.slab.iter().map(|(key, connection)| (key as Key, connection))
    }

    pub fn keys(&self) -> Vec<Key> {
        self.iter().map(|(key, _)| key).collect()
    }

    /// A bound above every key that has been in use.
    pub fn key_limit(&self) -> Key {
        self.key_limit
    }

    /// Returns the connection, and queues it to be settled at the end of the turn.
    #[inline]
    pub fn touch(&mut self, key: Key) -> &mut Connection {
        let connection = &mut self.slab[key as usize];
        if !std::mem::replace(&mut connection.info.touched, true) {
            self.touched.push_back(key);
        }
        connection
    }

    pub fn has_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    /// The next connection to settle. Those that have been released since they were touched are passed over.
    #[inline]
    pub fn pop_touched(&mut self) -> Option<Key> {
        loop {
            let key = self.touched.pop_front()?;
            if self.slab.contains(key as usize) {
                return Some(key);
            }
        }
    }

    /// `None` unless `key` is in use and logged in.
    #[inline(always)]
    pub fn session(&mut self, key: Key) -> Option<SessionMut<'_>> {
        let Connection { info, phase: Phase::Session(state), wire } = self.slab.get_mut(key as usize)? else {
            return None;
        };
        Some(SessionMut { key, info, state, wire, users: &mut self.users, touched: &mut self.touched })
    }

    /// The session at `key`, unless the key has passed to another connection since `serial` was noted.
    #[inline]
    pub fn session_with_serial(&mut self, key: Key, serial: u64) -> Option<SessionMut<'_>> {
        self.session(key).filter(|session| session.info.serial == serial)
    }

    pub fn session_ref(&self, key: Key) -> Option<SessionRef<'_>> {
        let connection = self.get(key)?;
        Some(SessionRef { key, info: &connection.info, state: connection.session()?, users: &self.users })
    }

    /// The user's sessions, newest first.
    pub fn sessions_of(&self, user: UserKey) -> impl Iterator<Item = SessionRef<'_>> {
        let newest = self.users[user].newest_session.and_then(|key| self.session_ref(key));
        std::iter::successors(newest, |session| self.session_ref(session.state.sibling?))
    }

    pub fn sessions_by_id(&self, user: &Id) -> impl Iterator<Item = SessionRef<'_>> {
        self.users.find(user).into_iter().flat_map(|user| self.sessions_of(user))
    }

    /// Takes the session out of the connection at `key`, if it has one, and leaves the connection `Closed`.
    pub fn take_session(&mut self, key: Key) -> Option<EndedSession> {
        let connection = &mut self[key];
        let serial = connection.info.serial;
        let state = match std::mem::replace(&mut connection.phase, Phase::Closed) {
            Phase::Session(state) => state,
            other => {
                connection.phase = other;
                return None;
            }
        };
        let newer = self.sessions_of(state.user).find(|other| other.state.sibling == Some(key)).map(|other| other.key);
        match newer.and_then(|newer| self.session(newer)) {
            Some(newer) => newer.state.sibling = state.sibling,
            None => self.users[state.user].newest_session = state.sibling,
        }
        let device = DeviceKey { user: self.users[state.user].id.clone(), device: state.device.clone() };
        Some(EndedSession { key, serial, device, state })
    }
}

impl Index<Key> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, key: Key) -> &Connection {
        &self.slab[key as usize]
    }
}

impl IndexMut<Key> for Connections {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut Connection {
        &mut self.slab[key as usize]
    }
}

impl SessionMut<'_> {
    #[inline]
    pub fn user(&self) -> &User {
        &self.users[self.state.user]
    }

    #[inline]
    pub fn user_mut(&mut self) -> &mut User {
        &mut self.users[self.state.user]
    }

    pub fn device_key(&self) -> DeviceKey {
        DeviceKey { user: self.user().id.clone(), device: self.state.device.clone() }
    }

    pub fn to_ref(&self) -> SessionRef<'_> {
        SessionRef { key: self.key, info: self.info, state: self.state, users: self.users }
    }

    /// Queues the connection to be settled at the end of the turn.
    #[inline]
    pub fn touch(&mut self) {
        if !std::mem::replace(&mut self.info.touched, true) {
            self.touched.push_back(self.key);
        }
    }

    pub fn reply(&mut self, request: u32, kind: Kind) {
        self.touch();
        self.wire.write(&ServerFrame { kind: Some(kind), request });
    }
}

impl<'a> SessionRef<'a> {
    pub fn user(self) -> &'a User {
        &self.users[self.state.user]
    }
}
