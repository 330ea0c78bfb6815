//! Finds out what io_uring can do here by doing it: sandboxes refuse it at setup, by flag, or by operation.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::{Accepting, Event, Io, Options, Place, Ring, aside};

const PATIENCE: Duration = Duration::from_secs(5);

/// Accepts, receives, sends and cancels on a ring. The error says why io_uring cannot be used.
pub fn probe_uring() -> Result<(), String> {
    aside(|| echo_once(0)).map_err(|error| explain(&error))
}

/// Whether long connections can live in a ring's own file table. The error says why not.
pub fn probe_file_table() -> Result<(), String> {
    let system = nix::sys::utsname::uname().map_err(|error| error.to_string())?;
    let release = system.release().to_string_lossy();
    // Earlier, one pending request on a table's socket keeps every socket closed after it alive, with no FIN.
    if version(&release) < (6, 13) {
        return Err(format!("ring file tables need Linux 6.13, and this is {release}"));
    }
    aside(|| echo_once(1)).map_err(|error| format!("ring file tables do not work: {error}"))
}

/// Before Linux 6.8, a multishot accept that meets a full completion queue loses its connection, or reports a
/// descriptor that is not the connection's.
pub(crate) fn multishot_accept_is_safe() -> bool {
    nix::sys::utsname::uname().is_ok_and(|system| version(&system.release().to_string_lossy()) >= (6, 8))
}

/// Names the usual cause of a ring that cannot be made.
pub fn explain(error: &io::Error) -> String {
    let cause = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EPERM) => "a seccomp profile or kernel.io_uring_disabled forbids io_uring",
        Some(Errno::ENOSYS) => "this kernel or sandbox has no io_uring",
        Some(Errno::ENOMEM) => "the rings do not fit the locked-memory limit (ulimit -l)",
        Some(Errno::EINVAL) => "io_uring lacks features that came with Linux 6.1",
        _ => "io_uring does not work",
    };
    format!("{cause}: {error}")
}

fn version(release: &str) -> (u32, u32) {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

fn echo_once(file_table: u32) -> io::Result<()> {
    let mut ring = Ring::new(Options { entries: 8, buffers: 2, file_table, ..Options::new(Io::Uring) })?;
    // A Unix socket with a name that the kernel picks: it needs no port, no path and no network.
    let listener = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    listener.bind(&SockAddr::unix("")?)?;
    listener.listen(1)?;
    let mut peer = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    peer.set_read_timeout(Some(PATIENCE))?;
    peer.connect(&listener.local_addr()?)?;
    peer.write_all(b"?")?;
    ring.listen(Arc::new(TcpListener::from(OwnedFd::from(listener))));
    ring.set_accepting(Accepting::Freely);

    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        ring.wait(PATIENCE)?;
        while let Some(event) = ring.next_event() {
            match event {
                Event::Accepted(socket) => {
                    ring.attach(0, socket, Place::Ring);
                    ring.set_reading(0, true);
                }
                Event::Received(key, _) => ring.send(key, b"!".to_vec()),
                Event::Flushed(key) => ring.close(key),
                Event::Released(..) => return peer.read_exact(&mut [0]),
                Event::AcceptFailed(error) | Event::Broken(_, error) => return Err(error),
                Event::Ended(_) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Event::Recalled(..) => unreachable!("no send is called back"),
            }
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernel_versions_compare_as_numbers() {
        assert_eq!(super::version("6.1.0-28-amd64"), (6, 1));
        assert_eq!(super::version("6.13-rc1"), (6, 13));
        assert!(super::version("6.8.0") < (6, 13) && super::version("7.0") > (6, 13));
    }
}
