//! Settings as text, each with where it came from, so that an error can point at it.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use crate::declare::Source;
use crate::error::Error;
use crate::given::{self, Given};
use crate::key::{FILE_SUFFIX, Key};
use crate::settings::KEYS;

/// This variable names the settings file, and is not a setting itself.
const FILE_VARIABLE: &str = "RINGGATE_CONFIG";
/// A list is kept as its items with commas between them. This stands for `[]`, which unlike empty text is a value.
const EMPTY_LIST: &str = ",";

/// The values from the file, the environment and the flags, in that order. A later one overrides an earlier one.
#[derive(Default)]
pub struct Layers {
    given: Vec<Given>,
    pub warnings: Vec<String>,
}

impl Layers {
    /// `flags` are pairs of a key's name and its value, if the flag was given.
    pub fn load(file: Option<&Path>, flags: &[(&str, &Option<String>)]) -> Result<Self, Error> {
        let mut layers = Self::default();
        let named = std::env::var_os(FILE_VARIABLE).map(|path| text_of(FILE_VARIABLE, path)).transpose()?;
        let named = given::clean(named.as_deref().unwrap_or_default(), false);
        let named = named.map_err(|why| Error(format!("{FILE_VARIABLE}: {why}")))?;
        if let Some(path) = file.or((!named.is_empty()).then_some(Path::new(named))) {
            let bytes = std::fs::read(path).map_err(|error| Error(format!("{}: {error}", path.display())))?;
            layers.add_file(&path.display().to_string(), &bytes)?;
        }
        layers.add_environment(std::env::vars_os())?;
        let mut layer = Vec::new();
        for (name, text) in flags {
            let Some(text) = text else { continue };
            let origin = format!("--{}", name.rsplit('.').next().unwrap_or(name).replace('_', "-"));
            layer.push(Given::from_bare_text(Key::find(name).expect("a flag is a key"), false, text, origin)?);
        }
        layers.add_layer(layer)?;
        Ok(layers)
    }

    /// Writes the settings in force as a TOML file that would give the same ones. Secrets are left out.
    pub fn to_toml(&self) -> String {
        let (mut toml, mut current) = (String::new(), "");
        for key in KEYS {
            let (section, name) = key.section_and_rest();
            if std::mem::replace(&mut current, section) != section {
                _ = writeln!(toml, "[{section}]");
            }
            _ = writeln!(toml, "# {}", key.help);
            _ = match (self.given.iter().rfind(|given| given.key.name == key.name), key.default) {
                (Some(Given { is_file: true, text, origin, .. }), _) => {
                    writeln!(toml, "{name}{FILE_SUFFIX} = {} # from {origin}\n", toml::Value::from(text.as_str()))
                }
                (Some(given), _) if key.is_secret => writeln!(toml, "# {name} is hidden; from {}\n", given.origin),
                (Some(given), _) => writeln!(toml, "{name} = {} # from {}\n", literal(key, &given.text), given.origin),
                (None, Some(default)) => writeln!(toml, "{name} = {}\n", literal(key, default)),
                (None, None) if key.is_secret => writeln!(toml, "# {name} =\n# {name}{FILE_SUFFIX} =\n"),
                (None, None) => writeln!(toml, "# {name} =\n"),
            };
        }
        toml.trim_end().to_owned()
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
            // Text that is copied from a web page or a word processor has characters that only look like TOML's.
            let whole_line = text.get(at - line.len()..).and_then(|rest| rest.lines().next()).unwrap_or_default();
            let foreign = whole_line.chars().find(|character| "\u{a0}\u{202f}\u{3000}“”‘’".contains(*character));
            let hint =
                foreign.map(|character| format!("; replace U+{:04X} with a plain space or quote", character as u32));
            Error(format!("{}: {}{}{}", origin(at), key.unwrap_or_default(), error.message(), hint.unwrap_or_default()))
        })?;
        let mut layer = Vec::new();
        read_table("", table.get_ref(), &origin, &mut layer)?;
        self.add_layer(layer)
    }

    pub(super) fn add_environment(
        &mut self,
        variables: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<(), Error> {
        let mut layer = Vec::new();
        for (variable, value) in variables {
            let origin = variable.to_string_lossy().into_owned();
            let Some(name) = origin.strip_prefix("RINGGATE_").filter(|_| origin != FILE_VARIABLE) else {
                continue;
            };
            let name = name.replace("__", ".").to_lowercase();
            let variable_of = |(key, is_file): (&Key, bool)| if is_file { key.file_variable() } else { key.variable() };
            if let Some((key, is_file)) = Key::find_with_file_form(&name).filter(|&found| variable_of(found) == origin)
            {
                layer.push(Given::from_bare_text(key, is_file, &text_of(&origin, value)?, origin)?);
            } else if !is_service_link(&origin, &value) {
                let hint = Key::nearest(&name).map(|nearest| format!("; did you mean {}?", variable_of(nearest)));
                self.warnings.push(format!("{origin} is not a setting, and is ignored{}", hint.unwrap_or_default()));
            }
        }
        self.add_layer(layer)
    }

    /// An empty value counts as not given, since that is what a template makes of a variable that is unset.
    fn add_layer(&mut self, layer: Vec<Given>) -> Result<(), Error> {
        let (empty, filled): (Vec<_>, Vec<_>) = layer.into_iter().partition(|given| given.text.trim().is_empty());
        let with_key = |key: &'static Key| filled.iter().filter(move |given| given.key.name == key.name);
        if let Some(given) = empty.iter().find(|given| given.key.refuses_empty && with_key(given.key).count() == 0) {
            let (origin, name) = (&given.origin, given.name());
            return Err(Error(format!("{origin}: {name} is empty; give it a value, or leave it out altogether")));
        }
        for by_file in filled.iter().filter(|given| given.is_file) {
            if let Some(direct) = with_key(by_file.key).find(|given| !given.is_file) {
                let (origins, name) = (format!("{} and {}", direct.origin, by_file.origin), direct.key.name);
                return Err(Error(format!("{origins}: set {name} or {name}{FILE_SUFFIX}, not both")));
            }
        }
        self.given.extend(filled);
        Ok(())
    }
}

impl Source for Layers {
    /// Every layer's value is checked, also one that a later layer overrides. A file is read only if it is in force, so that
    /// whoever may not read it can give the secret in another way.
    fn optional<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Error> {
        let key = Key::find(name).expect("the key is listed");
        let mut value = key.default.map(|default| parse(default).expect("the default is valid"));
        let mut layers = self.given.iter().filter(|given| given.key.name == name).peekable();
        while let Some(given) = layers.next() {
            if !given.is_file || layers.peek().is_none() {
                value = Some(given.parse(&parse)?);
            }
        }
        Ok(value)
    }
}

fn read_table(
    prefix: &str,
    table: &DeTable,
    origin: &dyn Fn(usize) -> String,
    layer: &mut Vec<Given>,
) -> Result<(), Error> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(name, _)| name.span().start);
    for (name, value) in entries {
        let (here, name) = (origin(name.span().start), format!("{prefix}{}", name.get_ref()));
        let is_section = !name.is_empty() && KEYS.iter().any(|key| key.section_and_rest().0 == name);
        let (key, is_file) = match (Key::find_with_file_form(&name), value.get_ref()) {
            (Some(found), _) => found,
            (None, DeValue::Table(inner)) if is_section || !inner.is_empty() => {
                read_table(&format!("{name}."), inner, origin, layer)?;
                continue;
            }
            (None, _) if is_section => return Err(Error(format!("{here}: {name} is a section: write [{name}]"))),
            (None, _) => return Err(Error(format!("{here}: unknown key {name:?}{}", hint(prefix, &name)))),
        };
        let text = match value.get_ref() {
            DeValue::String(text) if key.has_lines && !is_file => {
                given::split_at_commas(text).map_err(|why| Error(format!("{here}: {name}: {why}")))?
            }
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => number.to_string(),
                Err(_) => number.as_str().to_owned(),
            },
            DeValue::Boolean(is_on) if key.is_boolean => is_on.to_string(),
            DeValue::Array(items) if key.is_list && !key.has_lines && !is_file && items.is_empty() => EMPTY_LIST.into(),
            DeValue::Array(items) if key.is_list && !is_file => {
                let texts: Option<Vec<_>> = items.iter().map(|item| item.get_ref().as_str()).collect();
                let texts = texts.ok_or_else(|| Error(format!("{here}: each item of {name} must be quoted")))?;
                texts.join(if key.has_lines { "\n" } else { "," })
            }
            other => {
                let found = other.type_str();
                return Err(Error(format!("{here}: {name} takes quoted text or a whole number, not this {found}")));
            }
        };
        layer.push(Given { key, is_file, text, origin: here });
    }
    Ok(())
}

fn text_of(variable: &str, value: OsString) -> Result<String, Error> {
    value.into_string().map_err(|_| Error(format!("{variable}: the value is not UTF-8")))
}

/// Kubernetes gives every pod such variables for each Service, and a Service is likely to be named `ringgate` or
/// `ringgate-admin`. Its `RINGGATE_PORT` is a URL, so a bare number there is somebody's mistake.
fn is_service_link(variable: &str, value: &OsStr) -> bool {
    ["_SERVICE_HOST", "_SERVICE_PORT", "_PORT_"].iter().any(|part| variable.contains(part))
        || (variable.ends_with("_PORT") && value.to_string_lossy().contains("://"))
}

fn hint(prefix: &str, name: &str) -> String {
    let Some((key, is_file)) = Key::nearest(name) else {
        return "; `ringgate config` lists the keys".into();
    };
    let (section, rest) = key.section_and_rest();
    let rest = format!("{rest}{}", if is_file { FILE_SUFFIX } else { "" });
    match section {
        _ if section == prefix.trim_end_matches('.') => format!("; did you mean {rest:?}?"),
        "" => format!("; did you mean {rest:?}, above the first section?"),
        _ => format!("; did you mean {rest:?} in [{section}]?"),
    }
}

fn literal(key: &Key, text: &str) -> toml::Value {
    if key.is_list && text == EMPTY_LIST {
        return toml::Value::Array(Vec::new());
    }
    if let Some(is_on) = text.parse::<bool>().ok().filter(|_| key.is_boolean) {
        return is_on.into();
    }
    text.parse()
        .ok()
        .filter(|number: &i64| number.to_string() == text)
        .map_or_else(|| text.into(), toml::Value::Integer)
}
