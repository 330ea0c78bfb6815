use super::keys::KEYS;
use super::*;

fn layers(file: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Layers, Error> {
    let mut layers = Layers::default();
    layers.add_file("ringgate.toml", file.as_ref())?;
    layers.add_environment(variables.iter().map(|&(name, value)| (name.into(), value.into())))?;
    Ok(layers)
}

fn settings(file: &str, variables: &[(&str, &str)]) -> Settings {
    Settings::parse(&layers(file, variables).unwrap()).unwrap()
}

fn fault(file: impl AsRef<[u8]>) -> String {
    layers(file, &[]).and_then(|layers| Settings::parse(&layers)).unwrap_err().to_string()
}

#[test]
fn the_environment_wins_over_the_file() {
    let file = "\u{feff}workers = 0x10\r\n[heartbeat]\r\ntimeout = \"1m\"\r\ninterval = \"30s\"\r\n";
    let settings = settings(file, &[("RINGGATE_HEARTBEAT__TIMEOUT", "90s"), ("RINGGATE_LISTEN", "[::]:1")]);
    assert_eq!((settings.heartbeat.timeout.as_secs(), settings.heartbeat.interval.as_secs()), (90, 30));
    assert_eq!((settings.workers, settings.limits.body), (Some(16), 65_536));
    assert_eq!(settings.local_address().to_string(), "[::1]:1");
}

#[test]
fn a_fault_in_the_file_is_named_with_its_line() {
    let cases = [
        ("\n[heartbeat]\ntimout = \"1m\"", r#"3: unknown key "heartbeat.timout"; did you mean "timeout"?"#),
        ("[log]\nlisten = \"x\"", r#"2: unknown key "log.listen"; did you mean "listen", above the first section?"#),
        ("window = 5", r#"1: unknown key "window"; did you mean "window" in [delivery]?"#),
        ("[nonsense]", r#"1: unknown key "nonsense"; `ringgate config` lists the keys"#),
        ("limits = 5", "1: limits is a section: write [limits]"),
        ("workers = 1.5", "1: workers takes quoted text or a whole number, not this float"),
        ("\u{feff}\n\nio = \"iouring\"", r#"3: bad value "iouring" for io: expected one of auto, uring, epoll"#),
        ("store.timeout = 5", r#"1: bad value "5" for store.timeout: expected a duration with its unit"#),
        ("limits.body = \"1MiB\"", r#"1: bad value "1MiB" for limits.body: expected a size"#),
        ("workers = 1\nworkers = 2", "2: duplicate key"),
        ("[store]\ntimeout=5s", "2: in the value of timeout: string values must be quoted"),
        ("data_dir = \"~/rg\"", r#"1: bad value "~/rg" for data_dir: only a shell expands ~"#),
    ];
    for (file, expected) in cases {
        assert!(fault(file).starts_with(&format!("ringgate.toml:{expected}")), "{}", fault(file));
    }
    assert!(fault(b"\xff\xfei\0o\0").contains("save the file as UTF-8"));
}

#[test]
fn an_unknown_variable_is_a_warning() {
    let variables = [("RINGGATE_HEARTBEAT_TIMEOUT", "1s"), ("RINGGATE_CONFIG", "x"), ("HOME", "x")];
    assert_eq!(
        layers("", &variables).unwrap().warnings,
        ["RINGGATE_HEARTBEAT_TIMEOUT is not a setting, and is ignored; did you mean RINGGATE_HEARTBEAT__TIMEOUT?"]
    );
}

#[test]
fn the_secret_is_in_no_error_and_no_output() {
    for file in
        ["auth.secret = \"hunter2\"", "auth.secret = hunter2", "auth.secret = \"hunter2", "auth.secrt = \"hunter2\""]
    {
        assert!(!fault(file).contains("hunter2"), "{}", fault(file));
    }
    let layers = layers("", &[("RINGGATE_AUTH__SECRET", &"hunter2".repeat(5))]).unwrap();
    assert!(!format!("{} {:?}", layers.to_toml(), Settings::parse(&layers)).contains("hunter2"));
}

#[test]
fn the_printed_settings_read_back_the_same() {
    let variables = [("RINGGATE_DATA_DIR", "a \"b\"\\c"), ("RINGGATE_WORKERS", "3"), ("RINGGATE_AUTH__ISSUER", "007")];
    let printed = layers("", &variables).unwrap().to_toml();
    assert_eq!(format!("{:?}", settings(&printed, &[])), format!("{:?}", settings("", &variables)));
}

#[test]
fn the_manual_lists_every_key_with_its_default() {
    let manual = include_str!("../../docs/settings.md");
    for key in KEYS {
        let row =
            format!("| `{}` | {}", key.name, key.default.map(|default| format!("`{default}` |")).unwrap_or_default());
        assert!(manual.contains(&row), "docs/settings.md lacks the row {row}");
    }
}
