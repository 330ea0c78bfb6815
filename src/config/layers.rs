//! Settings as text, each with where it came from, so that an error can point at it.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::Error;
use super::keys::{KEYS, Key};

/// Names the settings file, so it is no setting itself.
const FILE_VARIABLE: &str = "RINGGATE_CONFIG";

/// Later layers win.
#[derive(Default)]
pub struct Layers {
    given: Vec<Given>,
    pub warnings: Vec<String>,
}

struct Given {
    key: &'static Key,
    text: String,
    /// `ringgate.toml:12`, a variable or a flag.
    origin: String,
}

impl Layers {
    /// `flags` are pairs of a key's name and its value, if the flag was given.
    pub fn load(file: Option<&Path>, flags: &[(&str, &Option<String>)]) -> Result<Self, Error> {
        let mut layers = Self::default();
        let named = std::env::var_os(FILE_VARIABLE).filter(|path| !path.is_empty());
        if let Some(path) = file.or(named.as_deref().map(Path::new)) {
            let bytes = std::fs::read(path).map_err(|error| Error(format!("{}: {error}", path.display())))?;
            layers.add_file(&path.display().to_string(), &bytes)?;
        }
        layers.add_environment(std::env::vars_os())?;
        for (name, text) in flags {
            let (key, origin) = (
                Key::find(name).expect("a flag is a key"),
                format!("--{}", name.rsplit('.').next().unwrap_or(name).replace('_', "-")),
            );
            layers.given.extend(text.as_ref().map(|text| Given { key, text: text.clone(), origin }));
        }
        Ok(layers)
    }

    /// The settings in force, as a file that gives them again. Secrets are left out.
    pub fn to_toml(&self) -> String {
        let (mut toml, mut current) = (String::new(), "");
        for key in KEYS {
            let (section, name) = key.section_and_rest();
            if std::mem::replace(&mut current, section) != section {
                _ = writeln!(toml, "[{section}]");
            }
            _ = writeln!(toml, "# {}", key.help);
            _ = match (self.given.iter().rfind(|given| given.key.name == key.name), key.default) {
                (Some(given), _) if key.is_secret() => writeln!(toml, "# {name} is hidden; from {}\n", given.origin),
                (Some(given), _) => writeln!(toml, "{name} = {} # from {}\n", literal(key, &given.text), given.origin),
                (None, Some(default)) => writeln!(toml, "{name} = {}\n", literal(key, default)),
                (None, None) => writeln!(toml, "# {name} =\n"),
            };
        }
        toml.trim_end().to_owned()
    }

    pub(super) fn get<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Error> {
        Ok(self.optional(name, parse)?.expect("the key has a default"))
    }

    /// Every layer's value is checked, also one that a later layer overrides.
    pub(super) fn optional<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Error> {
        let key = Key::find(name).expect("the key is listed");
        let mut value = key.default.map(|default| parse(default).expect("the default is valid"));
        for Given { text, origin, .. } in self.given.iter().filter(|given| given.key.name == name) {
            let shown =
                if key.is_secret() || text.contains("-----BEGIN") { String::new() } else { format!(" {text:?}") };
            value = Some(parse(text).map_err(|why| Error(format!("{origin}: bad value{shown} for {name}: {why}")))?);
        }
        Ok(value)
    }

    pub(super) fn add_file(&mut self, path: &str, bytes: &[u8]) -> Result<(), Error> {
        let origin = |at: usize| format!("{path}:{}", 1 + bytes.iter().take(at).filter(|&&byte| byte == b'\n').count());
        let text = std::str::from_utf8(bytes).map_err(|error| {
            Error(format!("{}: this is not UTF-8; save the file as UTF-8", origin(error.valid_up_to())))
        })?;
        // Only the parser's message: its full report quotes the line, which may hold the secret.
        let table = DeTable::parse(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let line = text.get(..at).and_then(|before| before.rsplit('\n').next()).unwrap_or_default();
            let key = line.split_once('=').map(|(key, _)| format!("in the value of {}: ", key.trim()));
            Error(format!("{}: {}{}", origin(at), key.unwrap_or_default(), error.message()))
        })?;
        self.add_table("", table.get_ref(), &origin)
    }

    pub(super) fn add_environment(
        &mut self,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<(), Error> {
        for (variable, value) in variables {
            let origin = variable.to_string_lossy().into_owned();
            let Some(name) = origin.strip_prefix("RINGGATE_").filter(|_| origin != FILE_VARIABLE) else {
                continue;
            };
            if let Some(key) = KEYS.iter().find(|key| key.variable() == origin) {
                let text = value.into_string().map_err(|_| Error(format!("{origin}: the value is not UTF-8")))?;
                self.given.push(Given { key, text, origin });
            } else {
                let hint =
                    Key::nearest(&name.replace("__", ".")).map(|key| format!("; did you mean {}?", key.variable()));
                self.warnings.push(format!("{origin} is not a setting, and is ignored{}", hint.unwrap_or_default()));
            }
        }
        Ok(())
    }

    fn add_table(&mut self, prefix: &str, table: &DeTable, origin: &dyn Fn(usize) -> String) -> Result<(), Error> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            let (here, name) = (origin(name.span().start), format!("{prefix}{}", name.get_ref()));
            let is_section = !name.is_empty() && KEYS.iter().any(|key| key.section_and_rest().0 == name);
            let (key, text) = match (Key::find(&name), value.get_ref()) {
                (None, DeValue::Table(inner)) if is_section || !inner.is_empty() => {
                    self.add_table(&format!("{name}."), inner, origin)?;
                    continue;
                }
                (None, _) if is_section => return Err(Error(format!("{here}: {name} is a section: write [{name}]"))),
                (None, _) => return Err(Error(format!("{here}: unknown key {name:?}{}", hint(prefix, &name)))),
                (Some(key), DeValue::String(text)) => (key, text.to_string()),
                (Some(key), DeValue::Integer(number)) => match i128::from_str_radix(number.as_str(), number.radix()) {
                    Ok(number) => (key, number.to_string()),
                    Err(_) => (key, number.as_str().to_owned()),
                },
                (Some(key), DeValue::Boolean(is_on)) if key.is_switch() => (key, is_on.to_string()),
                (Some(key), DeValue::Array(items)) if key.is_list() => {
                    let texts: Option<Vec<_>> = items.iter().map(|item| item.get_ref().as_str()).collect();
                    (key, texts.ok_or_else(|| Error(format!("{here}: each item of {name} must be quoted")))?.join(","))
                }
                (Some(_), other) => {
                    let found = other.type_str();
                    return Err(Error(format!("{here}: {name} takes quoted text or a whole number, not this {found}")));
                }
            };
            self.given.push(Given { key, text, origin: here });
        }
        Ok(())
    }
}

fn hint(prefix: &str, name: &str) -> String {
    match Key::nearest(name).map(Key::section_and_rest) {
        None => "; `ringgate config` lists the keys".into(),
        Some((section, rest)) if section == prefix.trim_end_matches('.') => format!("; did you mean {rest:?}?"),
        Some(("", rest)) => format!("; did you mean {rest:?}, above the first section?"),
        Some((section, rest)) => format!("; did you mean {rest:?} in [{section}]?"),
    }
}

fn literal(key: &Key, text: &str) -> toml::Value {
    if let Some(is_on) = text.parse::<bool>().ok().filter(|_| key.is_switch()) {
        return is_on.into();
    }
    text.parse()
        .ok()
        .filter(|number: &i64| number.to_string() == text)
        .map_or_else(|| text.into(), toml::Value::Integer)
}
