//! An authority of the tests' own, and a certificate from it.

use tempfile::TempDir;

use super::{program, succeed};

/// `ca.pem`, and `server.pem` with `server.key`.
pub struct Certificates(TempDir);

impl Certificates {
    /// For `names` such as `IP:127.0.0.1`.
    pub fn new(names: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let request = |more: &str| {
            let common = "req -x509 -newkey rsa:2048 -nodes -days 2";
            succeed(program("openssl").current_dir(folder.path()).args(common.split(' ')).args(more.split(' ')))
        };
        request("-subj /CN=authority -keyout ca.key -out ca.pem");
        request(&format!(
            "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
        ));
        Self(folder)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}
