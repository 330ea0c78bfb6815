//! The kernel's settings and memory. `sysctl/90-ringgate.conf` satisfies them all for a million connections.

use std::io::ErrorKind::AddrInUse;
use std::net::{SocketAddr, TcpListener};

use ringgate_config::Settings;
use ringgate_ring::host::numbers_in;

use crate::server::finding::Finding;
use crate::server::upgrade_socket;

/// The memory that each connection takes in the kernel and the gateway, and what the store takes besides.
const CONNECTION_BYTES: u64 = 5000;
const OTHER_BYTES: u64 = 512 << 20;
const MOST_BACKLOG: u64 = 65_535;

/// A kernel setting and its least acceptable value. If the setting has several numbers, the last counts.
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

/// Reads a kernel setting's numbers. Returns `None` if the kernel or the namespace has no such setting.
pub fn read_sysctl(name: &str) -> Option<Vec<u64>> {
    Some(numbers_in(&format!("/proc/sys/{}", name.replace('.', "/")), "")).filter(|numbers| !numbers.is_empty())
}

/// Returns how many connections the memory allows, up to the million that `sysctl/` provides for.
pub fn most_connections() -> usize {
    (memory_bytes().saturating_sub(OTHER_BYTES) / CONNECTION_BYTES).clamp(1, 1_000_000) as usize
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

/// Returns the host's memory, or the lower limit of a cgroup.
fn memory_bytes() -> u64 {
    let of_host = numbers_in("/proc/meminfo", "MemTotal:").pop().map(|kib| kib * 1024);
    let group = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = std::path::Path::new(group.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/"));
    let limits =
        group.ancestors().flat_map(|group| numbers_in(&format!("/sys/fs/cgroup{}/memory.max", group.display()), ""));
    limits.chain(of_host).min().unwrap_or(u64::MAX)
}

fn memory(connections: u64) -> Finding {
    let (bytes, for_sockets) = (memory_bytes(), connections * CONNECTION_BYTES);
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
        Err(error) if error.kind() == AddrInUse && upgrade_socket::exists(&settings.data_dir) => {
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
    let is_at_risk = |port: &u16| {
        range.as_ref().is_some_and(|range| range.contains(&(*port).into())) && !is_listed(*port, reserved.trim())
    };
    // The advice lists both ports, since the setting is written whole.
    let at_risk = [settings.listen.port(), settings.admin.port()].into_iter().filter(is_at_risk);
    let list: Vec<_> =
        reserved.split_whitespace().map(Into::into).chain(at_risk.map(|port| port.to_string())).collect();
    let reserve =
        format!("sysctl -w net.ipv4.ip_local_reserved_ports={}, or an outgoing connection may take it", list.join(","));
    Finding::new("port", format!("{setting} {address} {found}"), needed)
        .fail_if(fix.is_some(), fix.unwrap_or_default())
        .warn_if(is_at_risk(&address.port()), reserve)
}

/// Tells whether `port` is in a list such as `80,7700-7709`.
fn is_listed(port: u16, list: &str) -> bool {
    list.split(',').any(|item| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        first
            .parse()
            .ok()
            .zip(last.parse().ok())
            .is_some_and(|(first, last): (u16, u16)| (first..=last).contains(&port))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::capacity::open_files_for;

    #[test]
    fn a_port_is_reserved_only_if_the_list_has_it() {
        assert_eq!([80, 81, 7705].map(|port| is_listed(port, "80,7700-7709")), [true, false, true]);
        assert!(!is_listed(80, ""));
    }

    #[test]
    fn the_files_that_come_with_the_gateway_satisfy_a_million() {
        let files =
            [include_str!("../../../sysctl/90-ringgate.conf"), include_str!("../../../deploy/ringgate.service")];
        let value = |name: &str| {
            let line =
                files.iter().flat_map(|file| file.lines()).find(|line| line.trim_start_matches('-').starts_with(name));
            line.unwrap_or_else(|| panic!("{name}")).rsplit([' ', '=']).next().unwrap().parse::<u64>().unwrap()
        };
        // The default of fs.file-max follows the memory, and is far above what that memory could serve.
        let set = demands(1_000_000).into_iter().filter(|demand| demand.name != "fs.file-max");
        set.for_each(|Demand { name, least, .. }| assert!(value(name) >= least, "{name}"));
        assert!([open_files_for(1_000_000) as u64, value("LimitNOFILE"), value("fs.nr_open")].is_sorted());
    }
}
