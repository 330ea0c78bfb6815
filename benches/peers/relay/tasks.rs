//! The usual design, on `tokio-uring`: each connection has a task that reads into a buffer of its own, and a queue
//! that a second task writes out.

use std::cell::RefCell;
use std::io;
use std::net::Shutdown;
use std::rc::Rc;

use slab::Slab;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_uring::net::{TcpListener, TcpStream};

use super::router::{Key, Outboxes, Router};

const ENTRIES: u32 = 1024;
/// Room for a completion from every connection at once.
const COMPLETIONS: u32 = 32_768;
/// A read that fills its buffer gets one twice as large, so that idle connections are cheap and busy ones fast.
const LEAST_READ_BYTES: usize = 512;
const MOST_READ_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Hub {
    router: Router,
    queues: Queues,
}

#[derive(Default)]
struct Queues(Slab<UnboundedSender<Rc<[u8]>>>);

pub fn serve(listener: std::net::TcpListener) -> io::Result<()> {
    let mut ring = tokio_uring::uring_builder();
    tokio_uring::builder().entries(ENTRIES).uring_builder(ring.setup_cqsize(COMPLETIONS)).start(async {
        let (listener, hub) = (TcpListener::from_std(listener), Rc::new(RefCell::new(Hub::default())));
        loop {
            tokio_uring::spawn(converse(Rc::new(listener.accept().await?.0), hub.clone()));
        }
    })
}

async fn converse(stream: Rc<TcpStream>, hub: Rc<RefCell<Hub>>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let key = hub.borrow_mut().join(sender);
    tokio_uring::spawn(write_out(stream.clone(), receiver));
    let mut buffer = Vec::with_capacity(LEAST_READ_BYTES);
    while let (Ok(length @ 1..), filled) = stream.read(buffer).await {
        if let Err(error) = hub.borrow_mut().handle_bytes(key, &filled[..length]) {
            eprintln!("{error}");
            break;
        }
        let grows = length == filled.capacity() && length < MOST_READ_BYTES;
        buffer = if grows { Vec::with_capacity(length * 2) } else { filled };
    }
    hub.borrow_mut().leave(key);
    _ = stream.shutdown(Shutdown::Both);
}

/// All that has been queued goes in one write.
async fn write_out(stream: Rc<TcpStream>, mut queue: UnboundedReceiver<Rc<[u8]>>) {
    while let Some(first) = queue.recv().await {
        let mut bytes = first.to_vec();
        while let Ok(frames) = queue.try_recv() {
            bytes.extend_from_slice(&frames);
        }
        if stream.write_all(bytes).await.0.is_err() {
            break;
        }
    }
}

impl Hub {
    fn join(&mut self, queue: UnboundedSender<Rc<[u8]>>) -> Key {
        let key = self.queues.0.insert(queue);
        self.router.join(key);
        key
    }

    fn leave(&mut self, key: Key) {
        self.router.leave(key);
        self.queues.0.remove(key);
    }

    fn handle_bytes(&mut self, key: Key, bytes: &[u8]) -> anyhow::Result<()> {
        let result = self.router.handle_bytes(key, bytes, &mut self.queues);
        self.router.flush(&mut self.queues);
        result
    }
}

impl Outboxes for Queues {
    fn push(&mut self, to: Key, frames: &[u8]) {
        _ = self.0[to].send(frames.into());
    }

    fn share(&mut self, to: Key, frames: &Rc<[u8]>) {
        _ = self.0[to].send(frames.clone());
    }
}
