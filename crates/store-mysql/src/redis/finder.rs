//! Finds the Redis masters to use: the server in the URL, the one that its sentinels name, or those of a cluster.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{
    Client, Cmd, ConnectionAddr, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisError, RedisResult,
    TlsCertificates, cmd,
};
use ringgate_auth::pem::PemFile;
use ringgate_config::urls::{Host, Login, RedisKind, RedisUrl};
use ringgate_store::Error;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::connection::{Connection, connect};
use super::slots::{SlotMap, slot_of};

/// How long a sentinel or a node may take to name the masters, before the next is asked.
const ASKING_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Finder {
    pub url: RedisUrl,
    /// The trusted authorities, in PEM. Without them, the system's are trusted.
    ca: Option<Arc<[u8]>>,
    /// The cluster's masters when it was last asked. In time they may replace all the nodes in the URL.
    last_masters: Arc<Mutex<Vec<Host>>>,
}

/// The masters as they were found, and the way to connect to them.
#[derive(Clone)]
pub struct Redis {
    finder: Finder,
    pub slots: SlotMap,
}

impl Redis {
    /// Whether the sentinels or the cluster now name other masters.
    pub fn has_other_masters(&self) -> bool {
        self.finder.find().is_ok_and(|found| !found.slots.has_same_masters(&self.slots))
    }

    /// In a cluster a message goes only to the node that has its channel, and not to all.
    pub fn publish(&self, channel: &str, message: &[u8]) -> Cmd {
        let mut command = cmd(if self.slots.is_cluster() { "SPUBLISH" } else { "PUBLISH" });
        command.arg(channel).arg(message);
        command
    }

    /// Returns a connection that receives the channel's messages.
    pub fn subscribe(&self, channel: &str, timeout: Duration) -> RedisResult<Connection> {
        let mut connection = connect(&self.client(self.slots.owner(slot_of(channel)))?, timeout)?;
        cmd(if self.slots.is_cluster() { "SSUBSCRIBE" } else { "SUBSCRIBE" }).arg(channel).exec(&mut connection)?;
        Ok(connection)
    }

    pub(super) fn client(&self, host: &Host) -> RedisResult<Client> {
        self.finder.client(host, &self.finder.url.login, self.finder.url.database)
    }
}

impl Finder {
    pub fn new(url: &RedisUrl) -> Result<Self, Error> {
        let ca = url.ca.as_deref().map(read_authorities).transpose()?.map(Arc::from);
        Ok(Self { url: url.clone(), ca, last_masters: Arc::default() })
    }

    pub fn find(&self) -> RedisResult<Redis> {
        let (hosts, last_masters) = (&self.url.hosts, || self.last_masters.lock().expect("no holder panics"));
        let slots = match &self.url.kind {
            RedisKind::Single => SlotMap::single(hosts[0].clone()),
            RedisKind::Sentinel(master) => {
                SlotMap::single(first_answer(hosts, |host| self.ask_sentinel(host, master))?)
            }
            RedisKind::Cluster => {
                let nodes = [&last_masters()[..], hosts].concat();
                let slots = first_answer(&nodes, |node| self.ask_node(node))?;
                *last_masters() = slots.hosts().into();
                slots
            }
        };
        Ok(Redis { finder: self.clone(), slots })
    }

    fn ask_sentinel(&self, sentinel: &Host, master: &str) -> RedisResult<Host> {
        let mut connection = connect(&self.client(sentinel, &self.url.sentinel_login, 0)?, ASKING_TIMEOUT)?;
        let found: Option<(String, u16)> =
            cmd("SENTINEL").arg("get-master-addr-by-name").arg(master).query(&mut connection)?;
        let unknown =
            || RedisError::from((ErrorKind::InvalidClientConfig, "the sentinel watches no master of that name"));
        found.map(|(name, port)| Host { name, port }).ok_or_else(unknown)
    }

    fn ask_node(&self, node: &Host) -> RedisResult<SlotMap> {
        let mut connection = connect(&self.client(node, &self.url.login, 0)?, ASKING_TIMEOUT)?;
        // A node that is cut off from the majority knows that, but not who has replaced it.
        if !cmd("CLUSTER").arg("INFO").query::<String>(&mut connection)?.contains("cluster_state:ok") {
            return Err(io::Error::other(format!("{node} says that the cluster is down")).into());
        }
        SlotMap::of_cluster(cmd("CLUSTER").arg("SLOTS").query(&mut connection)?, node)
    }

    fn client(&self, Host { name, port }: &Host, login: &Login, database: i64) -> RedisResult<Client> {
        let mut settings = RedisConnectionInfo::default().set_db(database).set_skip_set_lib_name();
        settings = login.user.iter().fold(settings, RedisConnectionInfo::set_username);
        settings = login.password.iter().fold(settings, RedisConnectionInfo::set_password);
        let address = match self.url.tls {
            true => ConnectionAddr::TcpTls { host: name.clone(), port: *port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(name.clone(), *port),
        };
        let info = address.into_connection_info()?.set_redis_settings(settings);
        let info = info.set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
        match self.url.tls {
            true => Client::build_with_tls(
                info,
                TlsCertificates { client_tls: None, root_cert: self.ca.as_deref().map(Vec::from) },
            ),
            false => Client::open(info),
        }
    }
}

/// Asks the hosts in turn. If none answers, the error is that of the first.
fn first_answer<T>(hosts: &[Host], ask: impl Fn(&Host) -> RedisResult<T>) -> RedisResult<T> {
    let mut answers = hosts.iter().map(ask);
    answers.next().expect("a URL has a host").or_else(|error| answers.find_map(Result::ok).ok_or(error))
}

fn read_authorities(path: &Path) -> Result<Vec<u8>, Error> {
    let unusable = |why: String| Error::Unusable(format!("ca {}: {why}", path.display()));
    let file = PemFile::read("ca", path).map_err(|error| unusable(error.root_cause().to_string()))?;
    let pem = file.text().as_bytes().to_vec();
    CertificateDer::from_pem_slice(&pem).map_err(|_| unusable("it holds no certificate in PEM".into()))?;
    Ok(pem)
}
