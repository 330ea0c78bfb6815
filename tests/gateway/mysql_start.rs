//! What a gateway does with MySQL as it starts: the tables, its worker number, the server's settings, TLS.

use mysql::prelude::Queryable;
use ringgate_test_support::*;

fn worker_and_time(gateway: &Gateway) -> (u64, u64) {
    let stored = gateway.call("POST /v1/messages", serde_json::json!({"to": "user:bob", "text": ""}));
    let id: u64 = stored["id"].as_str().unwrap().parse().unwrap();
    (id >> 12 & 1023, id >> 22)
}

#[track_caller]
fn assert_refused(url: String, cause: &str) {
    let mut gateway = Gateway::on(url);
    assert!(
        !gateway.try_start() && gateway.log().contains(cause) && !gateway.log().contains("hunter2"),
        "{}",
        gateway.log()
    );
}

#[test]
fn gateways_that_start_together_make_one_store_and_each_keep_a_worker_number() {
    let server = Mysql::shared();
    let database = server.database();
    let start = || Gateway::sharing(server.url(&database)).started();
    let mut gateways =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(start)).map(|thread| thread.join().unwrap()));
    gateways.sort_by_cached_key(|gateway| worker_and_time(gateway).0);
    assert_eq!(gateways.each_ref().map(|gateway| worker_and_time(gateway).0), [0, 1, 2, 3]);
    let epochs = gateways.each_ref().map(|gateway| gateway.greet(hello("ana", "")).welcome().epoch);
    assert!(epochs.iter().all(|epoch| *epoch == epochs[0]));

    gateways[0].stop();
    gateways[2].crash_and_restart();
    gateways[3].stop();
    gateways[3].start();
    assert_eq!([&gateways[2], &gateways[3], &start()].map(|gateway| worker_and_time(gateway).0), [2, 3, 0]);
}

#[test]
fn a_number_is_reused_only_after_its_lease_and_above_its_ceiling() {
    let server = Mysql::shared();
    let database = server.database();
    let mut paused = Gateway::sharing(server.url(&database)).with_faults().started();
    paused.switches.set(Switch::ClockStepSeconds, 3600);
    let (worker, ahead_ms) = worker_and_time(&paused);
    paused.signal(nix::sys::signal::SIGSTOP);
    let free = format!("SELECT worker FROM {database}.im_committer WHERE lease_until < UTC_TIMESTAMP(3)");
    let early = Gateway::sharing(server.url(&database)).started();
    assert!(worker == 0 && (worker_and_time(&early).0 == 1 || !server.sql(&free).is_empty()));

    eventually("its lease has run out", || !server.sql(&free).is_empty());
    let heir = Gateway::sharing(server.url(&database)).started();
    assert!(matches!(worker_and_time(&heir), (0, time_ms) if time_ms > ahead_ms));
    paused.signal(nix::sys::signal::SIGCONT);
    paused.await_log("working again");
    assert_eq!(worker_and_time(&paused).0, 2);
    paused.stop();
}

#[test]
fn a_lease_from_a_server_whose_clock_was_ahead_keeps_nobody_out() {
    let (server, database) = (Mysql::shared(), Mysql::shared().database());
    Gateway::on(server.url(&database)).started().stop();
    server.sql(&format!("UPDATE {database}.im_committer SET lease_until = lease_until + INTERVAL 1 DAY"));
    assert_eq!(worker_and_time(&Gateway::on(server.url(&database)).started()).0, 0);
}

#[test]
fn what_keeps_it_from_starting_is_named() {
    let server = Mysql::shared();
    let [newer, strange, dropped] = [(); 3].map(|()| server.database());
    Gateway::on(server.url(&newer)).started().stop();
    server.sql(&format!("UPDATE {newer}.im_store SET schema_version = schema_version + 1; DROP DATABASE {dropped}"));
    server.sql(&format!("CREATE TABLE {strange}.im_message_send (msg_id INT PRIMARY KEY)"));
    assert_refused(server.url(&newer), "a newer ringgate");
    assert_refused(server.url(&strange), "a table im_message_send");
    assert_refused(server.url(&dropped), "CREATE DATABASE");
    assert_refused(server.url(&newer).replace("@:/", "wrong"), "Access denied");
    assert_refused(url_at((server.process.address.ip(), 1).into(), "chat"), "Connection refused");

    let (code, _, error) = Gateway::new("auto").set("store.redis", Redis::shared().url()).run(&["serve"]);
    assert!(code == 2 && error.contains("set store.mysql too"));
    assert!(!Gateway::new("mysql").run(&["config"]).1.contains("hunter2"));
}

#[test]
fn settings_that_can_lose_messages_get_a_warning_and_those_that_cannot_work_an_error() {
    let server =
        Mysql::new(&["--innodb-flush-log-at-trx-commit=2", "--log-bin=binlog", "--server-id=1", "--sync-binlog=0"]);
    let url = server.url(&server.database());
    let warnings = || {
        let mut gateway = Gateway::on(url.clone()).started();
        worker_and_time(&gateway);
        gateway.stop();
        ["innodb_flush_log_at_trx_commit is 2", "sync_binlog is not 1"].map(|warning| gateway.log().contains(warning))
    };
    assert_eq!(warnings(), [true; 2]);
    server.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 1, GLOBAL sync_binlog = 1");
    assert_eq!(warnings(), [false; 2]);
    server.sql("SET GLOBAL max_allowed_packet = 1048576");
    assert_refused(url, "max_allowed_packet");
}

#[test]
fn tls_checks_as_much_as_the_url_asks() {
    let (ours, strangers) = (Certificates::new("IP:127.0.0.1"), Certificates::new("IP:127.0.0.1"));
    let options = [format!("--ssl-cert={}", ours.path("server.pem")), format!("--ssl-key={}", ours.path("server.key"))];
    let server = Mysql::new(&[&options[0], &options[1], "--require-secure-transport=ON"]);
    let (database, proxy) = (server.database(), Proxy::to(server.process.address));
    let (named, unnamed, ca) = (url_at(proxy.address, &database), server.url(&database), ours.path("ca.pem"));
    let socket = server.process.path("socket");
    for url in [
        format!("{named}?ssl-ca={ca}"),
        format!("{unnamed}?ssl-mode=preferred"),
        format!("{unnamed}?ssl-mode=required"),
        format!("{unnamed}?socket={}", socket.display()),
    ] {
        worker_and_time(&Gateway::sharing(url).started());
    }
    std::thread::scope(|scope| {
        scope.spawn(|| assert_refused(format!("{unnamed}?ssl-ca={ca}"), "certificate"));
        scope.spawn(|| assert_refused(format!("{named}?ssl-ca={}", strangers.path("ca.pem")), "certificate"));
        scope.spawn(|| assert_refused(format!("{named}?ssl-ca=missing.pem"), "missing.pem"));
        scope.spawn(|| assert_refused(format!("{named}?ssl-ca=/dev/null"), "holds no certificate"));
        scope.spawn(|| assert_refused(format!("{named}?ssl-mode=disabled"), "ssl-mode"));
        scope.spawn(|| assert_refused(format!("{unnamed}?ssl-mode=required&ssl-ca={ca}"), "certificate"));
        scope.spawn(|| assert_refused(format!("{named}?ssl-mode=verify_ca&ssl-ca={ca}"), "verify_identity"));
    });
}

#[test]
fn a_remote_server_gets_tls_as_soon_as_it_offers_it() {
    let no_tls = if std::env::var_os("TEST_MYSQLD").is_some() { "--tls-version=" } else { "--skip-ssl" };
    let mut server = Mysql::new(&[no_tls]);
    let (database, proxy) = (server.database(), Proxy::to(server.process.address));
    // The resolver reads this as 127.0.0.1, but to the gateway it is a name like any other host's.
    let url = url_at(proxy.address, &database).replace("127.0.0.1", "127.1");
    assert_refused(format!("{url}?ssl-mode=required"), "offers no TLS");
    let gateway = Gateway::on(url).started();
    gateway.log_in("ana", "").send(1, "user:bob", "in the clear").unwrap();
    gateway.await_log("offers no TLS");

    let certificates = Certificates::new("DNS:elsewhere");
    server.process.kill();
    gateway.await_ready(false);
    server.process.command.retain(|option| option != no_tls);
    server.process.command.extend([
        format!("--ssl-cert={}", certificates.path("server.pem")),
        format!("--ssl-key={}", certificates.path("server.key")),
        "--require-secure-transport=ON".into(),
    ]);
    server.start();
    gateway.await_ready(true);
    gateway.log_in("ana", "").send(2, "user:bob", "encrypted").unwrap();
    assert_eq!(gateway.texts("bob"), ["in the clear", "encrypted"]);
    assert_eq!(gateway.log().matches("offers no TLS").count(), 1);
}

#[test]
fn a_user_with_the_servers_strongest_login_gets_in_every_time() {
    let server = Mysql::new(&[]);
    let url = server.url(&server.database());
    server.sql(&match server.sql("SELECT VERSION()")[0].contains("MariaDB") {
        true => {
            format!("INSTALL SONAME 'auth_ed25519'; ALTER USER app IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')")
        }
        false => format!("ALTER USER app IDENTIFIED WITH caching_sha2_password BY '{PASSWORD}'"),
    });
    assert_refused(url.replace("@:/", "wrong"), "Access denied");
    let gateway = Gateway::on(url).started();
    worker_and_time(&gateway);
    // One challenge in 256 ends in a zero byte, which the client library drops. So the readers are made to log in often.
    let (mut root, sessions) =
        (server.root(), "SELECT id FROM information_schema.processlist WHERE user = 'app' ORDER BY id");
    for _ in 0..600 {
        // A kill may also hit a read that is under way.
        eventually("it reads", || gateway.api("GET /v1/users/bob/inbox", "", "").0 == 200);
        // The oldest is the committer's. One of the others may end by itself first.
        for id in &root.query::<u64, _>(sessions).unwrap()[1..] {
            _ = root.query_drop(format!("KILL {id}"));
        }
    }
    let connections: (String, u64) = root.query_first("SHOW GLOBAL STATUS LIKE 'Connections'").unwrap().unwrap();
    assert!(connections.1 > 500 && !gateway.log().contains("Access denied"));
}
