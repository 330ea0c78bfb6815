//! What is in `deploy/`: against a real Prometheus, and as a package.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ringgate_test_support::*;
use serde_json::Value;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

#[test]
fn prometheus_scrapes_every_series_that_the_dashboard_and_the_alerts_name() {
    let (gateway, mut prometheus) = (Gateway::new("auto").started(), Process::new());
    fs::write(gateway.path("scraped"), gateway.get("/metrics").1).unwrap();
    succeed(program("promtool").args(["check", "metrics"]).stdin(fs::File::open(gateway.path("scraped")).unwrap()));
    succeed(program("promtool").args(["test", "rules", "alerts.test.yml"]).current_dir(DEPLOY));

    let settings = format!(
        "rule_files: [{DEPLOY}/alerts.yml]\nscrape_configs:\n\
         - {{ job_name: ringgate, scrape_interval: 1s, static_configs: [{{ targets: ['{}'] }}] }}",
        gateway.admin
    );
    fs::write(prometheus.path("prometheus.yml"), settings).unwrap();
    let command = format!(
        "prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={}",
        prometheus.address
    );
    prometheus.command = command.split(' ').map(Into::into).collect();
    prometheus.start(|process| TcpStream::connect(process.address).is_ok());
    let query = |expression: &str| {
        let answer = try_http(prometheus.address, &format!("GET /api/v1/query?query={}", escaped(expression)), "", b"");
        let body = answer.unwrap().1;
        // It may come in chunks.
        let json = body.find('{').zip(body.rfind('}')).map_or("null", |(first, last)| &body[first..=last]);
        serde_json::from_str::<Value>(json).unwrap()
    };
    let exists = |series: &str| query(&format!("count({series})"))["data"]["result"][0].is_object();
    eventually("it has been scraped", || exists("up == 1") && exists("ringgate_ready == 1"));

    let [dashboard, alerts] =
        ["dashboard.json", "alerts.yml"].map(|name| fs::read_to_string(format!("{DEPLOY}/{name}")).unwrap());
    let words =
        [&dashboard, &alerts].into_iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let series: BTreeSet<_> =
        words.filter(|word| word.starts_with("ringgate_") || word.starts_with("process_")).collect();
    assert!(series.len() > 30);
    series.into_iter().for_each(|series| assert!(exists(series), "{series}"));
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    for expression in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| pluck(panel["targets"].as_array().unwrap(), "/expr"))
    {
        let expression = expression.replace("$instance", ".+").replace("$__rate_interval", "1m");
        assert_eq!(query(&format!("count({expression})"))["status"], "success", "{expression}");
    }
}

#[test]
fn every_alert_has_a_runbook_and_a_test() {
    let [alerts, tests, runbooks] = ["alerts.yml", "alerts.test.yml", "../docs/runbooks.md"]
        .map(|name| fs::read_to_string(format!("{DEPLOY}/{name}")).unwrap());
    let names: Vec<_> = alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert_eq!(names.len(), runbooks.matches("\n### ").count());
    for name in names {
        assert!(alerts.contains(&format!("runbook_url: docs/runbooks.md#{}\n", name.to_lowercase())), "{name}");
        assert!(
            runbooks.contains(&format!("\n### {name}\n")) && tests.contains(&format!("alertname: {name}\n")),
            "{name}"
        );
    }
}

#[test]
fn the_manifest_fits_the_schemas_of_kubernetes_and_its_settings_start_a_gateway() {
    const READ: &str = "
import json, sys, yaml, kubernetes_validate
objects = list(yaml.safe_load_all(open(sys.argv[1])))
for one in objects:
    kubernetes_validate.validate(one, '1.35', strict=True)
json.dump(objects, sys.stdout)
";
    let mut python = program("/usr/bin/python3");
    python.env("PYTHONPATH", python_packages()).args(["-c", READ, &format!("{DEPLOY}/kubernetes.yaml")]);
    let objects: Value = serde_json::from_slice(&succeed(&mut python)).unwrap();

    let (mysql, redis) = (Mysql::shared().url(&Mysql::shared().database()), Redis::shared().url());
    let secrets = MountedSecrets::new(&[
        ("auth-secret", SECRET),
        ("api-key", API_KEY),
        ("hooks-secret", &format!("whsec_{}", "A".repeat(32))),
        ("auth-extra-secrets", ""),
        ("extra-api-keys", ""),
        ("hooks-extra-secrets", ""),
        ("mysql-url", &mysql),
        ("redis-url", &redis),
    ]);
    let (certificates, metrics) = (Certificates::with_key("DNS:chat.test", Certificates::P_256), free_address());
    let settings = (objects[0]["data"]["ringgate.toml"].as_str().unwrap())
        .replace("/etc/ringgate/secrets/", &secrets.path(""))
        .replace("/etc/ringgate/tls/tls.crt", &certificates.path("server.pem"))
        .replace("/etc/ringgate/tls/tls.key", &certificates.path("server.key"))
        .replace("0.0.0.0:7702", &metrics.to_string());
    let gateway =
        Gateway::new("epoll").unset("auth.secret").unset("auth.api_key").variable("RINGGATE_CONFIG", "pod.toml");
    fs::write(gateway.path("pod.toml"), settings).unwrap();
    let gateway = gateway.started();
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let path = objects[1]["spec"]["template"]["spec"]["containers"][0][probe]["httpGet"]["path"].as_str().unwrap();
        assert_eq!(try_http(metrics, &format!("GET {path}"), "", b"").unwrap().0, 200);
    }
    gateway.log_in("ana", "").send(1, "user:bob", "hello").unwrap();
}

#[test]
fn the_package_has_its_manuals_and_a_sound_unit_and_runs_for_an_ordinary_user() {
    let folder = tempfile::tempdir().unwrap();
    let (root, mut make) = (folder.path().join("root"), program(format!("{DEPLOY}/make-deb")));
    make.env("DPKG_DEB_COMPRESSOR_TYPE", "none").arg(Path::new(&gateway_binary()).parent().unwrap()).arg(folder.path());
    let package = String::from_utf8(succeed(&mut make)).unwrap();
    succeed(program("dpkg-deb").args(["--extract", package.trim()]).arg(&root));
    for file in
        ["man/man1/ringgate-upgrade.1.gz", "man/man1/ringgate-loadgen-chat.1.gz", "zsh/vendor-completions/_ringgate"]
    {
        assert!(root.join("usr/share").join(file).exists(), "{file}");
    }
    for linked in ["LICENSE", "sysctl/limits.conf", "deploy/compose.yaml", "deploy/alerts.yml"] {
        assert!(root.join("usr/share/doc/ringgate").join(linked).exists(), "{linked}");
    }
    let complete = "source usr/share/bash-completion/completions/ringgate; COMP_WORDS=(ringgate doc) COMP_CWORD=1; _ringgate ringgate doc ringgate; echo $COMPREPLY";
    assert_eq!(succeed(program("bash").args(["-c", complete]).current_dir(&root)), b"doctor\n");
    let unit = fs::read_to_string(root.join("lib/systemd/system/ringgate.service")).unwrap();
    fs::write(root.join("ringgate.service"), unit.replace("/usr/bin/", &format!("{}/usr/bin/", root.display())))
        .unwrap();
    let verdict =
        program("systemd-analyze").args(["verify", "--man=no"]).arg(root.join("ringgate.service")).output().unwrap();
    assert!(verdict.status.success() && !String::from_utf8_lossy(&verdict.stderr).contains("ringgate"), "{verdict:?}");

    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let mut gateway = Gateway::new("auto").set("data_dir", folder.path().join("data").display());
    gateway = gateway.variable("RINGGATE_CONFIG", root.join("etc/ringgate/ringgate.toml").display());
    gateway.launcher = vec![root.join("usr/bin/ringgate").display().to_string()];
    if nix::unistd::geteuid().is_root() {
        gateway = gateway.under(&["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]);
    }
    gateway.start();
    let mut bob = gateway.log_in("bob", "");
    gateway.upgrade();
    assert_eq!(gateway.run(&["send", "--as", "ana", "--to", "user:bob", "hello"]).0, 0);
    assert_eq!(text_of(&bob.event(1)), "hello");
    succeed(gateway.beside(root.join("usr/bin/ringgate-loadgen").to_str().unwrap()).args([
        "chat",
        "--connections=10",
        "--duration=100ms",
    ]));
}
