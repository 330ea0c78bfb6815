//! What the gateway does with the host that it finds: io_uring or epoll, limits, CPUs and tuning.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use nix::libc::{ENOMEM, ENOSYS, EPERM};
use ringgate_test_support::*;

on_both!(
    each_shard_is_pinned_to_an_allowed_cpu,
    workers_follow_the_cpu_set_and_the_quota,
    a_step_of_the_clock_drops_nobody_and_repeats_no_id,
    ipv6_is_served,
);

fn assert_serves(gateway: &Gateway) {
    gateway.log_in("ana", "").send(1, "user:bob", "hi").unwrap();
    assert_eq!(gateway.texts("bob"), ["hi"]);
}

fn runs_on(gateway: &Gateway, io: &str) -> bool {
    gateway
        .metrics()
        .keys()
        .any(|series| series.starts_with("ringgate_build_info") && series.contains(&format!("io=\"{io}\"")))
}

#[test]
fn auto_is_io_uring_where_it_works() {
    assert!(runs_on(&Gateway::new("auto").started(), "uring"));
}

#[test]
fn without_io_uring_auto_falls_back_and_says_why() {
    // In the last case the probes pass, and so does the first shard's ring.
    let cases = [(EPERM, 0, "seccomp"), (ENOSYS, 0, "no io_uring"), (ENOMEM, 0, "ulimit -l"), (ENOMEM, 3, "ulimit -l")];
    for (errno, after, cause) in cases {
        let faulty = |io| {
            Gateway::new(io).with_faults().variable("FAULT_URING_ERRNO", errno).variable("FAULT_URING_AFTER", after)
        };
        let gateway = faulty("auto").started();
        assert_serves(&gateway);
        assert!(runs_on(&gateway, "epoll"));
        eventually("the log says why", || {
            gateway.log().contains("using epoll, because") && gateway.log().contains(cause)
        });

        let (code, _, error) = faulty("uring").run(&["serve"]);
        assert!(code == 1 && error.contains(cause) && error.contains("set io to auto"), "{error}");
    }
}

#[test]
fn epoll_says_how_many_connections_fit_and_what_to_change() {
    let gateway = Gateway::new("epoll").set("max_connections", 5000).under(&["prlimit", "--nofile=256:1024"]).started();
    assert_eq!(gateway.metric("process_max_fds"), 1024);
    let said = format!("only {} of the 5000 connections fit", gateway.metric("ringgate_max_connections"));
    eventually("the log says so", || gateway.log().contains(&said) && gateway.log().contains("LimitNOFILE"));
}

#[test]
fn an_ordinary_user_with_little_lockable_memory_is_served() {
    // A place that any user can reach, which the build folder may not be.
    let shared = tempfile::tempdir().unwrap();
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o777)).unwrap();
    let binary = shared.path().join("ringgate");
    assert!(Command::new("install").arg(gateway_binary()).arg(&binary).status().unwrap().success());

    // The rings of 128 workers do not fit, on a kernel that counts them.
    for workers in [2, 128] {
        let gateway = Gateway::new("auto").set("workers", workers);
        let mut gateway = gateway.set("data_dir", shared.path().join(format!("data-{workers}")).display());
        gateway.launcher = vec![binary.display().to_string()];
        if nix::unistd::geteuid().is_root() {
            gateway = gateway.under(&["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]);
        }
        let gateway = gateway.under(&["prlimit", "--memlock=8388608"]).started();
        assert_serves(&gateway);
        eventually("a fallback is explained", || runs_on(&gateway, "uring") || gateway.log().contains("locked-memory"));
    }
}

fn each_shard_is_pinned_to_an_allowed_cpu(io: &str) {
    let gateway = Gateway::new(io).started();
    let allowed = ringgate_ring::host::allowed_cpus().unwrap();
    eventually("three shards are pinned", || {
        let threads = fs::read_dir(format!("/proc/{}/task", gateway.pid())).unwrap();
        let statuses = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
        let pin = |status: String| status.split("Cpus_allowed_list:").nth(1)?.split_whitespace().next()?.parse().ok();
        let pins: Vec<usize> = statuses.filter(|status| status.starts_with("Name:\tshard-")).filter_map(pin).collect();
        pins.len() == 3 && pins.iter().all(|cpu| allowed.contains(cpu))
    });
}

fn workers_follow_the_cpu_set_and_the_quota(io: &str) {
    let pins = |cpus: u64, quota: &str| {
        let gateway = Gateway::new(io).unset("workers").with_faults().variable("FAULT_CPUS", cpus);
        let root = gateway.path("root");
        let files = [
            ("proc/self/cgroup", "0::/\n"),
            ("sys/fs/cgroup/cgroup.controllers", "cpu"),
            ("sys/fs/cgroup/cpu.max", quota),
        ];
        for (name, text) in files {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        }
        let mut gateway = gateway.variable("FAULT_ROOT", root.display()).started();
        assert_serves(&gateway);
        gateway.stop();
        let mut pins: Vec<u64> =
            gateway.log().lines().filter_map(|line| line.strip_prefix("pinned to ")?.parse().ok()).collect();
        pins.sort();
        pins
    };
    assert_eq!(pins(1 << 2 | 1 << 5, "max 100000"), [2, 5]);
    assert!(matches!(pins(0xffff_ffff << 8, "150000 100000")[..], [8..40]));
}

fn a_step_of_the_clock_drops_nobody_and_repeats_no_id(io: &str) {
    let mut gateway = Gateway::new(io).with_faults().set("heartbeat.timeout", "4s").started();
    let half_an_hour = wire::Hello { token: token("ana", Duration::from_mins(30)), ..Default::default() };
    let (mut ana, mut sent) = (gateway.greet(half_an_hour).synced(), Vec::new());
    for (cid, step_s) in (1..).zip([0, 3600, 0, -3600, 3600]) {
        gateway.switches.set(Switch::ClockStepSeconds, step_s);
        // An hour ahead the token would have expired, so there the connection's deadlines get time to come due.
        for _ in 0..if cid == 2 { 45 } else { 3 } {
            std::thread::sleep(Duration::from_millis(100));
            ana.say(ping());
        }
        sent.push(ana.send(cid, "user:bob", "").unwrap());
    }
    assert!(sent[1].time_ms > sent[2].time_ms + 3_000_000, "the clock did not step");

    gateway.switches.set(Switch::ClockStepSeconds, -3600);
    gateway.crash_and_restart();
    sent.push(gateway.log_in("ana", "").send(6, "user:bob", "").unwrap());
    assert!(sent.is_sorted_by_key(|sent| sent.id));
    assert_eq!(sent.iter().map(|sent| sent.id).collect::<BTreeSet<_>>().len(), 6);
}

fn ipv6_is_served(io: &str) {
    let gateway = Gateway::new(io).set("listen", "[::1]:0").set("admin", "[::1]:0").started();
    assert!(gateway.address.is_ipv6() && gateway.get("/healthz").0 == 200);
    assert_serves(&gateway);
}

/// `tests/systemd` has udev read the rule, and runs what it names.
#[test]
fn tuning_covers_a_module_that_comes_and_goes() {
    let root = tempfile::tempdir().unwrap();
    let tune = |command: &str| {
        let mut script = program(concat!(env!("CARGO_MANIFEST_DIR"), "/sysctl/tune"));
        script.env("TUNE_ROOT", root.path()).arg(command).output().unwrap().status.code().unwrap()
    };
    let [module, rule] =
        ["proc/sys/net/netfilter", "etc/udev/rules.d/90-ringgate.rules"].map(|at| root.path().join(at));
    assert_eq!(["apply", "check"].map(tune), [0, 0]);
    // This leaves the host with the settings but without the udev rule.
    fs::remove_file(&rule).unwrap();
    assert_eq!(tune("check"), 1);

    fs::create_dir_all(&module).unwrap();
    fs::write(module.join("nf_conntrack_max"), "262144\n").unwrap();
    assert!(tune("apply") == 0 && rule.exists());
    fs::remove_dir_all(&module).unwrap();
    assert!(tune("revert") == 0 && !rule.exists());
}
