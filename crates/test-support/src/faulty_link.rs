//! A TCP proxy on loopback that cuts connections at a chosen byte, slows down or falls silent, whatever they speak.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Lose;

pub struct FaultyLink {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Where new connections go.
    server: Option<SocketAddr>,
    /// The direction of each coming cut, and how many bytes pass that way before it.
    plan: VecDeque<(Lose, usize)>,
    connections: usize,
    /// The connections that are numbered below this lose their replies.
    deaf_below: usize,
    /// The connections that are numbered below this lose all bytes, both ways.
    silent_below: usize,
    reply_delay: Duration,
}

impl FaultyLink {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let faulty_link = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        faulty_link.point_at(server);
        let state = faulty_link.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = state.lock().unwrap().server.unwrap();
                if let Ok(server) = TcpStream::connect(server) {
                    let number = state.lock().unwrap().count_connection();
                    pump(&client, &server, number, Lose::Request, state.clone());
                    pump(&server, &client, number, Lose::Reply, state.clone());
                }
            }
        });
        faulty_link
    }

    /// Sends new connections to `server`. The old ones stay open.
    pub fn point_at(&self, server: SocketAddr) {
        self.state.lock().unwrap().server = Some(server);
    }

    /// Plans cuts, each after so many bytes in one direction. Each count begins at the cut before.
    pub fn cut_after(&self, plan: impl IntoIterator<Item = (Lose, usize)>) {
        self.state.lock().unwrap().plan.extend(plan);
    }

    pub fn has_cut_all(&self) -> bool {
        self.state.lock().unwrap().plan.is_empty()
    }

    /// Nothing passes, on any connection, until `mend`.
    pub fn go_silent(&self) {
        self.state.lock().unwrap().silent_below = usize::MAX;
    }

    /// Lets new connections through again. The old ones stay silent.
    pub fn mend(&self) {
        let mut state = self.state.lock().unwrap();
        state.silent_below = state.connections;
    }

    pub fn delay_replies(&self, delay: Duration) {
        self.state.lock().unwrap().reply_delay = delay;
    }

    /// From now on the server hears the connections that are open, and they hear nothing.
    pub fn lose_replies(&self) {
        let mut state = self.state.lock().unwrap();
        state.deaf_below = state.connections;
    }
}

impl State {
    fn count_connection(&mut self) -> usize {
        self.connections += 1;
        self.connections - 1
    }

    /// How many of these bytes pass, and whether a cut follows them.
    fn admit(&mut self, connection: usize, direction: Lose, count: usize) -> (usize, bool) {
        match self.plan.front_mut() {
            _ if connection < self.silent_below => (0, false),
            _ if direction == Lose::Reply && connection < self.deaf_below => (0, false),
            Some((planned, left)) if *planned == direction && *left > count => {
                *left -= count;
                (count, false)
            }
            Some((planned, _)) if *planned == direction => (self.plan.pop_front().unwrap().1, true),
            _ => (count, false),
        }
    }
}

fn pump(from: &TcpStream, to: &TcpStream, connection: usize, direction: Lose, state: Arc<Mutex<State>>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let (passing, cuts) = state.lock().unwrap().admit(connection, direction, count);
            if direction == Lose::Reply {
                let delay = state.lock().unwrap().reply_delay;
                std::thread::sleep(delay);
            }
            if to.write_all(&buffer[..passing]).is_err() || cuts {
                break;
            }
        }
        _ = (to.shutdown(Shutdown::Both), from.shutdown(Shutdown::Both));
    });
}
