//! Follows `docs/guide.md`: its commands and files are taken from the page, and only its addresses are changed.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use ringgate_test_support::*;

use crate::console::run_in_browser;

/// A release build takes minutes, so this `cargo` installs the binary under test, if it is asked as it should be.
const CARGO: &str =
    r#"cargo() { [ "$*" = "install --locked --path ." ] && mkdir ~/bin && ln -s "$BUILT" ~/bin/ringgate; }"#;

/// A command that runs until the reader ends it.
struct Terminal(Child);

impl Terminal {
    fn serving(mut command: Command, address: SocketAddr) -> Self {
        let mut terminal = Self(command.process_group(0).stdout(Stdio::null()).spawn().unwrap());
        eventually(&format!("{address} is served"), || {
            assert!(terminal.0.try_wait().unwrap().is_none(), "{command:?} has ended");
            TcpStream::connect(address).is_ok()
        });
        terminal
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = (killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL), self.0.wait());
    }
}

#[test]
fn the_guide_leads_from_install_to_a_browser_and_a_backend_talking() {
    let [clients, admin, backend] = [(); 3].map(|()| free_address());
    let page = include_str!("../../docs/guide.md")
        .replace("127.0.0.1:7700", &clients.to_string())
        .replace("127.0.0.1:7701", &admin.to_string())
        .replace("127.0.0.1:8080", &backend.to_string());
    let blocks: Vec<_> = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect();
    let [("sh", install), ("sh", serve), ("js", server), ("html", html), ("sh", run), ("sh", notify)] = blocks[..]
    else {
        panic!("the guide has a block that this test does not run");
    };
    let links: Vec<_> = page.split(['<', '>']).filter(|part| part.starts_with("http://")).collect();

    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let shell = |script: &str| {
        let mut bash = Command::new("bash");
        bash.args(["-ec", &format!("{CARGO}\n{script}")]).current_dir(env!("CARGO_MANIFEST_DIR")).stdin(Stdio::null());
        bash.env_clear().env("HOME", home.path()).env("BUILT", gateway_binary());
        bash.env("PATH", format!("{}/bin:{}", home.path().display(), std::env::var("PATH").unwrap()));
        bash.env("RINGGATE_LISTEN", clients.to_string()).env("RINGGATE_ADMIN", admin.to_string());
        bash.env("RINGGATE_STORE__TIMEOUT", "2m").env("RINGGATE_LOG__LEVEL", "error");
        bash
    };
    let finish = |script: &str| {
        let output = shell(script).output().unwrap();
        assert!(output.status.success(), "{script}{output:?}");
    };

    finish(install);
    let _gateway = Terminal::serving(shell(serve), admin);
    // It listens before it has made its keys, and answers only after.
    finish(&format!("curl -fsS {admin}/healthz"));
    for (name, text) in [("backend.mjs", server), ("index.html", html)] {
        assert!(page.contains(&format!("`~/hello-chat/{name}`")));
        fs::write(home.path().join("hello-chat").join(name), text).unwrap();
    }
    let _backend = Terminal::serving(shell(run), backend);
    run_in_browser("guide.js", &links, |_| finish(notify));
}
