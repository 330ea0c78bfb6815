//! `--discover`: lists of gateways, fetched on a thread of their own so that no worker waits for one.
//!
//! Invariant: every [`Ask`] gets one [`Answer`], within `ASK_TIMEOUT`.

mod directory;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use crossbeam_channel::Sender;
use reqwest::Url;
use ringgate_protocol::client::discovery::DEFAULT_PATH;
use ringgate_ring::Waker;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;

use crate::target::FIRST_CONTACT_PATIENCE;
use crate::transport::{Route, Transport, Trust};
use directory::Directory;

/// The most requests for lists that one worker has under way at once.
pub const ASKS_IN_FLIGHT: usize = 32;
const FIRST_LIST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Discovery {
    pub url: Url,
    pub transport: Transport,
    /// The certificates to trust, both at the gateways and at an https URL.
    pub trust: Option<Trust>,
}

pub struct Ask {
    pub worker: usize,
    /// Where the answer goes. The channel has room for all of the worker's requests, so sending never blocks.
    pub reply: Sender<Answer>,
}

pub type Answer = Result<Gateways, Failure>;

pub struct Gateways {
    /// The usable gateways, best first. There is at least one.
    pub routes: Vec<Arc<Route>>,
    /// Why each of the other entries cannot be used.
    pub passed_over: Vec<String>,
}

pub struct Failure {
    pub why: String,
    /// True if the server answered but has no gateway to offer for now, so that waiting may help.
    pub may_pass: bool,
}

/// The part of discovery that runs on its own thread and makes the HTTP requests.
pub struct Service {
    runtime: Runtime,
    directory: Arc<Directory>,
}

impl Discovery {
    /// Fetches the list that a run is planned from. It waits up to `timeout` through an outage, and gives up far sooner
    /// on a wrong URL.
    pub fn first_list(&self, timeout: Duration) -> anyhow::Result<Vec<Arc<Route>>> {
        let (Service { runtime, directory }, started) = (self.service()?, Instant::now());
        loop {
            let Failure { why, may_pass } = match runtime.block_on(directory.ask()) {
                Ok(gateways) => return Ok(gateways.routes),
                Err(failure) => failure,
            };
            if started.elapsed() >= if may_pass { timeout } else { FIRST_CONTACT_PATIENCE.min(timeout) } {
                bail!("--discover {} gave no gateway: {why}", self.name());
            }
            std::thread::sleep(FIRST_LIST_PAUSE);
        }
    }

    pub fn service(&self) -> anyhow::Result<Service> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Service { runtime, directory: Arc::new(Directory::new(self.clone())?) })
    }

    /// The URL without a password or a query, either of which may be secret.
    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization() + self.url.path()
    }
}

impl Service {
    /// Answers the workers' requests, and returns once no worker is left.
    pub fn run(self, mut asks: Receiver<Ask>, wakers: &[Waker]) {
        self.runtime.block_on(async {
            let mut asking = JoinSet::new();
            loop {
                tokio::select! {
                    ask = asks.recv() => {
                        let (Some(ask), directory) = (ask, self.directory.clone()) else { return };
                        asking.spawn(async move { (ask, directory.ask().await) });
                    }
                    Some(done) = asking.join_next() => {
                        let (Ask { worker, reply }, answer) = done.expect("asking does not panic");
                        _ = reply.try_send(answer);
                        wakers[worker].wake();
                    }
                }
            }
        });
        // A look-up of a name cannot be cancelled, and must not hold up the report.
        self.runtime.shutdown_background();
    }
}

pub fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or("expected an http:// or https:// URL, such as http://127.0.0.1:7700")?;
    if url.path() == "/" {
        url.set_path(DEFAULT_PATH);
    }
    Ok(url)
}
