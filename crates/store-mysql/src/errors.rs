//! Turns what goes wrong with the server into the store's errors.

use std::io;

use ringgate_store::Error;

/// A row that changed since it was read, a duplicate key, a deadlock, a [check](super::transaction) that has failed, a
/// commit that Group Replication has rolled back, and TiDB's two write conflicts.
const CONFLICTS: [u16; 7] = [1020, 1062, 1213, 1690, 3101, 8002, 9007];

/// Converts an error of the MySQL client into the store's.
pub fn store_error(error: mysql::Error) -> Error {
    let text = match error {
        // The texts of these errors can quote users' ids.
        mysql::Error::MySqlError(refusal) if CONFLICTS.contains(&refusal.code) => {
            let what = if refusal.code == 1062 { "a row is there already" } else { "another writer was in the way" };
            return Error::Conflict(format!("{what} (MySQL error {})", refusal.code));
        }
        mysql::Error::MySqlError(refusal) => format!("MySQL error {}: {}", refusal.code, refusal.message),
        mysql::Error::IoError(error) => describe(&error),
        mysql::Error::CodecError(error) => {
            match std::error::Error::source(&error).and_then(|cause| cause.downcast_ref()) {
                Some(cause) => describe(cause),
                None => format!("MySQL: {error}"),
            }
        }
        mysql::Error::DriverError(error) => format!("MySQL: {error}"),
        other => format!("MySQL: {other}"),
    };
    Error::Io(io::Error::other(text))
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "MySQL did not answer in time".into(),
        _ if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => {
            format!("TLS with MySQL failed: {error}; check ssl-mode and ssl-ca in store.mysql")
        }
        _ => format!("MySQL: {error}"),
    }
}
