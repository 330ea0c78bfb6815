//! What the host allows this process: open files, CPUs, and what else the kernel says.

use std::io;

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

/// The kernel's cap on a ring's file table, whatever the open-file limit.
pub const MAX_FILE_TABLE: usize = 1 << 20;

/// This niceness gives a thread about a tenth of an ordinary thread's weight.
const NICENESS: i32 = 10;
const THIS_THREAD: Pid = Pid::from_raw(0);

/// Raises the soft open-file limit to the hard one, and returns the limit now in force.
pub fn raise_open_file_limit() -> io::Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let limit = if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok() { hard } else { soft };
    Ok(usize::try_from(limit).unwrap_or(usize::MAX))
}

/// How many cores this process can keep busy, by its CPU set and its cgroup's quota.
pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The CPUs that this thread may run on.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
}

pub fn pin_this_thread(cpu: usize) -> io::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)?;
    Ok(sched_setaffinity(THIS_THREAD, &set)?)
}

/// Lowers this thread's priority. It is for ring threads that outnumber the cores.
///
/// Once woken, this thread waits for a core instead of taking one, and so finds a batch of work where it would have
/// interrupted another thread for each event. It also gives way to ordinary threads: a crowd of equals would starve
/// the one thread, such as a committer, that they all wait for.
#[allow(unsafe_code)]
pub fn share_cores_politely() -> io::Result<()> {
    // SAFETY: `sched_param` is plain integers, for which zero is valid, and the call only reads it.
    Errno::result(unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) })?;
    // SAFETY: it touches no memory. On Linux it applies to this thread alone, and going down cannot fail.
    unsafe { libc::nice(NICENESS) };
    Ok(())
}

/// The numbers on the first line that starts with `label`, in a file of /proc or /sys. Empty if there is none.
pub fn numbers_in(path: &str, label: &str) -> Vec<u64> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let line = text.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default();
    line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}
