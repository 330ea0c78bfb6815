//! A wire's state, for the process that takes its socket over.

use ringgate_protocol::framing::Unread;

use super::incoming::Partial;
use super::output::Output;
use super::tls::Tls;
use super::websocket::Assembly;
use super::{Format, Stage, Wire};
use crate::packed::PackedWire;

/// A stage's index here is its number in a `PackedWire`.
const STAGES: [Stage; 6] = [
    Stage::Framed(Format::Tcp),
    Stage::Framed(Format::Protobuf),
    Stage::Framed(Format::Json),
    Stage::MaybeProxied,
    Stage::Unknown,
    Stage::Http,
];

impl Wire {
    pub fn can_be_packed(&self) -> bool {
        self.tls.as_deref().is_none_or(Tls::can_be_packed)
    }

    /// Takes back what the kernel has not taken of the send in flight. It has to go out whole, and first.
    pub fn handle_recalled(&mut self, mut rest: Vec<u8>) {
        self.in_flight_bytes = 0;
        if let Some(tls) = &mut self.tls {
            return tls.handle_recalled(rest);
        }
        rest.extend(self.output.to_vec());
        self.output = Output::Plain(rest);
        self.begins_midway = true;
    }

    pub fn pack(&self) -> PackedWire {
        assert!(self.can_be_packed() && !self.is_sending());
        let nothing = Partial::default();
        let Partial { outer, inner, message } = self.partial.as_deref().unwrap_or(&nothing);
        PackedWire {
            stage: STAGES.iter().position(|stage| *stage == self.stage).expect("all are listed") as u32,
            unread: self.unread.as_bytes().into(),
            outer: outer.clone(),
            inner: inner.as_bytes().into(),
            fragments: message.0.clone(),
            output: self.output.to_vec(),
            has_ended: self.has_ended,
            close_code: self.close_code.into(),
            is_remote: self.is_remote,
            tls: self.tls.as_deref().map(Tls::pack),
        }
    }
}

impl PackedWire {
    /// Rebuilds the wire, or returns `None` if its state is not understood.
    pub fn unpack(self) -> Option<Wire> {
        let Self { stage, unread, outer, inner, fragments, output, has_ended, close_code, is_remote, tls } = self;
        let tls = match tls {
            Some(packed) => Some(Box::new(Tls::unpack(packed)?)),
            None => None,
        };
        let partial = Partial { outer, inner: Unread::keep(&inner), message: Assembly(fragments) };
        Some(Wire {
            unread: Unread::keep(&unread),
            partial: (!partial.is_empty()).then(|| partial.into()),
            stage: *STAGES.get(stage as usize)?,
            begins_midway: !output.is_empty(),
            close_code: close_code.try_into().ok()?,
            output: Output::Plain(output),
            has_ended,
            is_remote,
            tls,
            in_flight_bytes: 0,
        })
    }
}
