//! The connection of a thread that reads beside the committer.
//!
//! After a switchover the old server keeps its sessions open, and goes on answering them from what it has. So such a
//! connection is given up whenever the committer has made a new one.

use std::sync::Arc;

use ringgate_store::Error;

use super::fence::Fence;
use super::link::{Link, Purpose, Server};

pub struct Follower {
    pub server: Server,
    pub fence: Arc<Fence>,
    purpose: Purpose,
    idle: Option<Link>,
    /// Which of the committer's connections it goes with.
    generation: u64,
}

impl Follower {
    pub fn new(server: Server, fence: Arc<Fence>, purpose: Purpose) -> Self {
        Self { server, fence, purpose, idle: None, generation: 0 }
    }

    /// Runs `begin` on the idle connection, and on a new one if there is none or that fails: the server may have closed
    /// it, or may no longer be the primary.
    pub fn begin<T>(&mut self, begin: impl Fn(&mut Link) -> Result<T, Error>) -> Result<(Link, T), Error> {
        let generation = self.fence.generation();
        let is_current = std::mem::replace(&mut self.generation, generation) == generation;
        let begin = |mut link: Link| begin(&mut link).map(|begun| (link, begun));
        if let Some(Ok(begun)) = self.idle.take().filter(|_| is_current).map(begin) {
            return Ok(begun);
        }
        self.fence.get()?;
        begin(self.server.connect(self.purpose)?)
    }

    /// Keeps a connection that is in no transaction for the next time.
    pub fn put_back(&mut self, link: Link) {
        self.idle = Some(link);
    }
}
