//! PEM files as people save and join them, and what the certificates in them say.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use humantime::format_rfc3339_seconds;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

/// The content of a PEM file. No error quotes it and it has no `Debug`, since it may hold a private key.
#[derive(Clone, PartialEq)]
pub struct PemFile {
    /// The setting and the path, for errors.
    name: String,
    text: String,
}

/// What a server's certificate says of itself.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    /// The first host name in the certificate that has no wildcard.
    pub host: Option<String>,
}

impl PemFile {
    /// Each `-----BEGIN` is put at the start of a line, where parsers look for it. They pass over a block in silence if
    /// it is indented, follows a byte-order mark, or was joined by `cat` to a file without a final line break.
    pub fn read(setting: &str, path: &Path) -> anyhow::Result<Self> {
        let name = format!("{setting} {}", path.display());
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
        ensure!(!bytes.contains(&0), "{name} is not PEM text; convert DER with openssl, and save UTF-16 as UTF-8");
        let text = String::from_utf8_lossy(&bytes).replace("-----BEGIN ", "\n-----BEGIN ");
        let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
        Ok(Self { name, text: lines.flat_map(|line| [line, "\n"]).collect() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// All of the file's certificates, and at least one.
    pub fn certificates(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let name = &self.name;
        let found: Vec<_> = CertificateDer::pem_slice_iter(self.text.as_bytes()).map_while(Result::ok).collect();
        ensure!(!found.is_empty(), "{name} holds no whole PEM certificates");
        let boundaries = self.text.lines().filter(|line| line.contains("--") && line.contains(" CERTIFICATE"));
        ensure!(
            boundaries.filter(|line| !line.contains("REQUEST")).count() == 2 * found.len(),
            "{name} holds a damaged certificate; each must be base64 between -----BEGIN CERTIFICATE----- and \
             -----END CERTIFICATE-----"
        );
        Ok(found)
    }

    /// The first certificate, which in a chain is the server's own.
    pub fn leaf(&self) -> anyhow::Result<Leaf> {
        Leaf::parse(&self.certificates()?[0]).with_context(|| format!("{} cannot be used", self.name))
    }
}

impl Leaf {
    pub fn parse(der: &[u8]) -> anyhow::Result<Self> {
        // The raw profile takes what TLS clients take, such as a serial number that is too long.
        let certificate = CertificateInner::<Raw>::from_der(der).context("the certificate is not X.509")?;
        let fields = certificate.tbs_certificate();
        let names = fields.get_extension::<SubjectAltName>().ok().flatten().into_iter().flat_map(|(_, names)| names.0);
        let mut hosts = names.filter_map(|name| match name {
            GeneralName::DnsName(host) => Some(host.to_string()),
            _ => None,
        });
        Ok(Self {
            not_before: fields.validity().not_before.to_system_time(),
            not_after: fields.validity().not_after.to_system_time(),
            host: hosts.find(|host| !host.contains('*')),
        })
    }

    /// Checks that the certificate is valid at `now`. The error completes a sentence that begins with "the
    /// certificate".
    pub fn check_dates(&self, now: SystemTime) -> Result<(), String> {
        if now > self.not_after {
            Err(format!("expired at {}", format_rfc3339_seconds(self.not_after)))
        } else if now < self.not_before {
            Err(format!("is not valid until {}", format_rfc3339_seconds(self.not_before)))
        } else {
            Ok(())
        }
    }

    /// Certificates are usually renewed with a third of their time left, so a tenth means that renewal has failed.
    pub fn is_nearly_expired(&self, now: SystemTime) -> bool {
        let until_expiry = |from| self.not_after.duration_since(from).unwrap_or(Duration::ZERO);
        until_expiry(now) < until_expiry(self.not_before) / 10
    }
}
