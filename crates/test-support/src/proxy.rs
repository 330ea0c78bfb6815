//! A TCP proxy on loopback that can lose what passes through it, from a chosen packet on.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lose {
    Request,
    Reply,
}

#[derive(Default)]
struct State {
    trap: Option<(&'static str, Lose)>,
    /// Both ends of the connection that sent the awaited words.
    caught: Vec<TcpStream>,
    request: Vec<u8>,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = proxy.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                TcpStream::connect(server).into_iter().for_each(|server| join(&client, &server, &state));
            }
        });
        proxy
    }

    /// The next connection to send these words goes silent.
    pub fn lose(&self, what: Lose, words: &'static str) {
        self.state.lock().unwrap().trap = Some((words, what));
    }

    /// Returns the request that had the words given to `lose`.
    pub fn caught_request(&self) -> Vec<u8> {
        self.state.lock().unwrap().request.clone()
    }

    /// Waits until a connection has sent the words given to `lose`, and ends that connection.
    pub fn cut(&self) {
        super::eventually("the words were sent", || !self.state.lock().unwrap().caught.is_empty());
        self.state.lock().unwrap().caught.drain(..).for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}

fn join(client: &TcpStream, server: &TcpStream, state: &Arc<Mutex<State>>) {
    let (ends, state) = ([client, server].map(|end| end.try_clone().unwrap()), state.clone());
    let silent = Arc::new(AtomicBool::new(false));
    let replies_pass = {
        let silent = silent.clone();
        move |_: &[u8]| !silent.load(SeqCst)
    };
    pump(server, client, replies_pass);
    pump(client, server, move |bytes| {
        let mut state = state.lock().unwrap();
        let Some((_, what)) = state.trap.take_if(|(words, _)| String::from_utf8_lossy(bytes).contains(*words)) else {
            return true;
        };
        silent.store(true, SeqCst);
        state.caught = ends.iter().map(|end| end.try_clone().unwrap()).collect();
        state.request = bytes.into();
        what == Lose::Reply
    });
}

fn pump(from: &TcpStream, to: &TcpStream, passes: impl Fn(&[u8]) -> bool + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if passes(&buffer[..count]) && to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
