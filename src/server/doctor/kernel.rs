//! The kernel's settings and memory. `sysctl/90-ringgate.conf` satisfies them all for a million connections.

use std::io::ErrorKind::AddrInUse;
use std::net::{SocketAddr, TcpListener};

use super::Finding;
use crate::config::Settings;
use crate::server::door;

/// A socket's in the kernel and a connection's in the gateway; and the store's caches and memtables.
const CONNECTION_BYTES: u64 = 5000;
const OTHER_BYTES: u64 = 512 << 20;
const MOST_BACKLOG: u64 = 65_535;

/// One setting that must be at least so high. Of one with several numbers, the last counts.
struct Demand {
    subject: &'static str,
    name: &'static str,
    least: u64,
    reason: &'static str,
}

pub fn examine(settings: &Settings, connections: u64) -> Vec<Finding> {
    let mut findings = vec![memory(connections)];
    findings.extend(
        [("listen", settings.listen), ("admin", settings.admin)].map(|(name, address)| port(settings, name, address)),
    );
    findings.extend(demands(connections).map(|demand| demand.examine(connections)));
    findings
}

/// `None` where the kernel or the namespace has no such setting.
pub fn read_sysctl(name: &str) -> Option<Vec<u64>> {
    read_numbers(&format!("/proc/sys/{}", name.replace('.', "/")))
}

fn demands(connections: u64) -> [Demand; 5] {
    let (demand, crowd) =
        (|subject, name, least, reason| Demand { subject, name, least, reason }, (connections / 4).min(MOST_BACKLOG));
    [
        demand("all files", "fs.file-max", connections + connections / 8, "a socket counts wherever its descriptor is"),
        demand("backlog", "net.core.somaxconn", crowd, "for a crowd that comes back at once"),
        demand("handshakes", "net.ipv4.tcp_max_syn_backlog", crowd, "for the same crowd"),
        demand("TCP memory", "net.ipv4.tcp_mem", connections * 3 / 2, "in pages, for a burst to everyone"),
        demand("tracking", "net.netfilter.nf_conntrack_max", connections * 2, "a full table drops packets in silence"),
    ]
}

impl Demand {
    fn examine(self, connections: u64) -> Finding {
        let (Self { subject, name, least, reason }, values) = (&self, read_sysctl(self.name));
        let needed = format!("{least}: {reason}");
        let Some(&value) = values.as_ref().and_then(|values| values.last()) else {
            return Finding::new(subject, format!("there is no {name} here"), needed);
        };
        let fix = match *name {
            "net.ipv4.tcp_mem" => format!("sysctl -w {name}='{} {} {least}'", least / 2, least * 2 / 3),
            _ => format!("sysctl -w {name}={least}"),
        };
        // The module counts nothing until a firewall rule asks for it.
        let is_tracking = || read_sysctl("net.netfilter.nf_conntrack_count").is_some_and(|count| count[0] > 0);
        let is_hard = *name == "fs.file-max" || name.contains("conntrack") && is_tracking();
        Finding::new(subject, format!("{name} = {value}"), needed)
            .fail_if(is_hard && value < connections, &fix)
            .warn_if(value < *least, &fix)
    }
}

fn memory(connections: u64) -> Finding {
    let of_host = std::fs::read_to_string("/proc/meminfo").ok().and_then(|text| {
        text.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok())
    });
    let group = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = std::path::Path::new(group.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/"));
    let limits =
        group.ancestors().filter_map(|group| read_numbers(&format!("/sys/fs/cgroup{}/memory.max", group.display())));
    let bytes = limits.map(|limit| limit[0]).chain(of_host.map(|kib| kib * 1024)).min().unwrap_or(u64::MAX);
    let for_sockets = connections * CONNECTION_BYTES;
    let (needed_mib, fix) = ((for_sockets + OTHER_BYTES) >> 20, "a larger host or memory limit, or fewer connections");
    Finding::new(
        "memory",
        format!("{} MiB", bytes >> 20),
        format!("{needed_mib} MiB, with the kernel's share and without TLS"),
    )
    .fail_if(bytes < for_sockets, fix)
    .warn_if(bytes < for_sockets + OTHER_BYTES, fix)
}

fn port(settings: &Settings, setting: &str, address: SocketAddr) -> Finding {
    let range = read_sysctl("net.ipv4.ip_local_port_range").and_then(|range| Some(*range.first()?..=*range.last()?));
    let each = range
        .clone()
        .map(|range| format!("; one address of a proxy or a load generator makes {} connections", range.count()));
    let needed = format!("an address that is free{}", each.filter(|_| setting == "listen").unwrap_or_default());
    let (found, fix) = match TcpListener::bind(address) {
        Ok(_) => ("is free".into(), None),
        Err(error) if error.kind() == AddrInUse && door::is_open(&settings.data_dir) => {
            ("is in use, and a gateway is running".into(), None)
        }
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => (
            "is not allowed".into(),
            Some("AmbientCapabilities=CAP_NET_BIND_SERVICE in the unit, or a port above 1023".into()),
        ),
        Err(error) => {
            (format!("cannot be used: {error}"), Some(format!("stop what has it, or set another with --{setting}")))
        }
    };
    let reserved = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_reserved_ports").unwrap_or_default();
    let is_at_risk = reserved.trim().is_empty() && range.is_some_and(|range| range.contains(&address.port().into()));
    Finding::new("port", format!("{setting} {address} {found}"), needed)
        .fail_if(fix.is_some(), fix.unwrap_or_default())
        .warn_if(
            is_at_risk,
            format!(
                "sysctl -w net.ipv4.ip_local_reserved_ports={}, or an outgoing connection may take it",
                address.port()
            ),
        )
}

fn read_numbers(path: &str) -> Option<Vec<u64>> {
    let text = std::fs::read_to_string(path).ok()?;
    text.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::capacity::open_files_for;

    #[test]
    fn the_files_that_come_with_the_gateway_satisfy_a_million() {
        let files =
            [include_str!("../../../sysctl/90-ringgate.conf"), include_str!("../../../deploy/ringgate.service")];
        let value = |name: &str| {
            let line =
                files.iter().flat_map(|file| file.lines()).find(|line| line.trim_start_matches('-').starts_with(name));
            line.unwrap_or_else(|| panic!("{name}")).rsplit([' ', '=']).next().unwrap().parse::<u64>().unwrap()
        };
        // Its default follows the memory, and is far above what that could hold.
        let set = demands(1_000_000).into_iter().filter(|demand| demand.name != "fs.file-max");
        set.for_each(|Demand { name, least, .. }| assert!(value(name) >= least, "{name}"));
        assert!([open_files_for(1_000_000) as u64, value("LimitNOFILE"), value("fs.nr_open")].is_sorted());
    }
}
