//! A TCP proxy on loopback that makes a server seem far away, and can note what it is asked.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

pub struct DistantLink {
    pub address: SocketAddr,
    /// The requests so far, while they are being noted.
    requests: Arc<Mutex<Option<Vec<String>>>>,
}

impl DistantLink {
    /// Every byte from the server arrives `round_trip` late, however many there are.
    pub fn to(server: SocketAddr, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let requests = link.requests.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, requests) = (TcpStream::connect(server).unwrap(), requests.clone());
                pump(&server, &client, round_trip, |_| {});
                pump(&client, &server, Duration::ZERO, move |bytes| {
                    if let Some(requests) = &mut *requests.lock().unwrap() {
                        requests.push(String::from_utf8_lossy(bytes).into());
                    }
                });
            }
        });
        link
    }

    /// Returns the requests that pass while `act` runs. A short request is one piece of text, and so one round trip.
    pub fn requests_during(&self, act: impl FnOnce()) -> Vec<String> {
        *self.requests.lock().unwrap() = Some(Vec::new());
        act();
        self.requests.lock().unwrap().take().unwrap()
    }
}

fn pump(from: &TcpStream, to: &TcpStream, delay: Duration, note: impl Fn(&[u8]) + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    let (sender, on_the_way) = mpsc::sync_channel::<(Instant, Vec<u8>)>(1024);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            note(&buffer[..count]);
            if sender.send((Instant::now() + delay, buffer[..count].into())).is_err() {
                break;
            }
        }
    });
    std::thread::spawn(move || {
        for (due, bytes) in on_the_way {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
