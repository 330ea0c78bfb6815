//! Settings: flags over the environment over a file over the defaults, parsed into types.

pub mod addresses;
pub mod secret;
pub mod urls;
pub mod values;

mod callbacks;
mod cluster;
mod given;
mod keys;
mod layers;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ringgate_auth::pem::PemFile;
use ringgate_auth::{PublicKey, Tokens};
use ringgate_core::ledger::Periods;
use ringgate_core::transport::PlainFrom;
use ringgate_protocol::framing::MAX_BODY_BYTES;
use ringgate_ring::Io;

pub use callbacks::{Callbacks, Hooks, Transactions};
pub use cluster::Cluster;
pub use layers::Layers;
use secret::{Secret, SecretFile};
use urls::{EtcdUrl, MysqlUrl, RedisUrl};

/// Settings that cannot be used. The text says where they are wrong and what would be right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

#[derive(Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub data_dir: PathBuf,
    pub max_connections: Option<usize>,
    pub workers: Option<usize>,
    /// `None` is `auto`.
    pub io: Option<Io>,
    pub auth: Auth,
    pub heartbeat: Heartbeat,
    pub delivery: Delivery,
    pub limits: Limits,
    pub store: Store,
    pub tls: Option<TlsFiles>,
    pub plain_from: PlainFrom,
    pub proxies: Vec<ipnet::IpNet>,
    pub hooks: Hooks,
    pub callbacks: Callbacks,
    pub transactions: Transactions,
    pub ids: Ids,
    pub cluster: Cluster,
    pub ring: Ring,
    pub log: Log,
}

#[derive(Debug)]
pub struct Auth {
    pub secret: Option<Secret>,
    pub api_key: Option<Secret>,
    pub public_key: Option<PathBuf>,
    pub jwks_url: Option<reqwest::Url>,
    pub issuer: Option<String>,
    pub audience: Option<String>,
}

#[derive(Debug)]
pub struct Heartbeat {
    pub interval: Duration,
    pub timeout: Duration,
    pub retry_interval: Duration,
    pub retries: u32,
    pub websocket_ping: Duration,
}

#[derive(Debug)]
pub struct Delivery {
    pub window: u32,
    pub resend_after: Duration,
}

#[derive(Debug)]
pub struct Limits {
    pub hello_timeout: Duration,
    pub body: usize,
    pub rate: u32,
    pub burst: u32,
    pub devices: usize,
    pub group_members: usize,
    pub buffered: usize,
}

#[derive(Debug)]
pub struct Store {
    pub mysql: Option<MysqlUrl>,
    pub redis: Option<RedisUrl>,
    pub retention: Periods,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug)]
pub struct Ids {
    pub step: u64,
}

#[derive(Debug)]
pub struct Ring {
    pub entries: u32,
    pub buffers: u16,
    pub gather: Duration,
}

#[derive(Debug)]
pub struct Log {
    pub level: tracing::Level,
    pub json: bool,
}

pub const MAX_WORKERS: usize = 1024;

impl Settings {
    pub fn parse(layers: &Layers) -> Result<Self, Error> {
        use tracing::Level;
        use values::*;

        let io = [("auto", None), ("uring", Some(Io::Uring)), ("epoll", Some(Io::Epoll))];
        let levels = [("error", Level::ERROR), ("warn", Level::WARN), ("info", Level::INFO), ("debug", Level::DEBUG)];
        let store = Store {
            mysql: layers.optional("store.mysql", MysqlUrl::parse)?,
            redis: layers.optional("store.redis", RedisUrl::parse)?,
            retention: Periods {
                messages: layers.optional("store.retention", retention)?,
                inbox: layers.optional("store.inbox_retention", retention)?,
            },
            timeout: layers.get("store.timeout", duration)?,
        };
        let tls = match (layers.optional("tls.cert", path)?, layers.optional("tls.key", path)?) {
            (Some(cert), Some(key)) => Some(TlsFiles { cert, key }),
            (None, None) => None,
            _ => return Err(Error("set both tls.cert and tls.key; they may name the same file".into())),
        };
        let plain_from = match layers.optional("tls.required", switch)? {
            Some(true) => PlainFrom::Nowhere,
            None if tls.is_some() => PlainFrom::LoopbackAndProxies,
            Some(false) | None => PlainFrom::Anywhere,
        };
        let settings = Self {
            listen: layers.get("listen", address)?,
            admin: layers.get("admin", address)?,
            data_dir: layers.get("data_dir", path)?,
            max_connections: layers.optional("max_connections", number(1..=1_000_000_000))?,
            workers: layers.optional("workers", number(1..=MAX_WORKERS))?,
            io: layers.get("io", one_of(&io))?,
            auth: Auth {
                secret: layers.optional("auth.secret", Secret::parse)?,
                api_key: layers.optional("auth.api_key", Secret::parse_for_header)?,
                public_key: layers.optional("auth.public_key", path)?,
                jwks_url: layers.optional("auth.jwks_url", addresses::check_url)?,
                issuer: layers.optional("auth.issuer", text)?,
                audience: layers.optional("auth.audience", text)?,
            },
            heartbeat: Heartbeat {
                interval: layers.get("heartbeat.interval", duration)?,
                timeout: layers.get("heartbeat.timeout", duration)?,
                retry_interval: layers.get("heartbeat.retry_interval", duration)?,
                retries: layers.get("heartbeat.retries", number(0..=1000))?,
                websocket_ping: layers.get("heartbeat.websocket_ping", duration)?,
            },
            delivery: Delivery {
                window: layers.get("delivery.window", number(1..=65_536))?,
                resend_after: layers.get("delivery.resend_after", duration)?,
            },
            limits: Limits {
                hello_timeout: layers.get("limits.hello_timeout", duration)?,
                body: layers.get("limits.body", size(1..=MAX_BODY_BYTES))?,
                rate: layers.get("limits.rate", number(0..=1_000_000_000))?,
                burst: layers.get("limits.burst", number(1..=1_000_000_000))?,
                devices: layers.get("limits.devices", number(1..=10_000))?,
                group_members: layers.get("limits.group_members", number(1..=10_000))?,
                buffered: layers.get("limits.buffered", size(1 << 20..=1 << 40))?,
            },
            store,
            tls,
            plain_from,
            proxies: layers.optional("proxy.trusted", networks)?.unwrap_or_default(),
            hooks: Hooks::parse(layers)?,
            callbacks: Callbacks::parse(layers)?,
            transactions: Transactions::parse(layers)?,
            ids: Ids { step: layers.get("ids.step", number(1..=1_000_000))? },
            cluster: Cluster::parse(layers)?,
            ring: Ring {
                entries: layers.get("ring.entries", power_of_two(2..=8192))?,
                buffers: layers.get("ring.buffers", power_of_two(2..=32_768))? as u16,
                gather: layers.get("ring.gather", values::moment)?,
            },
            log: Log {
                level: layers.get("log.level", one_of(&levels))?,
                json: layers.get("log.format", one_of(&[("text", false), ("json", true)]))?,
            },
        };
        settings.conflict().map_or(Ok(settings), |conflict| Err(Error(conflict.into())))
    }

    /// Those of `auth.public_key`.
    pub fn public_keys(&self) -> Result<Vec<PublicKey>, Error> {
        let Some(path) = &self.auth.public_key else {
            return Ok(Vec::new());
        };
        let file = PemFile::read("auth.public_key", path).map_err(|error| Error(format!("{error:#}")))?;
        let keys = PublicKey::from_pem(file.text());
        keys.map_err(|why| Error(format!("auth.public_key {}: {why}", path.display())))
    }

    /// Signs and verifies with the configured secret, or else the one in the data folder.
    pub fn tokens(&self) -> Result<Tokens, Error> {
        let Auth { issuer, audience, .. } = &self.auth;
        Ok(Tokens::new(self.token_secret()?.as_str().as_bytes(), issuer.clone(), audience.clone()))
    }

    /// The configured one, or else the one in the data folder.
    pub fn api_key(&self) -> Result<Secret, Error> {
        self.auth.api_key.clone().map_or_else(|| SecretFile::API_KEY.read(&self.data_dir), Ok)
    }

    /// The bytes that sign callbacks, likewise.
    pub fn hook_key(&self) -> Result<Vec<u8>, Error> {
        let secret = self.hooks.secret.clone().map_or_else(|| SecretFile::HOOKS.read(&self.data_dir), Ok)?;
        Ok(secret.webhook_key().expect("it was parsed as one"))
    }

    /// Of the token secret, the API key and the callbacks' secret, for gateways to compare.
    pub fn secret_digests(&self) -> Result<[u64; 3], Error> {
        let secrets = [self.token_secret()?.as_str().into(), self.api_key()?.as_str().into(), self.hook_key()?];
        let digest = |secret: Vec<u8>| secret::derive(&secret, "ringgate: compared by gateways");
        Ok(secrets.map(|secret| u64::from_be_bytes(*digest(secret).first_chunk().expect("it is longer"))))
    }

    /// For what cannot do without it.
    pub fn etcd(&self) -> Result<&[EtcdUrl], Error> {
        let endpoints = Some(&self.cluster.etcd[..]).filter(|endpoints| !endpoints.is_empty());
        endpoints.ok_or_else(|| Error("set cluster.etcd, where the gateways list themselves".into()))
    }

    /// Makes the secrets that are not configured and not yet in the data folder. The caller holds the folder's lock.
    pub fn create_secrets(&self) -> std::io::Result<()> {
        // So a fleet that has no use for it need not be given one.
        let shared = self.auth.secret.as_ref().filter(|_| self.store.mysql.is_some());
        let shared = shared.map(|secret| secret::derive(secret.as_str().as_bytes(), "ringgate: signs callbacks"));
        let files = [
            (&self.auth.secret, SecretFile::TOKENS, None),
            (&self.auth.api_key, SecretFile::API_KEY, None),
            (&self.hooks.secret, SecretFile::HOOKS, shared),
        ];
        let mut unset = files.into_iter().filter(|(set, ..)| set.is_none());
        unset.try_for_each(|(_, file, bytes)| file.create_if_missing(&self.data_dir, bytes))
    }

    fn token_secret(&self) -> Result<Secret, Error> {
        self.auth.secret.clone().map_or_else(|| SecretFile::TOKENS.read(&self.data_dir), Ok)
    }

    fn conflict(&self) -> Option<&'static str> {
        let Self { store, auth, .. } = self;
        if store.redis.is_some() && store.mysql.is_none() {
            Some("store.redis is a cache beside MySQL; set store.mysql too, or unset store.redis")
        } else if auth.jwks_url.is_some() && (auth.issuer.is_none() || auth.audience.is_none()) {
            Some(
                "auth.jwks_url needs auth.issuer and auth.audience, or the provider's tokens for any other app would pass",
            )
        } else if self.plain_from == PlainFrom::Nowhere && self.tls.is_none() {
            Some("tls.required needs tls.cert and tls.key")
        } else {
            None
        }
    }

    /// Where a client on the gateway's own machine finds it.
    pub fn local_address(&self) -> SocketAddr {
        locally(self.listen)
    }

    pub fn local_admin(&self) -> SocketAddr {
        locally(self.admin)
    }
}

fn locally(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
        SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, any.port()).into(),
        address => address,
    }
}
