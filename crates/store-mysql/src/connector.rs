//! Opens a connection to the server: chooses TLS, logs in, and explains a refusal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use mysql::{Conn, DriverError, Opts, OptsBuilder, SslOpts};
use ringgate_config::urls::{MysqlUrl, SslMode};
use ringgate_store::Error;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A NAT or a load balancer forgets a quiet connection after some minutes, and tells neither end.
const KEEPALIVE_MS: u32 = 30_000;
const ACCESS_DENIED: u16 = 1045;
/// The `mysql` crate drops the last byte of the server's challenge if that is zero. An `ed25519` challenge is random,
/// so one login in 256 is denied although the password is right.
const LOGIN_ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct Connector {
    options: Opts,
    mode: SslMode,
    offer: Arc<TlsOffer>,
}

/// What `ssl-mode=preferred` knows of the server. Learning that it lacks TLS takes an abandoned handshake, which the
/// server logs, and after 100 of those with no login between them it blocks the host. So the answer is kept.
#[derive(Default)]
struct TlsOffer {
    is_missing: AtomicBool,
    has_logged_in_since: AtomicBool,
    has_warned: AtomicBool,
}

impl Connector {
    pub fn new(url: &MysqlUrl) -> Result<Self, Error> {
        if let Some(path) = &url.ca {
            let unusable = |why: String| Error::Unusable(format!("ssl-ca {}: {why}", path.display()));
            let bytes = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
            // The crate takes PEM or DER. It passes over an empty file, and would then trust the public authorities
            // alone.
            let first = CertificateDer::from_pem_slice(&bytes).unwrap_or_else(|_| bytes.into());
            rustls::RootCertStore::empty().add(first).map_err(|_| unusable("it holds no certificate".into()))?;
        }
        let tls = SslOpts::default()
            .with_root_cert_path(url.ca.clone())
            .with_danger_accept_invalid_certs(url.tls != SslMode::VerifyIdentity);
        let options = OptsBuilder::new()
            .ip_or_hostname(Some(&url.host.name))
            .tcp_port(url.host.port)
            .socket(url.socket.as_ref())
            // The crate would otherwise switch to the server's Unix socket, and bypass a proxy on the same host.
            .prefer_socket(false)
            .user(url.login.user.as_ref())
            .pass(url.login.password.as_ref())
            .db_name(Some(&url.database))
            .ssl_opts((url.tls != SslMode::Disabled).then_some(tls))
            .tcp_keepalive_time_ms(Some(KEEPALIVE_MS))
            .tcp_connect_timeout(Some(CONNECT_TIMEOUT));
        Ok(Self { options: options.into(), mode: url.tls, offer: Arc::default() })
    }

    /// Makes the next connection ask for TLS again, since the server may have been restarted or replaced.
    pub fn forget_server(&self) {
        if self.offer.has_logged_in_since.swap(false, Relaxed) {
            self.offer.is_missing.store(false, Relaxed);
        }
    }

    /// Opens a connection on which each read and write may take `io_timeout`.
    pub fn connect(&self, io_timeout: Duration) -> Result<Conn, Error> {
        let mut attempts = 1;
        loop {
            match self.log_in(io_timeout) {
                Err(mysql::Error::MySqlError(refusal))
                    if refusal.code == ACCESS_DENIED && attempts < LOGIN_ATTEMPTS =>
                {
                    attempts += 1;
                }
                result => return result.map_err(|error| self.explain(error)),
            }
        }
    }

    fn log_in(&self, io_timeout: Duration) -> mysql::Result<Conn> {
        let options =
            OptsBuilder::from_opts(self.options.clone()).read_timeout(Some(io_timeout)).write_timeout(Some(io_timeout));
        if !self.offer.is_missing.load(Relaxed) {
            match Conn::new(options.clone()) {
                Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if self.mode == SslMode::Preferred => {
                    if !self.offer.has_warned.swap(true, Relaxed) {
                        tracing::warn!(
                            "MySQL offers no TLS, so messages travel to it in the clear. Give it a certificate, or put \
                             ssl-mode=disabled into store.mysql if that is meant"
                        );
                    }
                    self.offer.is_missing.store(true, Relaxed);
                }
                result => return result,
            }
        }
        let connection = Conn::new(options.ssl_opts(None))?;
        self.offer.has_logged_in_since.store(true, Relaxed);
        Ok(connection)
    }

    fn explain(&self, error: mysql::Error) -> Error {
        match &error {
            mysql::Error::MySqlError(refusal) if refusal.code == 1049 => {
                let database = self.options.get_db_name().unwrap_or_default();
                Error::Unusable(format!("there is no such database; make it with CREATE DATABASE `{database}`"))
            }
            mysql::Error::MySqlError(refusal) if [1044, ACCESS_DENIED, 1698, 3159].contains(&refusal.code) => {
                Error::Unusable(format!(
                    "{}; check the user, the password and ssl-mode in store.mysql",
                    refusal.message
                ))
            }
            mysql::Error::DriverError(DriverError::TlsNotSupported) => {
                Error::Unusable("the server offers no TLS, which ssl-mode or ssl-ca in store.mysql asks for".into())
            }
            mysql::Error::DriverError(DriverError::UnknownAuthPlugin(plugin)) => Error::Unusable(format!(
                "the user logs in by {plugin}, which is not supported; give it caching_sha2_password, \
                 mysql_native_password or ed25519"
            )),
            _ => super::errors::store_error(error),
        }
    }
}
