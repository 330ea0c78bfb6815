//! An authority of the tests' own, and a certificate from it.

use tempfile::TempDir;

use super::{program, succeed};

/// A temporary folder with the authority in `ca.pem`, and a certificate in `server.pem` with `server.key`.
pub struct Certificates(TempDir);

impl Certificates {
    /// Makes an authority, and a server certificate for `names` such as `IP:127.0.0.1`.
    pub fn new(names: &str) -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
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
        let common = "req -x509 -newkey rsa:2048 -nodes -days 2";
        succeed(program("openssl").current_dir(self.0.path()).args(common.split(' ')).args(more.split(' ')));
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}
