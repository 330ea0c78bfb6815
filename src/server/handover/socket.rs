//! The socket between the two processes of a hand-over. A frame is a 4-byte length and protobuf, and descriptors travel
//! with the length. Frames contain TLS secrets, so their buffers are wiped.
//!
//! Descriptors go through `rustix`, which returns them as owned. `nix` returns raw ones, which only unsafe code can
//! own.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Pid;
use prost::Message as _;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use zeroize::Zeroizing;

use super::messages::{Body, Frame};

/// The kernel's limit for one message.
pub const MOST_DESCRIPTORS: usize = 253;
/// A frame is a chunk of 4 MiB and one connection more, which is far below this.
const MAX_FRAME_BYTES: usize = 256 << 20;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS));

pub struct HandoverSocket {
    stream: UnixStream,
    /// How errors name the other process: "the new process" or "the running gateway".
    peer: &'static str,
    /// The other process's id, or 0 if it is in another namespace.
    pub peer_pid: i32,
}

impl HandoverSocket {
    pub fn new(stream: UnixStream, peer: &'static str) -> anyhow::Result<Self> {
        let credentials = getsockopt(&stream, PeerCredentials)?;
        let (own, other) = (nix::unistd::geteuid().as_raw(), credentials.uid());
        ensure!(own == other, "{peer} runs as user {other}, and this process as {own}; they must be the same");
        stream.set_nonblocking(false)?;
        Ok(Self { stream, peer, peer_pid: credentials.pid() })
    }

    /// Sets the timeout of each further read and write.
    pub fn set_patience(&self, patience: Duration) -> io::Result<()> {
        self.stream.set_read_timeout(Some(patience))?;
        self.stream.set_write_timeout(Some(patience))
    }

    pub fn send(&mut self, body: Body) -> anyhow::Result<()> {
        self.send_with_descriptors(body, &[])
    }

    pub fn send_with_descriptors(&mut self, body: Body, descriptors: &[BorrowedFd]) -> anyhow::Result<()> {
        let frame = Zeroizing::new(Frame { body: Some(body) }.encode_to_vec());
        let length = u32::try_from(frame.len())?.to_be_bytes();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)), "a chunk fits one message");
        let sent = retry_on_intr(|| sendmsg(&self.stream, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL));
        match sent.map_err(io::Error::from).and_then(|_| self.stream.write_all(&frame)) {
            // The other process may have said why it left, which `receive` returns as an error.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => loop {
                self.receive()?;
            },
            result => result.map_err(|error| self.explain(error)),
        }
    }

    /// Receives the next message and its descriptors. A `GiveUp` is returned as an error.
    pub fn receive(&mut self) -> anyhow::Result<(Body, Vec<OwnedFd>)> {
        let (frame, descriptors) = self.read_frame().map_err(|error| self.explain(error))?;
        // From `Bytes`, prost copies each field once, and leaves no temporary copy that is not wiped.
        match Frame::decode(Bytes::from_owner(frame)).ok().and_then(|frame| frame.body) {
            Some(Body::GiveUp(reason)) => bail!("{} has given up: {reason}", self.peer),
            body => Ok((body.with_context(|| self.unreadable())?, descriptors)),
        }
    }

    pub fn await_proceed(&mut self) -> anyhow::Result<()> {
        let (Body::Proceed(()), _) = self.receive()? else { bail!(self.unreadable()) };
        Ok(())
    }

    pub fn unreadable(&self) -> String {
        format!("what {} says cannot be read", self.peer)
    }

    /// Returns once the other process is gone. One that takes longer than `patience` is killed.
    pub fn await_end(mut self, patience: Duration) {
        _ = self.set_patience(patience);
        while let Err(error) = io::copy(&mut self.stream, &mut io::sink())
            && error.kind() == io::ErrorKind::WouldBlock
        {
            tracing::warn!("{} does not exit, and may have the store open; killing it", self.peer);
            if self.peer_pid > 0 {
                _ = kill(Pid::from_raw(self.peer_pid), Signal::SIGKILL);
            }
        }
    }

    fn read_frame(&mut self) -> io::Result<(Zeroizing<Vec<u8>>, Vec<OwnedFd>)> {
        let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let read = retry_on_intr(|| {
            recvmsg(&self.stream, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let rights = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        });
        let descriptors = rights.flatten().collect();
        if read.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other("the open-file limit leaves no room for the descriptors"));
        }
        self.stream.read_exact(&mut length[read.bytes..])?;
        // The buffer is made once, since growing would leave copies of the secrets behind.
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(io::Error::other(self.unreadable()));
        }
        let mut frame = Zeroizing::new(vec![0; length]);
        self.stream.read_exact(&mut frame)?;
        Ok((frame, descriptors))
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => anyhow!("{} has gone", self.peer),
            io::ErrorKind::WouldBlock => anyhow!("{} does not answer", self.peer),
            _ => anyhow!("cannot talk to {}: {error}", self.peer),
        }
    }
}
