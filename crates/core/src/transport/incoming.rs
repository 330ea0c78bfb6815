//! Takes what a client sends out of its layers.

use ringgate_protocol::framing::{MAX_FIRST_FRAME_BYTES, MAX_FRAME_BYTES, Unread};
use ringgate_protocol::wire::{Code, Problem};
use ringgate_tls::Flow;

use super::encoding::Format;
use super::fault::Fault;
use super::http::Answered;
use super::policy::{PlainFrom, Policy};
use super::received::Received;
use super::tls::{self, Tls};
use super::websocket::{self, Assembly, Piece};
use super::{Stage, Wire, http, proxy};

/// What is half read, in any layer.
#[derive(Default)]
pub(super) struct Partial {
    /// Bytes as they came: part of a PROXY header or of a TLS record, or what was deferred.
    pub outer: Vec<u8>,
    /// Decrypted bytes: part of an HTTP head or of a WebSocket frame.
    pub inner: Unread,
    pub message: Assembly,
}

impl Wire {
    /// Keeps the bytes for the next `receive`, without any work on them.
    pub fn defer(&mut self, fresh: &[u8]) {
        if !fresh.is_empty() {
            self.partial.get_or_insert_default().outer.extend_from_slice(fresh);
        }
    }

    /// Takes `fresh` bytes out of their layers. `is_greeted` lifts the lower size limit of a connection's first frame.
    pub fn receive<'a>(&mut self, fresh: &'a [u8], policy: &Policy, is_greeted: bool) -> Received<'a> {
        let mut received = Received::default();
        if self.stage == Stage::Framed(Format::Tcp) && self.tls.is_none() && self.partial.is_none() {
            received.frames = fresh.into();
        } else if !self.has_ended {
            let mut partial = self.partial.take().map_or_else(Partial::default, |partial| *partial);
            received.fault = self.open_layers(fresh, &mut partial, policy, is_greeted, &mut received).err();
            if received.fault.is_none() && !self.has_ended && !partial.is_empty() {
                self.partial = Some(Box::new(partial));
            }
        }
        received
    }

    fn open_layers(
        &mut self,
        fresh: &[u8],
        partial: &mut Partial,
        policy: &Policy,
        is_greeted: bool,
        received: &mut Received,
    ) -> Result<(), Fault> {
        let mut kept = std::mem::take(&mut partial.outer);
        let mut outer = if kept.is_empty() {
            fresh
        } else {
            kept.extend_from_slice(fresh);
            &kept
        };
        if self.stage == Stage::MaybeProxied {
            let Some((length, client)) = proxy::read_header(outer)? else {
                partial.outer = outer.into();
                return Ok(());
            };
            (outer, received.client, self.stage) = (&outer[length..], client, Stage::Unknown);
        }
        if let (Stage::Unknown, None, Some(&tls::FIRST_BYTE), Some(config)) =
            (self.stage, &self.tls, outer.first(), &policy.tls)
        {
            self.tls = Some(Box::new(Tls::new(config)));
        }
        let Some(tls) = &mut self.tls else {
            return self.unframe_all(outer, partial, policy, is_greeted, received);
        };
        let (mut rest, mut decrypted) = (outer, Vec::with_capacity(outer.len()));
        let flow = tls.decrypt(&mut rest, &mut decrypted, received);
        // A record that comes in many reads stays where it is, and is not copied for each.
        partial.outer = if rest.len() == kept.len() { kept } else { rest.into() };
        if self.stage == Stage::Framed(Format::Tcp) {
            received.frames = decrypted.into();
        } else {
            self.unframe_all(&decrypted, partial, policy, is_greeted, received)?;
        }
        self.has_ended |= flow? == Flow::Closed;
        Ok(())
    }

    /// Unframes `fresh` bytes that are not encrypted, behind those that `partial` has kept.
    fn unframe_all(
        &mut self,
        fresh: &[u8],
        Partial { inner, message, .. }: &mut Partial,
        policy: &Policy,
        is_greeted: bool,
        received: &mut Received,
    ) -> Result<(), Fault> {
        let mut result = Ok(());
        inner.feed(fresh, |bytes| {
            let mut rest = bytes;
            result = self.unframe(&mut rest, message, policy, is_greeted, received);
            bytes.len() - rest.len()
        });
        result
    }

    /// Takes the HTTP head or the WebSocket frames off decrypted `bytes`, and leaves what is not whole yet.
    fn unframe(
        &mut self,
        bytes: &mut &[u8],
        message: &mut Assembly,
        policy: &Policy,
        is_greeted: bool,
        received: &mut Received,
    ) -> Result<(), Fault> {
        while let Some(&first) = bytes.first().filter(|_| !self.has_ended) {
            match self.stage {
                Stage::MaybeProxied | Stage::Unknown => self.recognize(first, policy)?,
                Stage::Http => {
                    match http::answer(bytes, policy, self.tls.is_some(), self.check_tls(policy), self.output.tail())? {
                        Some(Answered::Upgraded(format)) => self.stage = Stage::Framed(format),
                        Some(Answered::Finished) => self.has_ended = true,
                        None => break,
                    }
                }
                Stage::Framed(Format::Tcp) => received.frames.to_mut().extend_from_slice(std::mem::take(bytes)),
                Stage::Framed(format) => {
                    let limit =
                        if is_greeted || !received.frames.is_empty() { MAX_FRAME_BYTES } else { MAX_FIRST_FRAME_BYTES };
                    match message.read(bytes, format == Format::Json, limit, received.frames.to_mut())? {
                        None => break,
                        Some(Piece::Data) => {}
                        Some(Piece::Pong) => received.had_ping_or_pong = true,
                        Some(Piece::Ping(payload)) => {
                            received.had_ping_or_pong = true;
                            websocket::write_pong(&payload, self.output.tail());
                        }
                        Some(Piece::Close(code)) => (self.has_ended, self.close_code) = (true, code),
                    }
                }
            }
        }
        Ok(())
    }

    fn recognize(&mut self, first: u8, policy: &Policy) -> Result<(), Problem> {
        let unknown = |reason: &str| Err(Problem::new(Code::BadFrame, reason));
        self.stage = match first {
            0 => Stage::Framed(Format::Tcp),
            b'A'..=b'Z' => Stage::Http,
            tls::FIRST_BYTE if self.tls.is_none() => return unknown("this is TLS, but tls.cert is not set"),
            proxy::FIRST_BYTE_OF_VERSION_2 => return unknown(proxy::UNTRUSTED),
            _ => {
                return unknown(&format!(
                    "a first byte of {first:#04x} begins no 4-byte length, no HTTP request and no TLS"
                ));
            }
        };
        // A load balancer may check the health in plain HTTP, so a request is judged once its path is known.
        if self.stage == Stage::Http && policy.plain_from != PlainFrom::Nowhere {
            Ok(())
        } else {
            self.check_tls(policy)
        }
    }

    fn check_tls(&self, policy: &Policy) -> Result<(), Problem> {
        let refusal = match policy.plain_from {
            PlainFrom::Nowhere if self.tls.is_none() => "this gateway takes only TLS",
            PlainFrom::LoopbackAndProxies if self.tls.is_none() && self.is_remote => {
                "this gateway takes only TLS, except from loopback and proxy.trusted; connect with wss:// or tls://"
            }
            _ => return Ok(()),
        };
        Err(Problem::new(Code::Forbidden, refusal))
    }
}

impl Partial {
    pub(super) fn buffered_bytes(&self) -> usize {
        self.outer.capacity() + self.inner.held_bytes() + self.message.buffered_bytes()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.outer.is_empty() && self.inner.is_empty() && self.message.is_empty()
    }
}
