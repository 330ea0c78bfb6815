//! The commands beside `serve`, and how all commands find their settings.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};

use ringgate_test_support::*;

/// A running `ringgate listen` or `ringgate chat`.
struct Listener(Child);

impl Listener {
    fn start(gateway: &Gateway, arguments: &[&str]) -> (Self, impl FnMut() -> String + use<>) {
        let mut child = gateway
            .command(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (lines, received) = std::sync::mpsc::channel();
        let output = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| lines.send(line)));
        (Self(child), move || received.recv_timeout(PATIENCE).unwrap())
    }

    fn type_in(&mut self, text: &str) {
        self.0.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Ends its input, and returns its exit code.
    fn end(&mut self) -> i32 {
        self.0.stdin = None;
        eventually("it exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code().unwrap()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

fn send_text(gateway: &Gateway, text: &str) {
    let (code, output, error) = gateway.run(&["send", "--as", "ana", "--to", "user:bob", text]);
    assert!(code == 0 && output.starts_with("sent: id "), "{error}");
}

#[test]
fn a_first_start_makes_a_private_secret_that_the_commands_find() {
    let mut gateway = Gateway::new("auto").unset("auth.secret");
    let (code, _, error) = gateway.run(&["token", "ana"]);
    assert!(code == 2 && error.contains("start `ringgate serve` first"), "{error}");

    gateway.start();
    let mode = |name| fs::metadata(gateway.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("ringgate-data"), mode("ringgate-data/auth.secret")], [0o700, 0o600]);
    let (code, token, error) = gateway.run(&["token", "小明", "--ttl", "5m"]);
    assert_eq!((code, token.lines().count(), error.as_str()), (0, 1, ""));
    gateway.crash_and_restart();
    assert_eq!(gateway.greet(wire::Hello { token: token.trim().into(), ..Default::default() }).welcome().user, "小明");
    assert_eq!(gateway.greet(hello("ana", "")).goodbye().code(), Code::BadToken);
}

#[test]
fn listen_shows_the_backlog_and_follows_through_a_restart() {
    let mut gateway = Gateway::new("auto").started();
    send_text(&gateway, "first\n\x1b[2J");
    let (_listener, mut line) = Listener::start(&gateway, &["listen", "bob"]);
    assert!(line().ends_with(r"ana -> user:bob: first\n\u{1b}[2J"));
    gateway.crash_and_restart();
    send_text(&gateway, "second");
    let second = line();
    assert!(second.starts_with("2 ") && second.ends_with(": second"), "{second}");

    let (_other, mut json) = Listener::start(&gateway, &["listen", "bob", "--json", "--device", "d", "--after", "1"]);
    let event = serde_json::from_str::<serde_json::Value>(&json()).unwrap()["event"].take();
    assert!(event["seq"] == "2" && event["prev_seq"] == "1" && event["message"]["text"] == "second");
    gateway.log_in("cy", "").send_many(1..=1, "user:bob", number);
    assert!(line().starts_with("3 "));
}

#[test]
fn send_fails_unless_the_message_is_on_disk() {
    let mut gateway = Gateway::new("auto").with_faults().started();
    let fails = |gateway: &Gateway, more: &[&str], code, cause: &str| {
        let (got, output, error) = gateway.run(&[&["send", "--as", "ana", "hi"], more].concat());
        assert!(got == code && output.is_empty() && error.contains(cause), "{error}");
    };
    fails(&gateway, &["--to", "bob"], 2, "user:ID");
    fails(&gateway, &["--to", "group:g"], 1, "FORBIDDEN");
    gateway.switches.set(Switch::HoldSyncs, 1);
    fails(&gateway, &["--to", "user:bob", "--timeout", "500ms"], 1, "may or may not be stored");
    gateway = gateway.set("auth.secret", "x".repeat(32));
    fails(&gateway, &["--to", "user:bob"], 1, "BAD_TOKEN");
    fails(&gateway, &["--to", "user:bob", "--listen", &gateway.admin.to_string()], 1, "the answer is HTTP");
    gateway.kill();
    fails(&gateway, &["--to", "user:bob", "--timeout", "500ms"], 1, "is `ringgate serve` running?");
}

#[test]
fn send_waits_for_a_gateway_that_is_restarting() {
    let mut gateway = Gateway::new("auto").started();
    gateway.kill();
    // The test holds the port until it has seen the command's first attempt, and resets that connection.
    let port = TcpListener::bind(gateway.address).unwrap();
    port.set_nonblocking(true).unwrap();
    let mut send = gateway.command(&["send", "--as", "ana", "--to", "user:bob", "hi", "--timeout", "1m"]);
    let send = send.stdout(Stdio::piped()).spawn().unwrap();
    eventually("the command has tried to connect", || port.accept().map(|(stream, _)| Peer::on(stream)).is_ok());
    drop(port);
    gateway.start();
    assert!(send.wait_with_output().unwrap().status.success());
}

#[test]
fn chat_shows_its_own_conversation_marks_it_read_and_ends_once_all_is_sent() {
    let mut gateway = Gateway::new("auto").started();
    gateway.log_in("ana", "").send_many(1..=25, "user:bob", number);
    let (mut chat, mut line) = Listener::start(&gateway, &["chat", "bob", "user:ana"]);
    (6..=25).for_each(|position| assert!(line().ends_with(&format!("Z ana: {position}"))));
    chat.type_in("hello\r\n\n");
    eventually("ana has it", || pluck(&gateway.events("ana"), "/message/text").last().unwrap() == "hello");
    gateway.crash_and_restart();
    gateway.log_in("cy", "").send_many(1..=1, "user:bob", number);
    send_text(&gateway, "up\x1b[A\rforged");
    assert!(line().ends_with(r"ana: up\u{1b}[A\rforged"));
    eventually("it is read", || pluck(&gateway.events("ana"), "/receipt/position") == ["25", "27"]);

    let texts: Vec<_> = (1..=600).map(number).collect();
    chat.type_in(&texts.join("\n"));
    assert_eq!(chat.end(), 0);
    assert_eq!(pluck(&gateway.events("ana"), "/message/text")[27..], texts);
}

#[test]
fn chat_fails_outside_its_group_and_after_a_refused_line() {
    let gateway = Gateway::new("auto").started();
    gateway.set_group("team", ["ana", "bob"]);
    let (code, _, error) = gateway.run(&["chat", "cy", "group:team"]);
    assert!(code == 1 && error.contains("group:team: refused with FORBIDDEN"), "{error}");
    let (mut chat, _) = Listener::start(&gateway, &["chat", "ana", "group:team"]);
    chat.type_in(&format!("{}\n{}\nshort\n", "x".repeat(100_000), "x".repeat(3_000_000)));
    assert_eq!(chat.end(), 1);
    assert_eq!(pluck(&gateway.events("bob"), "/message/text"), ["short"]);
}

#[test]
fn where_tls_is_required_the_commands_trust_its_certificate_and_no_other() {
    let [ours, other] = [(); 2].map(|()| Certificates::new("DNS:chat.example.com"));
    let gateway = Gateway::new("auto").with_certificate(&ours).set("tls.required", true).started();
    send_text(&gateway, "secret");
    let (_listener, mut line) = Listener::start(&gateway, &["listen", "bob"]);
    assert!(line().ends_with(": secret"));

    let post = |gateway: &Gateway, text| gateway.run(&["send", "--as", "ana", "--to", "channel:news", text]);
    assert_eq!(post(&gateway, "old").0, 0);
    let (_chat, mut line) = Listener::start(&gateway, &["chat", "bob", "channel:news"]);
    assert!(line().ends_with("ana: old"));
    assert_eq!(post(&gateway, "new").0, 0);
    assert!(line().ends_with("ana: new"));

    let (code, _, error) = post(&gateway.with_certificate(&other), "astray");
    assert!(code == 1 && error.contains("is not the one in"), "{error}");
}

#[test]
fn flags_win_over_the_environment_and_that_over_the_file() {
    let gateway = Gateway::new("epoll").variable("RINGGATE_WORKRES", 1);
    fs::write(gateway.path("a.toml"), "io = \"uring\"\nworkers = 7\nmax_connections = 9\n").unwrap();
    let (code, output, error) = gateway.run(&["config", "--config", "a.toml", "--workers", "5"]);
    assert!(code == 0 && error.contains("did you mean RINGGATE_WORKERS?") && !output.contains(SECRET));
    for line in
        ["workers = 5 # from --workers", "io = \"epoll\" # from RINGGATE_IO", "max_connections = 9 # from a.toml:3"]
    {
        assert!(output.contains(line), "{output}");
    }
}

#[test]
fn bad_settings_stop_start_up_with_exit_code_2() {
    let gateway = Gateway::new("auto").variable("RINGGATE_CONFIG", "");
    fs::write(gateway.path("a.toml"), "[heartbeat]\ntimout = \"1m\"\n").unwrap();
    let cases: [(&[&str], &str); 4] = [
        (&["--config", "a.toml"], "a.toml:2: unknown key \"heartbeat.timout\"; did you mean \"timeout\"?"),
        (&["--config", "missing.toml"], "missing.toml: No such file"),
        (&["serve", "--listen", "7700"], "--listen: bad value \"7700\""),
        (&["serve", "--max-connections", "0"], "--max-connections: bad value"),
    ];
    for (arguments, cause) in cases {
        let (code, _, error) = gateway.run(arguments);
        assert!(code == 2 && error.contains(cause), "{error}");
    }
    let (code, _, error) = gateway.run(&["store", "new-epoch"]);
    assert!(code == 1 && error.contains("there is no store") && !gateway.path("ringgate-data").exists());
}
