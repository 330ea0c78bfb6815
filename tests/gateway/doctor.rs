//! `ringgate doctor`, and the script that mends what it finds.

use std::fs;

use ringgate_test_support::*;

/// The exit code, and each finding as one line.
fn doctor(gateway: &Gateway, connections: u64) -> (i32, Vec<String>) {
    let (code, output, error) = gateway.run(&["doctor", "--connections", &connections.to_string()]);
    assert!(error.is_empty() && !output.contains("hunter2"), "{error}");
    let joined = output.replace("\n    ", " ");
    (code, joined.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect())
}

#[track_caller]
fn assert_finds(findings: &[String], start: &str, words: &str) {
    assert!(findings.iter().any(|line| line.starts_with(start) && line.contains(words)), "{findings:#?}");
}

#[test]
fn it_agrees_with_the_gateway_on_what_fits_names_the_fix_and_changes_nothing() {
    let mut gateway = Gateway::new("epoll").under(&["prlimit", "--nofile=1024"]);
    let (code, findings) = doctor(&gateway, 2000);
    assert!(code == 1 && !gateway.path("ringgate-data").exists());
    assert_finds(&findings, "FAIL open files is: 1024", "fix: LimitNOFILE=4000");
    for subject in ["kernel", "locked memory", "CPUs", "memory", "port", "backlog", "TCP memory", "tracking", "disk"] {
        assert_finds(&findings, "", &format!(" {subject} is: "));
    }
    gateway.start();
    let fit = gateway.metric("ringgate_max_connections");
    assert_eq!([fit, fit + 1].map(|connections| doctor(&gateway, connections).0), [0, 1]);
    assert_finds(&doctor(&gateway, fit).1, "", "is in use, and a gateway is running");
    assert!(!gateway.log().contains("upgrade"));

    let rival = Gateway::new("auto").under(&["prlimit", "--nofile=1024"]).unset("workers");
    assert_finds(&doctor(&rival, 20_000).1, "", "holds 20000 in the file tables");
    let rival = rival.set("listen", gateway.address).set("data_dir", gateway.path("log/below-a-file").display());
    let (code, findings) =
        doctor(&rival.set("io", "uring").with_faults().variable("FAULT_URING_ERRNO", 1), 1_000_000_000);
    for (start, words) in
        [("port", "--listen"), ("disk", "cannot be written"), ("kernel", "seccomp"), ("memory", "fewer")]
    {
        assert_finds(&findings, &format!("FAIL {start}"), words);
    }
    assert_eq!(code, 1);
}

#[test]
fn it_reaches_each_server_and_says_which_cannot_be_relied_on() {
    let (mysql, etcd) = (Mysql::new(&["--innodb-flush-log-at-trx-commit=2"]), Etcd::new());
    let (database, dead) = (mysql.database(), format!("{}:1", etcd.process.address.ip()));
    let gateway = Gateway::sharing(mysql.url(&database)).set("cluster.etcd", format!("{},http://{dead}", etcd.url()));
    let (code, findings) = doctor(&gateway, 100);
    assert_finds(&findings, "warn MySQL", "fix: innodb_flush_log_at_trx_commit is 2; set it to 1");
    assert_finds(&findings, "warn Redis", "maxmemory-policy volatile-ttl");
    assert_finds(&findings, "ok etcd", "gateways listed: 0");
    assert_finds(&findings, "warn etcd", &dead);
    assert!(code == 0 && mysql.sql(&format!("SHOW TABLES FROM {database}")).is_empty());

    let (code, findings) = doctor(&gateway.set("store.mysql", mysql.url(&database).replace("@:/", "wrong")), 100);
    assert_finds(&findings, "FAIL MySQL", "Access denied");
    assert_eq!(code, 1);
}

#[test]
fn the_script_applies_checks_and_reverts_and_lowers_no_limit() {
    let root = tempfile::tempdir().unwrap();
    let before = [
        ("fs/nr_open", "1073741816"),
        ("net/core/somaxconn", "4096"),
        ("net/ipv4/tcp_mem", "1\t2\t3"),
        ("net/ipv4/ip_local_port_range", "32768\t60999"),
    ];
    let path = |name: &str| root.path().join("proc/sys").join(name);
    for (name, value) in before {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), format!("{value}\n")).unwrap();
    }
    let tune = |words: &str| {
        let mut command = program(concat!(env!("CARGO_MANIFEST_DIR"), "/sysctl/tune"));
        command.env("TUNE_ROOT", root.path()).args(words.split(' ')).output().unwrap().status.code().unwrap()
    };
    let values = || before.map(|(name, _)| fs::read_to_string(path(name)).unwrap().trim().to_owned());
    assert_eq!(
        ["check", "apply", "check", "check --load", "apply --load", "check --load", "help"].map(tune),
        [1, 0, 0, 1, 0, 0, 2]
    );
    assert_eq!(values(), ["1073741816", "65535", "786432 1048576 1572864", "10240 65535"]);
    let installed = root.path().join("etc/sysctl.d/90-ringgate.conf");
    assert_eq!(tune("apply"), 0);
    for line in ["-fs.nr_open = 1073741816", "port_range = 10240 65535", "nf_conntrack_max = 2097152"] {
        assert!(fs::read_to_string(&installed).unwrap().contains(line), "{line}");
    }
    assert!(tune("revert") == 0 && !installed.exists());
    assert_eq!(values(), before.map(|(_, value)| value.replace('\t', " ")));
}

#[test]
fn it_warns_of_more_readers_than_mysql_takes_from_a_fleet() {
    let output = Gateway::new("mysql").set("store.readers", 64).run(&["doctor", "--connections", "100"]).1;
    assert!(output.contains("warn MySQL") && output.contains("up to 199 connections"), "{output}");
}
