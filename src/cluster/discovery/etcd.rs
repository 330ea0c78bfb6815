//! The little of etcd that is needed, through its JSON gateway. Its gRPC client would need `protoc` to build.
//!
//! There, bytes are base64, 64-bit numbers are strings, and a field that is zero is left out.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Certificate, Client, Identity, Response, StatusCode, redirect};
use ringgate_auth::pem::PemFile;
use ringgate_config::urls::{EtcdUrl, Login};
use serde_json::{Value, json};
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_millis(1500);
/// A report takes some 300 bytes of an answer.
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// A client of etcd. After any failure its caller turns it to the next endpoint, where it logs in again.
#[derive(Clone)]
pub struct Etcd {
    endpoints: Arc<[(EtcdUrl, Client)]>,
    current: usize,
    session: Option<Session>,
}

/// The result of a login.
#[derive(Clone)]
enum Session {
    Token(String),
    /// The server has authentication turned off.
    Anonymous,
}

/// An error that etcd itself has answered with.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

#[derive(Clone)]
pub struct Lease(Value);

/// A gateway's address, and its report unless it has been deleted.
pub type Change = (String, Option<Vec<u8>>);

/// The objects of one answer, which may go on for ever.
pub struct Answer {
    response: Response,
    unread: Vec<u8>,
}

impl Etcd {
    pub fn new(urls: &[EtcdUrl]) -> anyhow::Result<Self> {
        let endpoint = |url: &EtcdUrl| Ok((url.clone(), client(url).with_context(|| format!("cannot use {url}"))?));
        Ok(Self { endpoints: urls.iter().map(endpoint).collect::<anyhow::Result<_>>()?, current: 0, session: None })
    }

    pub fn url(&self) -> &EtcdUrl {
        &self.endpoints[self.current].0
    }

    pub fn endpoints(&self) -> usize {
        self.endpoints.len()
    }

    pub fn turn_to_next(&mut self) {
        self.current = (self.current + 1) % self.endpoints.len();
        self.session = None;
    }

    pub async fn grant(&mut self, life: Duration) -> anyhow::Result<Lease> {
        Ok(Lease(self.call("lease/grant", json!({"TTL": life.as_secs()})).await?["ID"].take()))
    }

    /// Renews a lease. Returns false if it has run out, which is no error to etcd.
    pub async fn keep_alive(&mut self, Lease(id): &Lease) -> anyhow::Result<bool> {
        Ok(number(&self.call("lease/keepalive", json!({"ID": id})).await?["result"]["TTL"]) > 0)
    }

    pub async fn revoke(&mut self, Lease(id): &Lease) -> anyhow::Result<()> {
        self.call("lease/revoke", json!({"ID": id})).await.map(drop)
    }

    /// Writes a gateway's report. Returns true if the key was under another lease.
    pub async fn put(&mut self, address: &str, report: &[u8], Lease(id): &Lease) -> anyhow::Result<bool> {
        let key = STANDARD.encode(format!("{}{address}", self.prefix()));
        let request = json!({"key": key, "value": STANDARD.encode(report), "lease": id, "prev_kv": true});
        Ok(self.call("kv/put", request).await?["prev_kv"].get("lease").is_some_and(|before| before != id))
    }

    /// Lists all reports, and opens a watch for the changes from that very revision on.
    pub async fn list_and_watch(&mut self) -> anyhow::Result<(Vec<Change>, Answer)> {
        let mut range = self.range();
        let list = self.call("kv/range", range.clone()).await?;
        range["start_revision"] = (number(&list["header"]["revision"]) + 1).into();
        // The first object of a watch only says that it has been created.
        let (_, watch) = in_time(self.send("watch", json!({"create_request": range}))).await?;
        Ok((items(&list["kvs"]).filter_map(|pair| self.change(pair, false)).collect(), watch))
    }

    /// Waits for the next changes of a watch.
    pub async fn changes(&self, watch: &mut Answer) -> anyhow::Result<Vec<Change>> {
        let result = watch.next().await?["result"].take();
        Ok(items(&result["events"]).filter_map(|event| self.change(&event["kv"], event["type"] == "DELETE")).collect())
    }

    /// Drops all but the last `kept` revisions of the history, which every report lengthens.
    ///
    /// Compaction acts on the whole of etcd, so it is done only if this cluster's keys are the only ones there.
    pub async fn compact_if_unshared(&mut self, kept: i64) -> anyhow::Result<()> {
        let mut own = self.range();
        own["count_only"] = true.into();
        let everything = json!({"key": STANDARD.encode([0]), "range_end": STANDARD.encode([0]), "count_only": true});
        let counts = json!({"success": [{"request_range": own}, {"request_range": everything}]});
        let answer = self.call("kv/txn", counts).await?;
        let [own, all] = [0, 1].map(|index| number(&answer["responses"][index]["response_range"]["count"]));
        let revision = number(&answer["header"]["revision"]) - kept;
        if own > 0 && own == all && revision > 0 {
            self.call("kv/compaction", json!({"revision": revision})).await?;
        }
        Ok(())
    }

    /// Returns the range of keys under which this cluster's gateways are listed.
    fn range(&self) -> Value {
        // The prefix ends in a slash, and "0" is the next character.
        let end = format!("{}0", self.prefix().trim_end_matches('/'));
        json!({"key": STANDARD.encode(self.prefix()), "range_end": STANDARD.encode(end)})
    }

    fn prefix(&self) -> String {
        format!("/{}/gateways/", self.url().fleet)
    }

    fn change(&self, pair: &Value, is_deleted: bool) -> Option<Change> {
        let bytes = |field: &str| STANDARD.decode(pair[field].as_str()?).ok();
        let address = String::from_utf8(bytes("key")?).ok()?.strip_prefix(&self.prefix())?.into();
        Some((address, bytes("value").filter(|_| !is_deleted)))
    }

    async fn call(&mut self, path: &str, request: Value) -> anyhow::Result<Value> {
        Ok(in_time(self.send(path, request)).await?.0)
    }

    /// Returns the first object of the answer, and the rest.
    async fn send(&mut self, path: &str, request: Value) -> anyhow::Result<(Value, Answer)> {
        if self.session.is_some() {
            match self.post(path, &request).await {
                // The token may have expired, or authentication been turned on. Each version has its own words for
                // those.
                Err(error) if error.is::<Refusal>() => self.session = None,
                result => return result,
            }
        }
        self.session = self.log_in().await?;
        self.post(path, &request).await
    }

    /// Logs in, or returns `None` if the URL has no user.
    async fn log_in(&self) -> anyhow::Result<Option<Session>> {
        let Login { user: Some(user), password } = &self.url().login else {
            return Ok(None);
        };
        match self.post("auth/authenticate", &json!({"name": user, "password": password})).await {
            Ok((answer, _)) => Ok(answer["token"].as_str().map(|token| Session::Token(token.into()))),
            Err(error) if error.to_string().ends_with("authentication is not enabled") => Ok(Some(Session::Anonymous)),
            Err(error) => Err(error),
        }
    }

    async fn post(&self, path: &str, request: &Value) -> anyhow::Result<(Value, Answer)> {
        let (url, client) = &self.endpoints[self.current];
        let request = client.post(format!("{}/v3/{path}", url.origin())).body(request.to_string());
        // Without this header, a member that is cut off from the others would keep a watch open and silent.
        let mut request = request.header("Grpc-Metadata-hasleader", "true");
        if let Some(Session::Token(token)) = &self.session {
            request = request.header("Authorization", token);
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut answer = Answer { response, unread: Vec::new() };
        Ok((answer.next().await?, answer))
    }
}

impl Answer {
    async fn next(&mut self) -> anyhow::Result<Value> {
        let status = self.response.status();
        let strange = || match status {
            StatusCode::NOT_FOUND => anyhow!(
                "it answers {status}; check the port, and that etcd has `enable-grpc-gateway: true`, which is off in \
                 3.4 if a --config-file leaves it out"
            ),
            _ => anyhow!("it answers {status}, and not as etcd does; check the scheme and the port"),
        };
        loop {
            let mut objects = serde_json::Deserializer::from_slice(&self.unread).into_iter::<Value>();
            match objects.next() {
                Some(Ok(object)) => {
                    self.unread.drain(..objects.byte_offset());
                    if let Some(message) = object["message"].as_str().or(object["error"]["message"].as_str()) {
                        bail!(Refusal(message.into()));
                    }
                    if object["result"]["canceled"] == true {
                        let reason = &object["result"]["cancel_reason"];
                        bail!(Refusal(format!("it has cancelled the watch, as after a compaction: {reason}")));
                    }
                    return if status.is_success() && object.is_object() { Ok(object) } else { Err(strange()) };
                }
                Some(Err(error)) if !error.is_eof() => return Err(strange()),
                _ => {}
            }
            let chunk = self.response.chunk().await.map_err(reqwest::Error::without_url)?;
            self.unread.extend_from_slice(&chunk.context("it has closed the connection")?);
            ensure!(self.unread.len() <= MAX_ANSWER_BYTES, "its answer has over {MAX_ANSWER_BYTES} bytes");
        }
    }
}

fn client(url: &EtcdUrl) -> anyhow::Result<Client> {
    let read = |path: &Path| PemFile::read("cluster.etcd's file", path).map(|file| file.text().as_bytes().to_vec());
    let mut client = Client::builder().no_proxy().redirect(redirect::Policy::none()).tcp_nodelay(true);
    if let Some(path) = &url.ca {
        let authorities = Certificate::from_pem_bundle(&read(path)?).unwrap_or_default();
        ensure!(!authorities.is_empty(), "{} holds no certificate in PEM", path.display());
        client = client.tls_certs_only(authorities);
    } else if !url.tls {
        client = client.tls_certs_only([]);
    }
    if let Some((cert, key)) = &url.identity {
        let identity = Identity::from_pem(&[read(cert)?, read(key)?].concat());
        client = client.identity(identity.context("cert and key are not a certificate and its key in PEM")?);
    }
    Ok(client.build()?)
}

async fn in_time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(TIMEOUT, work).await.unwrap_or_else(|_| bail!("it did not answer in time"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn number(value: &Value) -> i64 {
    value.as_str().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}
