//! A `ringgate-loadgen` process, aimed at a [`Gateway`].

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Child;

use serde_json::Value;

use super::Gateway;

const LOADGEN: &str = env!("CARGO_BIN_EXE_ringgate-loadgen");

pub struct Load {
    child: Child,
    stem: PathBuf,
}

impl Load {
    /// `arguments` are split at spaces. It finds the addresses, the secrets and `io` as the gateway does.
    pub fn start(gateway: &Gateway, arguments: &str) -> Self {
        let stem = gateway.path(&format!("load-{}", fastrand::u64(..)));
        let output = File::create(stem.with_extension("txt")).unwrap();
        // Under the same limits as the gateway.
        let mut words = gateway.launcher.clone();
        *words.last_mut().unwrap() = LOADGEN.into();
        let mut command = gateway.beside(&words[0]);
        command.args(&words[1..]).args(arguments.split(' ')).arg("--json").arg(stem.with_extension("json"));
        Self { child: command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap(), stem }
    }

    /// Its progress and its table so far.
    pub fn output(&self) -> String {
        fs::read_to_string(self.stem.with_extension("txt")).unwrap()
    }

    pub fn interrupt(&self) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child.id() as i32), nix::sys::signal::SIGINT).unwrap();
    }

    /// The exit code and the JSON, or null if there is none.
    pub fn finish(&mut self) -> (i32, Value) {
        let code = self.child.wait().unwrap().code().unwrap();
        let json = fs::read(self.stem.with_extension("json")).unwrap_or_default();
        (code, serde_json::from_slice(&json).unwrap_or_default())
    }

    /// The JSON of a run that must have gone without a fault. A group's message is delivered once, when all have it.
    #[track_caller]
    pub fn succeed(&mut self) -> Value {
        let (code, report) = self.finish();
        assert_eq!(code, 0, "{}", self.output());
        assert_eq!(["lost", "duplicated", "reordered", "errors"].map(|name| report[name].as_u64()), [Some(0); 4]);
        assert!(report["acked"] == report["sent"] && report["delivered"] == report["sent"]);
        assert_eq!(report["connected"], report["connections"]);
        report
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}
