//! Descriptors: ordinary ones, and those in the ring's own file table.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use io_uring::IoUring;

pub enum Descriptor {
    Process(OwnedFd),
    Table(u32),
}

/// Builds a request for either kind of descriptor.
macro_rules! request {
    ($descriptor:expr, |$target:ident| $build:expr) => {
        match $descriptor {
            Descriptor::Process(socket) => {
                let $target = io_uring::types::Fd(std::os::fd::AsRawFd::as_raw_fd(socket));
                $build.build()
            }
            Descriptor::Table(index) => {
                let $target = io_uring::types::Fixed(*index);
                $build.build()
            }
        }
    };
}
pub(super) use request;

pub struct FileTable {
    size: u32,
    /// The lowest index of the table that has never been used.
    fresh: u32,
    freed: Vec<u32>,
}

impl FileTable {
    pub fn register(ring: &IoUring, size: u32) -> io::Result<Self> {
        if size > 0 {
            ring.submitter().register_files_sparse(size)?;
        }
        Ok(Self { size, fresh: 0, freed: Vec::new() })
    }

    /// Moves the socket into the table and closes its ordinary descriptor. Without room, it stays as it is.
    pub fn admit(&mut self, ring: &IoUring, socket: OwnedFd) -> Descriptor {
        let index = self.freed.last().copied().unwrap_or(self.fresh);
        if index == self.size || ring.submitter().register_files_update(index, &[socket.as_raw_fd()]).is_err() {
            return Descriptor::Process(socket);
        }
        if self.freed.pop().is_none() {
            self.fresh += 1;
        }
        Descriptor::Table(index)
    }

    pub fn close(&mut self, ring: &IoUring, index: u32) {
        // Should this fail, the next socket to take the index closes this one.
        let _ = ring.submitter().register_files_update(index, &[-1]);
        self.freed.push(index);
    }
}
