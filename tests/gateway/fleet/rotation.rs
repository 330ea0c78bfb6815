//! Three gateways change all three secrets under load, one gateway at a time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ringgate_test_support::*;
use serde_json::json;

use super::started;
use crate::chaos::setting;

const MAINS: [&str; 3] = ["auth.secret", "auth.api_key", "hooks.secret"];
const EXTRAS: [&str; 3] = ["auth.extra_secrets", "auth.extra_api_keys", "hooks.extra_secrets"];
const OLD: [&str; 3] = [SECRET, API_KEY, "whsec_b2xkIG9sZCBvbGQgb2xkIG9sZCBvbGQgb2xk"];
const NEW: [&str; 3] = [
    "the new secret, which has 32 bytes or more",
    "the-new-key-which-has-32-bytes-or-more",
    "whsec_bmV3IG5ldyBuZXcgbmV3IG5ldyBuZXcgbmV3",
];

fn files<'a>(mains: [&'a str; 3], extras: [&'a str; 3]) -> Vec<(&'a str, &'a str)> {
    MAINS.into_iter().zip(mains).chain(EXTRAS.into_iter().zip(extras)).collect()
}

fn mounted(gateway: Gateway, secrets: &MountedSecrets) -> Gateway {
    let mount = |gateway: Gateway, name| gateway.unset(name).set(&format!("{name}_file"), secrets.path(name));
    MAINS.into_iter().chain(EXTRAS).fold(gateway, mount)
}

/// Tells the backend's thread to end, also when the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn nobody_notices_a_rotation_of_all_three_secrets() {
    let (connections, rate) = (setting("ROTATION_CONNECTIONS", 60), setting("ROTATION_RATE", 30));
    let (hook, (database, gateways)) = (Receiver::new(), Gateway::fleet::<3>());
    let mut secrets = [(); 3].map(|()| MountedSecrets::new(&files(OLD, [""; 3])));
    let mut each = secrets.iter();
    let configure = |gateway| mounted(gateway, each.next().unwrap()).set("hooks.events", hook.url("/events"));
    let gateways = started(gateways.map(configure).map(|gateway| gateway.set("auth.renew_within", "20s")));
    let arguments = format!("chat --connections {connections} --rate {rate} --duration 1h");
    let mut loads = gateways.each_ref().map(|gateway| Load::start(gateway, &arguments));
    eventually("all are running", || loads.iter().all(|load| load.output().contains("s running: ")));

    let (in_use, is_done) = (Mutex::new(OLD), AtomicBool::new(false));
    let mut changes = 0;
    let mut roll_out = |mains, extras| {
        changes += 1;
        for (gateway, secrets) in gateways.iter().zip(&mut secrets) {
            secrets.change(&files(mains, extras));
            eventually("it has taken them", || {
                gateway.log().matches("the secrets have changed").count() == 3 * changes
            });
        }
    };
    let joiner = |mains, extras| {
        let secrets = MountedSecrets::new(&files(mains, extras));
        (mounted(Gateway::sharing(Mysql::shared().url(&database)), &secrets), secrets)
    };
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(&is_done);
        // The backend logs users in and calls the API on every gateway, with the secrets that it has at that moment.
        scope.spawn(|| {
            for gateway in gateways.iter().cycle().take_while(|_| !is_done.load(SeqCst)) {
                let [secret, key, _] = *in_use.lock().unwrap();
                let token = token_by(secret, "visitor", Duration::from_hours(1));
                gateway.greet(wire::Hello { token, skip_backlog: true, ..Default::default() }).welcome();
                let body = json!({"to": "user:reader", "text": "news"}).to_string();
                assert_eq!(
                    gateway.http("POST /v1/messages", &format!("Authorization: Bearer {key}\r\n"), body.as_bytes()).0,
                    200
                );
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        roll_out(OLD, NEW);
        *in_use.lock().unwrap() = NEW;
        let before_switch = hook.await_calls("/events", hook.count("/events") + 2);
        assert!(Callback::all_verify(&before_switch, OLD[2]));
        roll_out(NEW, OLD);
        let (mut with_both, _files) = joiner(OLD, NEW);
        with_both.start();
        with_both.stop();
        roll_out(NEW, [""; 3]);
        let (with_old, _files) = joiner(OLD, NEW);
        let (code, _, error) = with_old.run(&["serve"]);
        assert!(code == 1 && error.contains("auth.extra_secrets"), "{error}");
        for gateway in &gateways {
            // Each client of the load has logged in with the old secret, and brings the new one once.
            let by_key = |key: &str| gateway.metric(&format!(r#"ringgate_logins_by_key_total{{key="{key}"}}"#));
            eventually("all have a new token", || {
                by_key("main") + by_key("extra_1") >= gateway.metric("ringgate_logins_total") + connections
            });
        }
        let after_switch = &hook.await_calls("/events", hook.count("/events") + 2)[before_switch.len()..];
        assert!(Callback::all_verify(after_switch, NEW[2]) && !Callback::all_verify(after_switch, OLD[2]));
    });

    loads.iter().for_each(Load::interrupt);
    loads.iter_mut().for_each(|load| assert_eq!(load.succeed()["reconnects"], 0));
    for gateway in &gateways {
        let is_trouble =
            |name: &str| name.contains("login_failures") || name.contains(r#""401""#) || name.contains(r#""failed""#);
        assert!(gateway.metrics().iter().all(|(name, count)| !is_trouble(name) || *count == 0.0));
        assert_eq!(gateway.api("GET /v1/bans", "", "").0, 401);
    }
}
