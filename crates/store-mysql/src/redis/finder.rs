//! Finds the Redis server to use: the one in the URL, or the master that its sentinels name.

use std::path::Path;
use std::time::Duration;

use redis::{
    Client, ConnectionAddr, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisError, RedisResult,
    TlsCertificates,
};
use ringgate_auth::pem::PemFile;
use ringgate_config::urls::{Host, Login, RedisUrl};
use ringgate_store::Error;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::connection::connect;

const SENTINEL_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Finder {
    pub url: RedisUrl,
    /// The trusted authorities, in PEM. Without them, the system's are trusted.
    ca: Option<Vec<u8>>,
}

impl Finder {
    pub fn new(url: &RedisUrl) -> Result<Self, Error> {
        Ok(Self { url: url.clone(), ca: url.ca.as_deref().map(read_authorities).transpose()? })
    }

    /// The one server, or the master that the first sentinel to answer names.
    pub fn find(&self) -> RedisResult<Client> {
        let RedisUrl { hosts, login, database, .. } = &self.url;
        let Some(master) = &self.url.master else {
            return self.client(&hosts[0], login, *database);
        };
        let mut asked = hosts.iter().map(|sentinel| self.ask(sentinel, master));
        let first = asked.next().expect("a URL has a host");
        self.client(&first.or_else(|error| asked.find_map(Result::ok).ok_or(error))?, login, *database)
    }

    /// Whether the sentinels now name another master than `server`.
    pub fn has_moved_from(&self, server: &Client) -> bool {
        let address = |server: &Client| server.get_connection_info().addr().to_string();
        self.url.master.is_some() && self.find().is_ok_and(|found| address(&found) != address(server))
    }

    fn ask(&self, sentinel: &Host, master: &str) -> RedisResult<Host> {
        let mut connection = connect(&self.client(sentinel, &self.url.sentinel_login, 0)?, SENTINEL_TIMEOUT)?;
        let found: Option<(String, u16)> =
            redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(master).query(&mut connection)?;
        let unknown =
            || RedisError::from((ErrorKind::InvalidClientConfig, "the sentinel watches no master of that name"));
        found.map(|(name, port)| Host { name, port }).ok_or_else(unknown)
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
            true => Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: self.ca.clone() }),
            false => Client::open(info),
        }
    }
}

fn read_authorities(path: &Path) -> Result<Vec<u8>, Error> {
    let unusable = |why: String| Error::Unusable(format!("ca {}: {why}", path.display()));
    let file = PemFile::read("ca", path).map_err(|error| unusable(error.root_cause().to_string()))?;
    let pem = file.text().as_bytes().to_vec();
    CertificateDer::from_pem_slice(&pem).map_err(|_| unusable("it holds no certificate in PEM".into()))?;
    Ok(pem)
}
