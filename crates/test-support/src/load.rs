//! A `ringgate-loadgen` process, aimed at a [`Gateway`] or at another server.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use super::{Gateway, SECRET, on_cpu};

pub struct Load {
    child: Child,
    stem: PathBuf,
}

impl Load {
    /// Starts a load on `gateway`, with the gateway's addresses, secrets and `io`. `arguments` are split at spaces.
    pub fn start(gateway: &Gateway, arguments: &str) -> Self {
        // The load runs under the gateway's launcher, and so under the same limits.
        let mut words = gateway.launcher.clone();
        *words.last_mut().unwrap() = crate::loadgen_binary();
        let mut command = gateway.beside(&words[0]);
        Self::spawn(command.args(&words[1..]), &gateway.path(""), arguments)
    }

    /// Starts a load on any server, pinned to one CPU, with none of a gateway's settings but the secret. Its files go
    /// in `folder`.
    pub fn aim(target: SocketAddr, folder: &Path, cpu: usize, arguments: &str) -> Self {
        let words = on_cpu(Some(cpu));
        let mut command = Command::new(&words[0]);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("RINGGATE_AUTH__SECRET", SECRET);
        command.args(&words[1..]).arg(crate::loadgen_binary()).current_dir(folder).stdin(Stdio::null());
        Self::spawn(&mut command, folder, &format!("{arguments} --target {target}"))
    }

    /// Returns what the load has printed so far: its progress and its table.
    pub fn output(&self) -> String {
        fs::read_to_string(self.stem.with_extension("txt")).unwrap()
    }

    /// Returns the CPU time that the load has used so far.
    pub fn cpu(&self) -> Option<Duration> {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(self.child.id() as i32));
        clock.and_then(|clock| clock.now()).ok().map(Duration::from)
    }

    pub fn interrupt(&self) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child.id() as i32), nix::sys::signal::SIGINT).unwrap();
    }

    /// Waits for the load to end. Returns its exit code and its JSON, which is null if it wrote none.
    pub fn finish(&mut self) -> (i32, Value) {
        let code = self.child.wait().unwrap().code().unwrap();
        let json = fs::read(self.stem.with_extension("json")).unwrap_or_default();
        (code, serde_json::from_slice(&json).unwrap_or_default())
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// The JSON of a run that must have gone without a fault. A group's message is delivered once, when all have it.
    #[track_caller]
    pub fn succeed(&mut self) -> Value {
        let (code, report) = self.finish();
        assert_eq!(code, 0, "{}", self.output());
        assert_eq!(["lost", "duplicated", "reordered", "errors"].map(|name| report[name].as_u64()), [Some(0); 4]);
        assert_eq!(report["delivered"], report["sent"]);
        assert!(report["signals"] == true || report["acked"] == report["sent"]);
        assert_eq!(report["connected"], report["connections"]);
        report
    }

    fn spawn(command: &mut Command, folder: &Path, arguments: &str) -> Self {
        let stem = folder.join(format!("load-{}", fastrand::u64(..)));
        let output = File::create(stem.with_extension("txt")).unwrap();
        command.args(arguments.split(' ')).arg("--json").arg(stem.with_extension("json"));
        Self { child: command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap(), stem }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}
