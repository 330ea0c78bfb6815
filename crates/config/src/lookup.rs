//! Finds a setting by the name that a user wrote, or guesses which one a wrong name means.

use crate::key::{FILE_SUFFIX, Key};
use crate::settings::KEYS;

impl Key {
    pub fn find(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name == name)
    }

    /// Returns the key that `name` sets, and whether it does so by naming a file.
    pub fn find_with_file_form(name: &str) -> Option<(&'static Self, bool)> {
        let by_file = || Self::find(name.strip_suffix(FILE_SUFFIX)?).filter(|key| key.is_secret);
        Self::find(name).map(|key| (key, false)).or_else(|| Some((by_file()?, true)))
    }

    /// Returns the key that a mistyped or misplaced name most likely means, and whether its `…_file` form is meant.
    pub fn nearest(name: &str) -> Option<(&'static Self, bool)> {
        let name = name.to_lowercase();
        let stem = [FILE_SUFFIX, "-file", ".file", "file", "_path"].iter().find_map(|ending| name.strip_suffix(ending));
        let key = Self::nearest_to_stem(stem.unwrap_or(&name))?;
        Some((key, stem.is_some() && key.is_secret))
    }

    fn nearest_to_stem(name: &str) -> Option<&'static Self> {
        let last = name.rsplit('.').next().unwrap_or_default();
        let likeness = |key: &Self| strsim::normalized_damerau_levenshtein(name, key.name);
        let closest = KEYS.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|key| likeness(key) > 0.7);
        closest.or_else(|| KEYS.iter().find(|key| key.section_and_rest().1 == last))
    }
}
