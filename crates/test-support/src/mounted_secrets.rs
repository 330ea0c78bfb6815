//! A folder of secrets that changes as Kubernetes changes one: all its files at once, by turning a symbolic link.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

pub struct MountedSecrets {
    folder: TempDir,
    files: BTreeMap<String, String>,
}

impl MountedSecrets {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let mut secrets = Self { folder: tempfile::tempdir().unwrap(), files: BTreeMap::new() };
        secrets.change(files);
        files.iter().for_each(|(name, _)| symlink(format!("..data/{name}"), secrets.path(name)).unwrap());
        secrets
    }

    /// Replaces these files, and keeps the others.
    pub fn change(&mut self, files: &[(&str, &str)]) {
        self.files.extend(files.iter().map(|&(name, text)| (name.into(), text.into())));
        let version = format!("..{}", fastrand::u64(..));
        fs::create_dir(self.path(&version)).unwrap();
        self.files.iter().for_each(|(name, text)| fs::write(self.path(&format!("{version}/{name}")), text).unwrap());
        symlink(version, self.path("..data_tmp")).unwrap();
        fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }
}
