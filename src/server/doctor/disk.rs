//! The data folder: whether it can be written, and how long a sync takes there.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::libc::{EOPNOTSUPP, O_TMPFILE};
use nix::sys::statfs::{NFS_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};

use crate::server::finding::Finding;

const SYNCS: usize = 21;
const SLOW: Duration = Duration::from_millis(10);
const NEEDED: &str = "a local disk that syncs within 10 ms, since each Sent of the embedded store waits for one";

pub fn examine(data_dir: &Path) -> Finding {
    // If the folder does not exist yet, test the nearest one above it.
    let folder = data_dir.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    let finding = |found: String| Finding::new("disk", format!("{} {found}", data_dir.display()), NEEDED);
    match time_syncs(folder) {
        Ok((median, is_local_disk)) => {
            finding(format!("syncs in {median:.1?}{}", if is_local_disk { "" } else { ", in memory or on NFS" }))
                .warn_if(median > SLOW || !is_local_disk, "put data_dir on a local SSD")
        }
        Err(error) if error.raw_os_error() == Some(EOPNOTSUPP) => {
            finding("cannot be timed without leaving a file".into()).warn_if(true, "put data_dir on ext4 or XFS")
        }
        Err(error) => {
            finding(format!("cannot be written: {error}")).fail_if(true, "give this user a folder, with --data-dir")
        }
    }
}

/// Returns the median time of a sync, and whether the disk is local. It uses a nameless file, which leaves no trace.
fn time_syncs(folder: &Path) -> io::Result<(Duration, bool)> {
    let mut file = File::options().write(true).custom_flags(O_TMPFILE).mode(0o600).open(folder)?;
    let time = |_| {
        let started = Instant::now();
        file.write_all(&[1; 4096]).and_then(|()| file.sync_data()).map(|()| started.elapsed())
    };
    let mut times = (0..SYNCS).map(time).collect::<io::Result<Vec<_>>>()?;
    times.sort_unstable();
    Ok((times[SYNCS / 2], ![TMPFS_MAGIC, NFS_SUPER_MAGIC].contains(&fstatfs(&file)?.filesystem_type())))
}
