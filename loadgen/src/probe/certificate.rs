//! The dates of the gateway's certificate. The script alone would miss them: it may run without TLS, and with TLS it
//! trusts the certificate in `tls.cert` whatever its dates.

use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use ringgate_auth::pem::{Leaf, PemFile};
use ringgate_auth::pinning;
use rustls::ClientConnection;

use crate::target::Target;

/// Checks the certificate that a handshake gets, and the one in `file`, which the gateway may be refusing.
pub fn check(target: &Target, file: &Path, timeout: Duration) -> anyhow::Result<()> {
    let now = SystemTime::now();
    let served = fetch(target, timeout).with_context(|| format!("no TLS handshake with {target}"))?;
    served.check_dates(now).map_err(|lapse| anyhow!("the certificate that the gateway serves {lapse}"))?;
    // The file is often for the gateway's user alone. What clients get has been checked all the same.
    let Ok(pem) = PemFile::read("tls.cert", file) else {
        return Ok(());
    };
    pem.leaf()?.check_dates(now).map_err(|lapse| anyhow!("the certificate in tls.cert {} {lapse}", file.display()))
}

/// Any certificate is accepted, since nothing is sent on this connection.
fn fetch(target: &Target, timeout: Duration) -> anyhow::Result<Leaf> {
    let mut stream = TcpStream::connect_timeout(&target.address, timeout)?;
    stream.set_read_timeout(Some(timeout))?;
    let mut connection = ClientConnection::new(pinning::client_config(|_| Ok(()))?, target.address.ip().into())?;
    connection.complete_io(&mut stream)?;
    connection.send_close_notify();
    _ = connection.write_tls(&mut stream);
    Leaf::parse(connection.peer_certificates().and_then(<[_]>::first).context("it gave no certificate")?)
}
