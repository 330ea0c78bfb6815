//! `ringgate upgrade`, run beside a [`Gateway`].

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Gateway, eventually};

/// The new process, until it has taken over.
pub struct Successor {
    child: Option<Child>,
    banner: PathBuf,
}

impl Gateway {
    /// Starts `ringgate upgrade`, and does not wait for it. `change` may add to its command.
    pub fn begin_upgrade(&self, change: impl FnOnce(&mut Command)) -> Successor {
        let (mut command, banner) = (self.command(&["upgrade"]), self.path("next-banner"));
        let log = File::options().append(true).open(self.path("log")).unwrap();
        change(command.stdout(File::create(&banner).unwrap()).stderr(log));
        Successor { child: Some(command.spawn().unwrap()), banner }
    }

    /// Upgrades the gateway with the settings as they are now. Returns the old process, which may still be running.
    pub fn hand_over(&mut self) -> Child {
        self.succeed_by(self.begin_upgrade(|_| {}))
    }

    /// Waits for an upgrade that has begun to take over. Returns the old process, which may still be running.
    pub fn succeed_by(&mut self, mut successor: Successor) -> Child {
        assert_eq!(successor.await_outcome(), None, "the upgrade has failed");
        fs::rename(&successor.banner, self.path("banner")).unwrap();
        self.adopt(successor.child.take().unwrap())
    }

    pub fn upgrade(&mut self) {
        let mut old = self.hand_over();
        eventually("the old process exits", || old.try_wait().unwrap().is_some());
        assert_eq!(old.wait().unwrap().code(), Some(0));
    }
}

impl Successor {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.as_ref().unwrap().id() as i32), signal).unwrap();
    }

    /// Waits for the new process. Returns `None` once it is ready, or else its exit code, which is -1 if it was killed.
    pub fn await_outcome(&mut self) -> Option<i32> {
        let (child, mut status) = (self.child.as_mut().unwrap(), None);
        eventually("the new process is ready or gone", || {
            status = child.try_wait().unwrap();
            status.is_some() || fs::read_to_string(&self.banner).unwrap().contains("ringgate listen")
        });
        status.map(|status| status.code().unwrap_or(-1))
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.child.iter_mut().for_each(|child| _ = (child.kill(), child.wait()));
    }
}
