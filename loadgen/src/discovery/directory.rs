//! One request for a list of gateways, and the routes to them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use reqwest::{Client, StatusCode, redirect};
use ringgate_protocol::client::discovery::{ASK_TIMEOUT, Entry, HostPort, List, MAX_LIST_BYTES};
use tokio::time::timeout_at;

use super::{Answer, Discovery, Failure, Gateways};
use crate::protocol::Protocol;
use crate::target::Target;
use crate::transport::Route;

/// A name is looked up once in this time, and not for each of thousands of lists.
const ROUTE_LIFETIME: Duration = Duration::from_secs(10);
const MAX_ROUTES: usize = 1024;

type Routes = HashMap<HostPort, (Instant, Result<Arc<Route>, String>)>;

pub struct Directory {
    discovery: Discovery,
    client: Client,
    routes: Mutex<Routes>,
}

impl Directory {
    pub fn new(discovery: Discovery) -> anyhow::Result<Self> {
        // The clients use no proxy either, and a redirect could lead from https to http.
        let client = Client::builder().no_proxy().redirect(redirect::Policy::none());
        let client = match &discovery.trust {
            Some(trust) => client.tls_backend_preconfigured(trust.for_https()),
            None => client.tls_certs_only([]),
        };
        Ok(Self { client: client.build()?, discovery, routes: Mutex::default() })
    }

    pub async fn ask(&self) -> Answer {
        let deadline = (Instant::now() + ASK_TIMEOUT).into();
        let late = || format!("no answer came in {ASK_TIMEOUT:?}");
        let entries = timeout_at(deadline, self.get()).await.map_err(|_| lasting(late()))??;
        let mut gateways = Gateways { routes: Vec::new(), passed_over: Vec::new() };
        for entry in entries {
            let route = timeout_at(deadline, self.route(&entry)).await;
            match route.unwrap_or_else(|_| Err("its name was not found in time".into())) {
                Ok(route) => gateways.routes.push(route),
                Err(why) => gateways.passed_over.push(format!("{} was passed over: {why}", entry.address)),
            }
        }
        if gateways.routes.is_empty() { Err(lasting(gateways.passed_over.remove(0))) } else { Ok(gateways) }
    }

    async fn get(&self) -> Result<Vec<Entry>, Failure> {
        let mut response = self.client.get(self.discovery.url.clone()).send().await.map_err(broken)?;
        let status = response.status();
        if status != StatusCode::OK {
            let why = format!("the answer was HTTP {}", status.as_u16());
            return Err(Failure { why, may_pass: status.is_server_error() });
        }
        let mut body = Vec::new();
        while let Some(bytes) = response.chunk().await.map_err(broken)? {
            if body.len() + bytes.len() > MAX_LIST_BYTES {
                return Err(lasting(format!("the answer is over {MAX_LIST_BYTES} bytes")));
            }
            body.extend_from_slice(&bytes);
        }
        let list = serde_json::from_slice::<List>(&body);
        let list = list.map_err(|error| lasting(format!("the answer is not a list of gateways: {error}")))?;
        list.into_entries().map_err(|why| Failure { why: why.into(), may_pass: true })
    }

    async fn route(&self, Entry { address, tls }: &Entry) -> Result<Arc<Route>, String> {
        if self.discovery.url.scheme() == "https" && !tls {
            return Err("the list came over https, and has it without TLS".into());
        }
        if let Some((made_at, route)) = self.routes().get(address)
            && made_at.elapsed() < ROUTE_LIFETIME
        {
            return route.clone();
        }
        let route = self.make_route(address).await.map(Arc::new).map_err(|error| error.to_string());
        let mut routes = self.routes();
        if routes.len() >= MAX_ROUTES {
            routes.clear();
        }
        routes.insert(address.clone(), (Instant::now(), route.clone()));
        route
    }

    async fn make_route(&self, HostPort { host, port }: &HostPort) -> anyhow::Result<Route> {
        // IPv4 first, as for --target.
        let found = tokio::net::lookup_host((host.as_str(), *port)).await?.min_by_key(SocketAddr::is_ipv6);
        let address = found.ok_or_else(|| anyhow::anyhow!("its name has no address"))?;
        let Discovery { transport, trust, .. } = &self.discovery;
        Route::new(Target { address, host: host.clone() }, Protocol::Ringgate, *transport, trust.clone())
    }

    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.routes.lock().expect("asking does not panic")
    }
}

/// Describes a failed request by its deepest cause, which is the one that says what happened.
fn broken(error: reqwest::Error) -> Failure {
    lasting(anyhow::Error::new(error.without_url()).root_cause().to_string())
}

fn lasting(why: String) -> Failure {
    Failure { why, may_pass: false }
}
