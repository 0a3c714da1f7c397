//! The files of one image, while they are being gathered.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::rootfs;
use crate::{Run, command::command, files, paths};

pub struct Layer(PathBuf);

impl Layer {
    /// There is one at a time, under the caches' lock.
    pub fn new() -> Result<Self> {
        let layer = Self(paths::cache().join("layer.partial"));
        files::remove(&layer.0)?;
        files::make_directory(layer.path("tmp"))?;
        command!("chmod", "1777", layer.path("tmp")).run()?;
        Ok(layer)
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.0.join("root").join(inside.trim_start_matches('/'))
    }

    pub fn add(&self, file: &Path, at: &str) -> Result<()> {
        files::make_parent(&self.path(at))?;
        fs::copy(file, self.path(at)).with_context(|| format!("copying {}", file.display()))?;
        Ok(())
    }

    pub fn symlink(&self, target: &str, at: &str) -> Result<()> {
        files::make_parent(&self.path(at))?;
        Ok(symlink(target, self.path(at))?)
    }

    /// The hosts' loader and libc, which even conda-forge's "static" programs ask for.
    pub fn add_libc(&self) -> Result<()> {
        self.import(&rootfs::path(), &libraries(&rootfs::path(), "/usr/bin/true")?)
    }

    /// Copies a program that lives under `root`, with every library that it needs.
    pub fn add_linked(&self, root: &Path, program: &str) -> Result<()> {
        self.import(root, &[libraries(root, program)?, vec![program.into()]].concat())
    }

    /// Copies files to the same paths, following their links as they would be followed in `root`.
    pub fn import(&self, root: &Path, paths: &[String]) -> Result<()> {
        let tar = self.0.join("import.tar");
        let script = r#"root=$1; shift; chroot "$root" tar -ch "$@" >"$0""#;
        command!("sh", "-ec", script, tar, root).args(paths).run()?;
        command!("tar", "-xf", tar, "-C", self.path("")).run().map(drop)
    }

    pub fn pack(&self) -> Result<PathBuf> {
        let tar = self.0.join("layer.tar");
        command!("tar", "--xattrs", "--xattrs-include=security.capability", "--sort=name")
            .args(["--owner=0", "--group=0", "-cf"])
            .args([&tar, Path::new("-C"), &self.path(""), Path::new(".")])
            .run()?;
        Ok(tar)
    }
}

impl Drop for Layer {
    fn drop(&mut self) {
        files::remove(&self.0).ok();
    }
}

fn libraries(root: &Path, program: &str) -> Result<Vec<String>> {
    let listing = command!("chroot", root, "ldd", program).run()?;
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(Into::into).collect())
}
