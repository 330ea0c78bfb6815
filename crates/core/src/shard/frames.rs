//! Reads a connection's bytes as frames, and hands each to its rule.

use ringgate_protocol::framing::MAX_FRAME_BYTES;
use ringgate_protocol::wire::client_frame::Kind;
use ringgate_protocol::wire::{self, ClientFrame, Code, Problem, server_frame};

use super::connection::Pause;
use super::{Key, Phase, Shard};
use crate::transport::{Decoded, Received};

/// Events and signals stop well short of this, so only a client that asks without reading gets here.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
/// One connection's share of a turn. Acks and pings are under no rate limit, and a flood of them would otherwise make
/// every turn as long as the receive buffers are large.
const FRAMES_PER_TURN: u16 = 512;

impl Shard {
    /// With no `fresh` bytes, takes up the frames that had to wait.
    pub fn handle_received(&mut self, key: Key, fresh: &[u8]) {
        let must_wait = self.must_wait_in_lobby(key);
        self.touch(key);
        let connection = &mut self.connections[key as usize];
        let is_greeted = match connection.phase {
            Phase::Closing | Phase::Closed => return,
            Phase::Greeting { .. } if !must_wait && !self.hold.is_on() => false,
            // A fault in them could not be answered from here.
            Phase::Greeting { .. } | Phase::Moving(_) => return connection.wire.put_off(fresh),
            Phase::Session(_) => true,
        };
        let Received { frames, heard, client, shook_hands, handshake, fault } =
            connection.wire.receive(fresh, &self.config.transport, is_greeted);
        connection.client = client.map_or(connection.client, |client| client.to_canonical());
        connection.ended |= connection.wire.has_ended();
        if heard && connection.welcomed().is_some() {
            connection.note_heard(self.now);
        }
        if shook_hands {
            self.lobby.note_handshake();
        }
        self.effects.tally.handshakes.extend(handshake);

        let mut unread = std::mem::take(&mut connection.wire.unread);
        unread.feed(&frames, |bytes| self.consume(key, bytes));
        let connection = &mut self.connections[key as usize];
        connection.wire.unread = unread;
        match fault {
            _ if matches!(connection.phase, Phase::Closing | Phase::Closed) => {}
            Some(fault) => self.goodbye(key, fault),
            // A layer's own answers, such as pongs, count too.
            None if heard && connection.wire.backlog_bytes() > MAX_BACKLOG_BYTES => self.goodbye(key, unread_answers()),
            None => {}
        }
    }

    /// Takes up the connections that had more frames than their share of the last turn.
    pub(super) fn resume_next_turn(&mut self) {
        for (key, serial) in std::mem::take(&mut self.next_turn) {
            if self.is_session(key, serial) {
                self.session(key).paused = None;
                self.handle_received(key, &[]);
            }
        }
    }

    /// Returns how many of `bytes` it used.
    fn consume(&mut self, key: Key, bytes: &[u8]) -> usize {
        let mut used = 0;
        loop {
            let connection = &mut self.connections[key as usize];
            let session = match &mut connection.phase {
                Phase::Closing | Phase::Closed => return bytes.len(),
                _ if self.hold.is_on() => return used,
                Phase::Greeting { queued: false } => return self.greet(key, bytes),
                Phase::Session(session) if session.joining.is_none() && session.paused.is_none() => session,
                Phase::Greeting { .. } | Phase::Moving(_) | Phase::Session(_) => return used,
            };
            match connection.wire.format().decode(&bytes[used..], MAX_FRAME_BYTES) {
                Ok(None) => return used,
                Ok(Some((Decoded::Frame(ClientFrame { kind: Some(Kind::Send(_)), .. }), _)))
                    if session.answers.len() >= self.config.window as usize =>
                {
                    session.paused = Some(Pause::Window);
                }
                Ok(Some(_)) if connection.frames_read >= FRAMES_PER_TURN => {
                    session.paused = Some(Pause::Turn);
                    self.next_turn.push((key, connection.serial));
                }
                Ok(Some(_)) if connection.wire.backlog_bytes() > MAX_BACKLOG_BYTES => {
                    self.goodbye(key, unread_answers());
                }
                Ok(Some((decoded, length))) => {
                    used += length;
                    connection.frames_read += 1;
                    connection.note_heard(self.now);
                    match decoded {
                        Decoded::Signal(signal, request) => self.handle_signal(key, request, signal),
                        Decoded::Frame(frame) => self.handle_frame(key, frame),
                    }
                }
                Err(problem) => self.goodbye(key, problem),
            }
        }
    }

    fn handle_frame(&mut self, key: Key, ClientFrame { kind, request }: ClientFrame) {
        match kind {
            Some(Kind::Ping(_)) => self.reply(key, request, server_frame::Kind::Pong(wire::Pong {})),
            Some(Kind::Send(send)) => self.handle_send(key, request, send),
            Some(Kind::Ack(ack)) => self.handle_ack(key, ack),
            Some(Kind::Pull(pull)) => self.handle_pull(key, pull),
            Some(Kind::Signal(signal)) => self.handle_signal(key, request, (&signal).into()),
            Some(Kind::Refresh(refresh)) => self.handle_refresh(key, request, &refresh),
            Some(Kind::Hello(_)) => self.goodbye(key, Problem::new(Code::BadFrame, "Hello comes only once")),
            Some(Kind::Read(read)) => self.handle_read(key, request, &read),
            Some(Kind::History(history)) => self.handle_history(key, request, &history),
            Some(Kind::ListConversations(list)) => self.handle_list(key, request, &list),
            Some(Kind::Subscribe(subscribe)) => self.handle_subscribe(key, request, &subscribe),
            Some(Kind::Unsubscribe(unsubscribe)) => self.handle_unsubscribe(key, request, &unsubscribe),
            None if request == 0 => {}
            None => {
                let unsupported = || Problem::new(Code::Unsupported, "this gateway does not know this kind of frame");
                let problem = self.charge(key, 0, 0).err().unwrap_or_else(unsupported);
                self.fail(key, request, problem);
            }
        }
    }
}

fn unread_answers() -> Problem {
    Problem::new(Code::SlowReader, "the client does not read its answers")
}
