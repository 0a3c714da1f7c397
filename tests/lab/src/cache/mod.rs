//! What the lab needs before it can boot. Each cache appears whole, by a rename, or not at all.

pub mod images;
mod layer;
pub mod machine;
pub(crate) mod packages;
pub(crate) mod parts;
pub(crate) mod registry;
pub(crate) mod rootfs;

use std::{fs, path::Path};

use anyhow::{Context, Result};
use towline_proto::Digest;

use crate::{Parts, Run, command::command, files, paths};

/// Installs and builds whatever is missing, and says what that is.
pub fn fill() -> Result<Parts> {
    let _lock = lock()?;
    machine::prepare()?;
    rootfs::ensure()?;
    let parts = Parts::ensure()?;
    images::ensure_common(&parts)?;
    Ok(parts)
}

pub(crate) fn lock() -> Result<fs::File> {
    files::lock(paths::cache().join("lock"), "another setup")
}

/// Makes `target` unless it exists. `build` fills the directory that it is given.
pub(crate) fn build_once(target: &Path, what: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if target.exists() {
        return Ok(());
    }
    eprintln!("lab: building {what} in {}", target.display());
    let partial = target.with_extension("partial");
    // An interrupted bootstrap can leave the machine's /dev mounted in there.
    command!("rm", "-rf", "--one-file-system", partial).run()?;
    files::make_directory(&partial)?;
    build(&partial).with_context(|| format!("building {what}"))?;
    command!("sync", "--file-system", partial).run()?;
    Ok(fs::rename(partial, target)?)
}

fn digest_of(path: &Path) -> Result<Digest> {
    Ok(Digest::of(fs::read(path).with_context(|| format!("reading {}", path.display()))?))
}
