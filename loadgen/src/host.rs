//! Checks that this host can hold the connections, and spreads them over source addresses and rings.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use ringgate_ring::host::{MAX_FILE_TABLE, numbers_in, raise_open_file_limit, usable_cores};
use ringgate_ring::{Io, Options};

use crate::transport::Route;

const FIRST_LOOPBACK_SOURCE: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);
/// The size of Linux's default range of local ports, for when the real range cannot be read.
const DEFAULT_PORTS: usize = 28_232;
/// The memory of one end of an idle connection in the kernel. The next constant is that of one client in this process.
const SOCKET_BYTES: u64 = 4800;
const CLIENT_BYTES: u64 = 1500;
/// The memory of one end of a TLS session. A WebSocket adds nothing to speak of.
const TLS_BYTES: u64 = 6000;
const OTHER_DESCRIPTORS: usize = 16;

pub struct Layout {
    /// The target that the source addresses were chosen for.
    target: SocketAddr,
    /// The local addresses to connect from. If there are none, the kernel chooses.
    pub sources: Vec<IpAddr>,
    pub threads: usize,
    pub ring: Options,
}

impl Layout {
    /// Returns the address that `user` connects from. `None` leaves it to the kernel, as for a listed gateway that the
    /// planned addresses cannot reach.
    pub fn source(&self, user: u32, target: SocketAddr) -> Option<IpAddr> {
        let source = *self.sources.get(user as usize % self.sources.len().max(1))?;
        let fits = source.is_ipv4() == target.is_ipv4() && (!source.is_loopback() || target.ip().is_loopback());
        (fits || target == self.target).then_some(source)
    }
}

pub fn lay_out(
    connections: usize,
    route: &Route,
    sources: Vec<IpAddr>,
    threads: Option<usize>,
    io: Option<Io>,
    spare_files_a_thread: usize,
) -> anyhow::Result<Layout> {
    check_memory(connections as u64, route)?;
    let sources = choose_sources(connections, route.target.address, sources)?;
    let (threads, ring) = choose_rings(connections, threads, choose_io(io)?, spare_files_a_thread)?;
    Ok(Layout { target: route.target.address, sources, threads, ring })
}

fn check_memory(connections: u64, route: &Route) -> anyhow::Result<()> {
    let sockets = if route.target.address.ip().is_loopback() { 2 } else { 1 };
    let end_bytes = SOCKET_BYTES + if route.transport.has_tls() { TLS_BYTES } else { 0 };
    let needed = connections * (sockets * end_bytes + CLIENT_BYTES);
    let available = numbers_in("/proc/meminfo", "MemAvailable:").first().map_or(u64::MAX, |kib| kib * 1024);
    ensure!(
        needed <= available,
        "{connections} connections need about {} of memory, and {} is available",
        ByteSize(needed),
        ByteSize(available)
    );
    Ok(())
}

fn choose_sources(connections: usize, target: SocketAddr, given: Vec<IpAddr>) -> anyhow::Result<Vec<IpAddr>> {
    let ports = match numbers_in("/proc/sys/net/ipv4/ip_local_port_range", "")[..] {
        [first, last] => (last - first + 1) as usize,
        _ => DEFAULT_PORTS,
    };
    if given.is_empty() && target.is_ipv4() && target.ip().is_loopback() {
        // The kernel's search for a free port slows down sharply once half of an address's ports are taken.
        let count = connections.div_ceil(ports.div_ceil(3)) as u32;
        return Ok((0..count).map(|index| Ipv4Addr::from(FIRST_LOOPBACK_SOURCE.to_bits() + index).into()).collect());
    }
    for source in &given {
        ensure!(source.is_ipv4() == target.is_ipv4(), "--source {source} is not of the same IP version as {target}");
        TcpListener::bind((*source, 0)).with_context(|| format!("--source {source} is not an address of this host"))?;
    }
    ensure!(
        connections <= ports * given.len().max(1),
        "{connections} connections need {} source addresses, at {ports} ports each; name them with --source, or widen \
         net.ipv4.ip_local_port_range",
        connections.div_ceil(ports)
    );
    Ok(given)
}

fn choose_io(asked: Option<Io>) -> anyhow::Result<Io> {
    if asked == Some(Io::Epoll) {
        return Ok(Io::Epoll);
    }
    match (ringgate_ring::probe_uring(), asked) {
        (Ok(()), _) => Ok(Io::Uring),
        (Err(why), Some(_)) => bail!("io is uring, but {why}"),
        (Err(why), None) => {
            ringgate_command::tell(format_args!("using epoll, because {why}"));
            Ok(Io::Epoll)
        }
    }
}

fn choose_rings(
    connections: usize,
    asked_threads: Option<usize>,
    io: Io,
    spare_files_a_thread: usize,
) -> anyhow::Result<(usize, Options)> {
    let open_files = raise_open_file_limit().context("cannot read the open-file limit")?;
    let threads = asked_threads.unwrap_or(usable_cores().div_ceil(2)).min(connections);
    let options = |threads: usize, file_table: usize| Options {
        file_table: file_table as u32,
        sockets: connections.div_ceil(threads),
        ..Options::new(io)
    };
    // A client that reconnects holds its old socket for a turn.
    let needed = connections + connections / 16 + (2 + spare_files_a_thread) * threads + OTHER_DESCRIPTORS;
    if needed <= open_files {
        return Ok((threads, options(threads, 0)));
    }
    let tables =
        if io == Io::Uring { ringgate_ring::probe_file_table() } else { Err("epoll has no file tables".into()) };
    if let Err(why) = tables {
        bail!(
            "{connections} connections need an open-file limit of {needed}, and it is {open_files} ({why}); raise it"
        );
    }
    let table = open_files.min(MAX_FILE_TABLE);
    let rings = connections.div_ceil(table - table / 16);
    ensure!(
        asked_threads.is_none_or(|asked| asked >= rings)
            && (4 + spare_files_a_thread) * rings + OTHER_DESCRIPTORS <= open_files,
        "{connections} connections need {rings} threads under the open-file limit of {open_files}; raise --threads or \
         the limit"
    );
    let threads = threads.max(rings);
    Ok((threads, options(threads, table)))
}
