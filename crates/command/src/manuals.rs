//! A command's man pages and shell completions, for packages.

use std::fs;
use std::path::Path;

use anyhow::Context;
use clap_complete::Shell;

/// Writes the man pages and completions into `folder`, laid out as a package has them under `/usr/share`.
pub fn write_manuals(mut command: clap::Command, folder: &Path) -> anyhow::Result<()> {
    let name = command.get_name().to_owned();
    let mut write = || {
        fs::create_dir_all(folder.join("man/man1"))?;
        clap_mangen::generate_to(command.clone(), folder.join("man/man1"))?;
        let shells = [
            (Shell::Bash, "bash-completion/completions", name.clone()),
            (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
            (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
        ];
        shells.into_iter().try_for_each(|(shell, place, file)| {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            fs::create_dir_all(folder.join(place)).and_then(|()| fs::write(folder.join(place).join(file), script))
        })
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))
}
