//! File operations whose errors name the file.

use std::{
    fs,
    io::ErrorKind::NotFound,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

pub fn make_directory(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    fs::create_dir_all(path).with_context(|| format!("creating {}", path.display()))
}

pub fn make_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), make_directory)
}

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))
}

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    make_parent(path)?;
    fs::write(path, content).with_context(|| format!("writing {}", path.display()))
}

/// A hard link where that is possible, since most of these files are large.
pub fn link(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
    let (from, to) = (from.as_ref(), to.as_ref());
    let link = || {
        make_parent(to)?;
        remove(to)?;
        let from = from.canonicalize()?;
        anyhow::Ok(fs::hard_link(&from, to).or_else(|_| fs::copy(&from, to).map(drop))?)
    };
    link().with_context(|| format!("copying {} to {}", from.display(), to.display()))
}

/// Removes a file or a tree, if it is there.
pub fn remove(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == NotFound => Ok(()),
        result => result.with_context(|| format!("removing {}", path.display())),
    }
}

/// A directory's entries in order, or none if it is not there.
pub fn list(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Takes a lock that lasts until the file is dropped, and says so if it has to wait.
pub fn lock(path: impl AsRef<Path>, holder: &str) -> Result<fs::File> {
    let path = path.as_ref();
    make_parent(path)?;
    let file = fs::File::create(path).with_context(|| format!("opening {}", path.display()))?;
    if file.try_lock().is_err() {
        eprintln!("lab: waiting for {holder}, which holds {}", path.display());
        file.lock()?;
    }
    Ok(file)
}
