//! An authority of the tests' own, and a certificate from it.

use tempfile::TempDir;

use super::{program, succeed};

/// A temporary folder with the authority in `ca.pem`, and a certificate in `server.pem` with `server.key`.
pub struct Certificates {
    folder: TempDir,
    /// The kind of key, as `openssl req -newkey` takes it.
    key: &'static str,
}

impl Certificates {
    pub const RSA_2048: &str = "rsa:2048";
    pub const P_256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

    /// Makes an authority, and a server certificate for `names` such as `IP:127.0.0.1`.
    pub fn new(names: &str) -> Self {
        Self::with_key(names, Self::RSA_2048)
    }

    pub fn with_key(names: &str, key: &'static str) -> Self {
        let certificates = Self { folder: tempfile::tempdir().unwrap(), key };
        certificates.request("-subj /CN=authority -keyout ca.key -out ca.pem");
        certificates.issue("server", "/CN=server", names);
        certificates
    }

    /// Makes `{stem}.pem` and `{stem}.key`.
    pub fn issue(&self, stem: &str, subject: &str, names: &str) {
        self.request(&format!(
            "-subj {subject} -keyout {stem}.key -out {stem}.pem -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
        ));
    }

    fn request(&self, more: &str) {
        let common = format!("req -x509 -newkey {} -nodes -days 2", self.key);
        succeed(program("openssl").current_dir(self.folder.path()).args(common.split(' ')).args(more.split(' ')));
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }
}
