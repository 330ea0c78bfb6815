//! Just enough of ringgate's protocol to carry signals. It does no I/O, checks no token and limits nothing.

use std::mem;
use std::rc::Rc;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use foldhash::HashMap;
use prost::Message;
use ringgate_protocol::framing::{self, MAX_BODY_BYTES, MAX_FRAME_BYTES};
use ringgate_protocol::scan::SignalRef;
use ringgate_protocol::wire::{self, ClientFrame, ServerFrame, client_frame::Kind as Up, server_frame::Kind as Down};
use smallvec::SmallVec;

const LENGTH_BYTES: usize = 4;

/// Names a connection. Keys are small numbers, and one is used again only after `leave`.
pub type Key = usize;

/// A user's address. It is stored inline, so that finding a user follows no pointer.
type Address = SmallVec<[u8; 32]>;

/// Where a relay keeps what it has yet to send.
pub trait Outboxes {
    fn push(&mut self, to: Key, frames: &[u8]);
    /// Queues frames that also go to many others, and so are shared and not copied.
    fn share(&mut self, to: Key, frames: &Rc<[u8]>);
}

#[derive(Default)]
pub struct Router {
    members: Vec<Member>,
    users: HashMap<Address, Key>,
    channels: HashMap<String, Vec<Key>>,
    burst: Burst,
}

#[derive(Default)]
struct Member {
    address: Address,
    /// Received bytes that do not yet make a whole frame.
    partial: Vec<u8>,
}

/// One sender's latest signals to one channel. They go out together, for one pass over the subscribers.
#[derive(Default)]
struct Burst {
    from: Key,
    channel: String,
    frames: Vec<u8>,
}

#[derive(serde::Deserialize)]
struct Claims {
    sub: String,
}

impl Router {
    pub fn join(&mut self, key: Key) {
        self.members.resize_with(self.members.len().max(key + 1), Member::default);
    }

    pub fn leave(&mut self, key: Key) {
        let address = mem::take(&mut self.members[key]).address;
        if self.users.get(&address) == Some(&key) {
            self.users.remove(&address);
        }
        self.channels.values_mut().for_each(|subscribers| subscribers.retain(|&subscriber| subscriber != key));
    }

    /// After an error the connection is to be closed.
    pub fn handle_bytes(&mut self, key: Key, mut bytes: &[u8], out: &mut impl Outboxes) -> anyhow::Result<()> {
        let mut partial = mem::take(&mut self.members[key].partial);
        // Only the frame that was cut is copied. The rest are read where they are.
        while !partial.is_empty() && !bytes.is_empty() {
            let whole = LENGTH_BYTES + partial.first_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize);
            let (more, rest) = bytes.split_at(bytes.len().min(whole - partial.len()));
            partial.extend_from_slice(more);
            bytes = rest;
            if framing::split(&partial, MAX_FRAME_BYTES)?.is_some() {
                self.handle_frame(key, &partial, out)?;
                partial.clear();
            }
        }
        while let Some((_, length)) = framing::split(bytes, MAX_FRAME_BYTES)? {
            self.handle_frame(key, &bytes[..length], out)?;
            bytes = &bytes[length..];
        }
        partial.extend_from_slice(bytes);
        self.members[key].partial = partial;
        Ok(())
    }

    /// Hands out the signals to a channel. It is called when there are no more bytes to handle for now.
    pub fn flush(&mut self, out: &mut impl Outboxes) {
        if self.burst.frames.is_empty() {
            return;
        }
        let frames = Rc::from(&self.burst.frames[..]);
        let subscribers = self.channels.get(&self.burst.channel).into_iter().flatten();
        subscribers.filter(|&&key| key != self.burst.from).for_each(|&key| out.share(key, &frames));
        self.burst.frames.clear();
    }

    /// `frame` begins with its length. A client's signal is also a server's, so it is passed on as it came.
    fn handle_frame(&mut self, key: Key, frame: &[u8], out: &mut impl Outboxes) -> anyhow::Result<()> {
        let Some((signal, _)) = SignalRef::from_frame(&frame[LENGTH_BYTES..]) else {
            return self.answer(key, ClientFrame::decode(&frame[LENGTH_BYTES..])?, out);
        };
        if signal.to.starts_with("channel:") {
            if (self.burst.from, self.burst.channel.as_str()) != (key, signal.to) {
                self.flush(out);
                self.burst.from = key;
                signal.to.clone_into(&mut self.burst.channel);
            }
            self.burst.frames.extend_from_slice(frame);
        } else if let Some(&to) = self.users.get(signal.to.as_bytes()) {
            out.push(to, frame);
        }
        Ok(())
    }

    fn answer(&mut self, key: Key, frame: ClientFrame, out: &mut impl Outboxes) -> anyhow::Result<()> {
        let mut answer = Vec::new();
        let mut say = |kind| framing::encode(&ServerFrame { kind: Some(kind), request: frame.request }, &mut answer);
        match frame.kind {
            Some(Up::Hello(hello)) => {
                let user = subject(&hello.token).context("a token names no user")?;
                self.members[key].address = format!("user:{user}").as_bytes().into();
                self.users.insert(self.members[key].address.clone(), key);
                say(Down::Welcome(welcome(user, hello.device)));
                say(Down::Synced(wire::Synced::default()));
            }
            Some(Up::Ping(_)) => say(Down::Pong(wire::Pong {})),
            Some(Up::Subscribe(subscribe)) => {
                self.channels.entry(subscribe.conversation).or_default().push(key);
                say(Down::Subscribed(wire::Subscribed::default()));
            }
            other => bail!("a relay carries only signals, and got {other:?}"),
        }
        out.push(key, &answer);
        Ok(())
    }
}

fn subject(token: &str) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Some(serde_json::from_slice::<Claims>(&claims).ok()?.sub)
}

/// With no heartbeat named, clients keep the protocol's default one.
fn welcome(user: String, device: String) -> wire::Welcome {
    let (version, max_body_bytes) = (ringgate_protocol::VERSION, MAX_BODY_BYTES as u32);
    wire::Welcome { version, user, device, epoch: "relay".into(), max_body_bytes, window: 256, ..Default::default() }
}
