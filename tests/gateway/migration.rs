//! From format 1 to format 2. `released` has the tests that need the older binary.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use ringgate_test_support::*;

use crate::fixtures::*;

const NEEDS_MIGRATION: i32 = 3;

fn format_1() -> PathBuf {
    Path::new(FIXTURES).join("format-1")
}

fn status(gateway: &Gateway) -> i32 {
    gateway.run(&["store", "status"]).0
}

fn on_database(database: &str) -> Gateway {
    gateway("auto").set("store.mysql", Mysql::shared().url(database))
}

#[test]
fn a_backup_of_an_older_store_does_not_migrate_it() {
    for old in [with_archive(&format_1().join("embedded.tar.gz")), on_database(&database_of(&format_1()))] {
        let (file, restored) = (old.path("export"), gateway("auto"));
        assert_eq!((status(&old), status(&restored)), (NEEDS_MIGRATION, 0));
        store(&old, "export", &file).unwrap();
        assert!(store(&old, "import", &file).unwrap_err().contains("already holds data"));
        assert!(old.run(&["store", "set-retention", "1d"]).2.contains("store migrate"));
        assert_eq!(status(&old), NEEDS_MIGRATION);
        store(&restored, "import --move", &file).unwrap();
        assert_shows(&restored.started(), &format_1());

        let (code, _, log) = old.run(&["store", "migrate"]);
        assert!(code == 0 && log.contains("migrating the") && status(&old) == 0, "{log}");
    }
}

#[test]
fn a_first_start_without_settings_expires_nothing_of_an_older_store() {
    for old in [with_archive(&format_1().join("embedded.tar.gz")), on_database(&database_of(&format_1()))] {
        let mut old = old.unset("store.retention").with_faults();
        old.switches.set(Switch::ClockStepSeconds, 400 * 86_400);
        assert_eq!(old.run(&["store", "migrate"]).0, 0);
        old.switches.set(Switch::ClockStepSeconds, 0);
        old.start();
        assert_shows(&old, &format_1());
    }
}

#[test]
fn a_slip_in_the_first_retention_deletes_nothing() {
    for old in [with_archive(&format_1().join("embedded.tar.gz")), on_database(&database_of(&format_1()))] {
        let mut old = old.set("store.retention", "30m");
        assert!(!old.try_start() && old.log().contains("store set-retention"), "{}", old.log());
        assert_shows(&old.unset("store.retention").started(), &format_1());
    }
}

#[test]
fn the_embedded_store_survives_a_kill_in_its_migration() {
    for archive in ["embedded.tar.gz", "embedded-tables.tar.gz"] {
        // Each copy is killed in a later sync than the one before, until a migration ends by itself.
        for passed in 0.. {
            let old = with_archive(&format_1().join(archive)).with_faults();
            old.switches.set(Switch::HoldSyncs, 1);
            let mut command = old.command(&["store", "migrate"]);
            command.env("FAULT_SYNCS_PASSED", passed.to_string()).stdout(Stdio::null()).stderr(Stdio::null());
            let mut child = command.spawn().unwrap();
            eventually("it is held, or done", || {
                old.switches.is_on(Switch::SyncsHeld) || child.try_wait().unwrap().is_some()
            });
            child.kill().unwrap();
            let code = child.wait().unwrap().code();
            old.switches.set(Switch::HoldSyncs, 0);
            assert_shows(&old.started(), &format_1());
            if let Some(code) = code {
                assert!(code == 0 && passed > 0);
                break;
            }
        }
    }
}

/// To the server, a client that is killed is a connection that ends.
#[test]
fn the_tables_survive_a_cut_after_any_statement_and_end_up_like_new_ones() {
    let (server, database, fresh) = (Mysql::shared(), database_of(&format_1()), Mysql::shared().database());
    let stage = || {
        server.sql(&format!(
            "SELECT schema_version FROM {database}.im_store; SHOW TABLES FROM {database} LIKE 'im_contact'"
        ))
    };
    let (mut cuts, mut bytes) = (0, 1000);
    loop {
        let stage_before = stage();
        let cutter = FaultyLink::to(server.process.address);
        cutter.cut_after([(Lose::Request, bytes)]);
        let (code, _, log) = Gateway::on(url_at(cutter.address, &database)).run(&["store", "migrate"]);
        cuts += usize::from(code != 0 && log.contains("step"));
        if code == 0 {
            break;
        }
        // The statements before the change of version, or the drop of im_contact, are not sent again, so the cuts start anew.
        bytes = if stage() == stage_before { bytes + 100 } else { 1000 };
    }
    assert!(cuts >= 5, "only {cuts} cuts fell among the steps");
    assert_shows(&on_database(&database).started(), &format_1());

    on_database(&fresh).started();
    let layout = |database: &str| {
        server.sql(&format!(
            "SELECT CONCAT_WS(' ', table_name, column_name, column_type, is_nullable, column_default, extra)
             FROM information_schema.columns WHERE table_schema = '{database}' ORDER BY table_name, ordinal_position;
             SELECT CONCAT_WS(' ', table_name, index_name, column_name) FROM information_schema.statistics
             WHERE table_schema = '{database}' ORDER BY table_name, index_name, seq_in_index"
        ))
    };
    assert_eq!(layout(&database), layout(&fresh));
}

#[test]
fn a_migration_waits_for_the_older_gateways_and_covers_their_revoked_devices() {
    let (server, database) = (Mysql::shared(), database_of(&format_1()));
    server.sql(&format!(
        "USE {database}; INSERT INTO im_revocation VALUES ('cy', 'phone', 5);
         REPLACE INTO im_committer VALUES (7, 7, 0, 0, UTC_TIMESTAMP(3) + INTERVAL 1 MINUTE)"
    ));
    let (old, restored) = (on_database(&database), gateway("auto"));
    assert!(old.run(&["store", "migrate"]).2.contains("stop the other gateways first"));
    assert_eq!(server.sql(&format!("SELECT schema_version FROM {database}.im_store")), ["1"]);

    server.sql(&format!("UPDATE {database}.im_committer SET lease_until = UTC_TIMESTAMP(3)"));
    store(&old, "export", &old.path("export")).unwrap();
    store(&restored, "import", &old.path("export")).unwrap();
    for gateway in [old.started(), restored.started()] {
        let hello = wire::Hello { token: token_of_1970("cy"), device: "another".into(), ..Default::default() };
        assert_eq!(gateway.greet(hello).goodbye().advice(), wire::Advice::NewToken);
    }
}

#[test]
fn a_user_without_the_rights_for_a_migration_leaves_the_tables_to_the_older_version() {
    for right in ["CREATE", "ALTER"] {
        let (server, database) = (Mysql::shared(), database_of(&format_1()));
        server.sql(&format!("REVOKE {right} ON {database}.* FROM app"));
        let (code, _, log) = on_database(&database).run(&["store", "migrate"]);
        assert!(code != 0 && log.contains(&format!("{right} command denied")), "{log}");
        assert_eq!(server.sql(&format!("SELECT schema_version FROM {database}.im_store")), ["1"]);
    }
}
