//! One value as somebody gave it: the text itself, or for a secret the path of a file that holds it.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::Error;
use crate::key::{FILE_SUFFIX, Key};
use crate::secret::MIN_BYTES;
use crate::values;

/// A secret's file is read no further, in case the path names a device or a database.
const MAX_FILE_BYTES: u64 = 64 << 10;
const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

pub struct Given {
    pub key: &'static Key,
    /// The `…_file` form of the key was used, so `text` is a path.
    pub is_file: bool,
    pub text: String,
    /// Where the value was given: a line such as `ringgate.toml:12`, a variable or a flag.
    pub origin: String,
}

impl Given {
    /// Takes the value of a variable or a flag. Unlike TOML, those have no syntax that shows where a value ends, so a
    /// line break or quotes from an env file arrive as part of it.
    pub fn from_bare_text(key: &'static Key, is_file: bool, text: &str, origin: String) -> Result<Self, Error> {
        let cleaned = clean(text, key.is_secret && !is_file).map_err(|why| Error(format!("{origin}: {why}")))?;
        // The folder under the cleaned name would be a new, empty store.
        if key.name == "data_dir" && cleaned != text && Path::new(text).is_dir() {
            return Err(Error(format!(
                "{origin}: white space at the ends of a value is dropped, but there is a folder named {text:?}; \
                 rename it to {cleaned:?}"
            )));
        }
        let text = match key.has_lines && !is_file {
            true => split_at_commas(cleaned).map_err(|why| Error(format!("{origin}: {why}")))?,
            false => cleaned.into(),
        };
        Ok(Self { key, is_file, text, origin })
    }

    /// The setting's name, as it was written.
    pub fn name(&self) -> String {
        format!("{}{}", self.key.name, if self.is_file { FILE_SUFFIX } else { "" })
    }

    /// Parses the value, after reading it from its file if need be. No error quotes a secret.
    pub fn parse<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Error> {
        let Self { key, text, origin, .. } = self;
        // A secret may have been put where its path belongs.
        let is_hidden = if self.is_file { !is_path(text) } else { key.is_secret || text.contains("-----BEGIN") };
        let shown = if is_hidden { String::new() } else { format!(" {text:?}") };
        let value = self.value().and_then(|value| parse(&value));
        value.map_err(|why| Error(format!("{origin}: bad value{shown} for {}: {why}", self.name())))
    }

    fn value(&self) -> Result<Cow<'_, str>, String> {
        if self.is_file {
            return self.read_file().map(Cow::Owned);
        }
        if self.key.is_secret && is_path(self.text.trim()) {
            return Err(format!(
                "it names a file, and would itself be taken for the secret; to read the file, set {}{FILE_SUFFIX} or {}",
                self.key.name,
                self.key.file_variable()
            ));
        }
        Ok(Cow::Borrowed(&self.text))
    }

    fn read_file(&self) -> Result<String, String> {
        let mut bytes = Vec::new();
        File::open(values::path(&self.text)?)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read the file: {error}"))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(format!("the file has over {MAX_FILE_BYTES} bytes"));
        }
        // UTF-16 without a byte-order mark is valid UTF-8, with a zero after each letter.
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or("the file is not text in UTF-8; save it as UTF-8")?;
        if self.key.has_lines {
            let lines =
                text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim).filter(|line| !is_comment(line));
            return as_lines(lines.map(check_listed_secret).collect::<Result<Vec<_>, _>>()?.into_iter());
        }
        let lines = clean(&text, true)?.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
        match lines.collect::<Vec<_>>()[..] {
            [] => Err("the file is empty".into()),
            [line] => check_no_name(line).map(Into::into),
            ref lines if self.key.is_list => Ok(lines.join(",")),
            ref lines => Err(format!("the file has {} lines; it must hold the value alone, on one line", lines.len())),
        }
    }
}

/// Drops a byte-order mark and the white space at the ends, and refuses quotes around the rest. They are not dropped too,
/// since another program that reads the same value would keep them. A random secret may begin with one by chance.
pub fn clean(text: &str, is_secret: bool) -> Result<&str, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let is_quoted = |&(open, close): &(char, char)| text.starts_with(open) && (text.ends_with(close) || !is_secret);
    if QUOTES.iter().any(is_quoted) {
        return Err("the value is in quotes, which would become part of it; remove them".into());
    }
    Ok(text)
}

/// Puts each secret of a list that is written as one text on a line of its own.
pub fn split_at_commas(text: &str) -> Result<String, String> {
    as_lines(text.split([',', '\r', '\n']))
}

fn is_comment(line: &str) -> bool {
    line.strip_prefix('#').is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '#']))
}

/// Refuses a line of a file of secrets that is probably more than one secret. It would be accepted as a whole otherwise.
fn check_listed_secret(line: &str) -> Result<&str, String> {
    if line.starts_with('#') || line.contains(" #") || line.contains("\t#") {
        return Err(
            "a # in it may be a comment or part of a secret; put a comment on a line of its own, after \"# \"".into()
        );
    }
    if line.ends_with(',') || line.split(',').filter(|part| part.len() >= MIN_BYTES).count() > 1 {
        return Err("a line has a comma after a secret; put each secret on a line of its own, without commas".into());
    }
    check_no_name(line)
}

/// Refuses a line in the form of an env file, such as `SECRET=…`. In base64, only further `=` follow one.
fn check_no_name(line: &str) -> Result<&str, String> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=').unwrap_or_default();
    let is_name = name.len() >= 3 && name.chars().all(|char| char.is_ascii_uppercase() || char == '_');
    if is_name && value.len() > 1 {
        return Err("the line begins with a name and =, which would become part of the value; remove them".into());
    }
    Ok(line)
}

fn as_lines<'a>(items: impl Iterator<Item = &'a str>) -> Result<String, String> {
    let items = items.map(|item| clean(item, true)).filter(|item| *item != Ok(""));
    let lines = items.collect::<Result<Vec<_>, _>>()?.join("\n");
    if lines.starts_with('[') && lines.ends_with(']') {
        return Err("the list is in brackets, which would become part of its secrets; remove them".into());
    }
    Ok(lines)
}

/// Whether `text` names a file, or is written like the path of one that is missing. A leading slash alone does not tell,
/// since base64 has slashes too. But it has no dot, and with slashes it has no dash or underscore.
fn is_path(text: &str) -> bool {
    let path = Path::new(text);
    let is_in_a_folder = path.is_absolute() && path.ancestors().any(|above| above.parent().is_some() && above.is_dir());
    let looks_like_one = ["/", "./", "../"].iter().any(|start| text.starts_with(start))
        && text.matches('/').count() > 1
        && text.contains(['.', '-', '_'])
        && text.chars().all(|char| char.is_ascii_alphanumeric() || "/.-_".contains(char));
    path.exists() || is_in_a_folder || looks_like_one
}
