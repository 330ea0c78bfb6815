//! `ringgate doctor`: what this host and the configured servers offer, beside what so many connections need.
//!
//! It changes nothing. It sees the limits of its own process, so it is to be run as the gateway is.

mod disk;
mod etcd;
mod kernel;
mod keys;
mod process;

use std::fmt;

use ringgate_config::Settings;

use super::finding::{Finding, Severity};
use super::stores;

pub struct Diagnosis {
    connections: usize,
    findings: Vec<Finding>,
}

/// Runs all checks for `connections` connections, or for as many as the settings give.
pub fn examine(settings: &Settings, connections: Option<usize>) -> anyhow::Result<Diagnosis> {
    let (connections, mut findings) = process::examine(settings, connections.or(settings.max_connections))?;
    findings.extend(kernel::examine(settings, connections as u64));
    findings.push(disk::examine(&settings.data_dir));
    findings.extend(keys::examine(settings));
    findings.extend(stores::choose(settings).examine());
    findings.extend(etcd::examine(settings)?);
    Ok(Diagnosis { connections, findings })
}

impl Diagnosis {
    pub fn has_failure(&self) -> bool {
        self.count(Severity::Failure) > 0
    }

    fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.trouble.as_ref().is_some_and(|(own, _)| *own == severity)).count()
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { subject, found, needed, trouble } in &self.findings {
            let verdict = match trouble {
                None => "ok",
                Some((Severity::Warning, _)) => "warn",
                Some((Severity::Failure, _)) => "FAIL",
            };
            writeln!(f, "{verdict:<5}{subject:<15}is:    {found}\n{:20}needs: {needed}", "")?;
            trouble.iter().try_for_each(|(_, fix)| writeln!(f, "{:20}fix:   {fix}", ""))?;
        }
        if self.findings.iter().flat_map(|finding| &finding.trouble).any(|(_, fix)| fix.contains("sysctl -w")) {
            writeln!(f, "\nWhat `sysctl -w` sets lasts until a reboot. `sysctl/tune apply` tunes the host for good.")?;
        }
        let (connections, warnings) = (self.connections, self.count(Severity::Warning));
        match self.count(Severity::Failure) {
            0 => write!(f, "\nThis host can hold {connections} connections. Warnings: {warnings}."),
            failures => write!(
                f,
                "\nThis host cannot hold {connections} connections. Failures: {failures}; warnings: {warnings}."
            ),
        }
    }
}
