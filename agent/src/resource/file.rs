//! Files, directories and symbolic links. Whatever one of them replaces is kept.

use std::{
    fs::{self, Permissions},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use towline_common::{blocking, durable, unix_millis};
use towline_proto::{Digest, Directory, File, SecretRef, Symlink, file::Source};

use super::{Drift, Resource, artifact::download, vault};
use crate::{connection::Controller, paths};

/// Overwritten versions of one file that are kept, so that a tool which fights the agent cannot fill the disk.
const KEPT_VERSIONS: usize = 10;

pub fn has_secret(secret: &SecretRef) -> bool {
    vault::secret(secret).exists()
}

pub async fn stage_secret(step: Digest, secret: &SecretRef, controller: &Controller) -> Result<()> {
    if has_secret(secret) {
        return Ok(());
    }
    let (path, value) = (vault::secret(secret), controller.secret(step, secret).await?);
    blocking(move || durable::write(&path, 0o600, &*value)).await
}

pub fn text(path: impl Into<String>, mode: u32, text: &str) -> File {
    File { path: path.into(), mode, source: Some(Source::Text(text.into())) }
}

pub fn copy(path: &str, mode: u32, of: &Path) -> File {
    File { path: path.into(), mode, source: Some(Source::CopyOf(of.display().to_string())) }
}

pub fn base_name(path: &Path) -> Result<&str> {
    path.file_name().and_then(|name| name.to_str()).with_context(|| format!("{} names no file", path.display()))
}

fn content(file: &File) -> Result<Box<dyn BufRead + '_>> {
    let path = match file.source.as_ref().context("the file has no content")? {
        Source::Text(text) => return Ok(Box::new(text.as_bytes())),
        Source::Download(_) => download::of(file).context("the file has no content")?.content()?,
        Source::Secret(secret) => vault::secret(secret),
        Source::CopyOf(path) => path.into(),
    };
    Ok(Box::new(BufReader::new(fs::File::open(&path).with_context(|| format!("cannot read {}", path.display()))?)))
}

fn same_bytes(mut left: impl BufRead, mut right: impl BufRead) -> io::Result<bool> {
    loop {
        let (a, b) = (left.fill_buf()?, right.fill_buf()?);
        let length = a.len().min(b.len());
        if length == 0 || a[..length] != b[..length] {
            return Ok(a.is_empty() && b.is_empty());
        }
        left.consume(length);
        right.consume(length);
    }
}

/// A copy takes its source's time, so that an untouched one is known without reading megabytes.
fn source_stamp(file: &File) -> Option<fs::Metadata> {
    match &file.source {
        Some(Source::CopyOf(path)) => fs::metadata(path).ok(),
        _ => fs::metadata(download::of(file)?.content().ok()?).ok(),
    }
}

/// Where whatever a resource replaced is saved.
pub fn original_of(path: &str) -> PathBuf {
    paths::state("originals").join(Digest::of(path).to_string())
}

/// Lists the directories that were made for a resource's sake, so that a reset knows them from the host's own.
const MADE: &str = "directories";

/// Not synced, since all that a loss can cost is an empty directory.
fn note_directories(path: &Path) -> Result<()> {
    let missing: String =
        path.ancestors().take_while(|it| !it.exists()).map(|it| format!("{}\0", it.display())).collect();
    if !missing.is_empty() {
        fs::File::options().append(true).create(true).open(paths::state(MADE))?.write_all(missing.as_bytes())?;
    }
    Ok(())
}

/// Those that are empty.
pub fn remove_made_directories() -> Result<()> {
    let made = String::from_utf8_lossy(&durable::read(&paths::state(MADE))?.unwrap_or_default()).into_owned();
    std::collections::BTreeSet::from_iter(made.split('\0')).iter().rev().for_each(|path| _ = fs::remove_dir(path));
    Ok(())
}

impl Resource for File {
    fn observe(&self) -> Result<Drift> {
        let Some(found) = durable::optional(fs::symlink_metadata(&self.path))? else {
            return Ok(Some(format!("{} was missing", self.path)));
        };
        let stamp = |it: &fs::Metadata| (it.len(), it.mtime(), it.mtime_nsec());
        let untouched = source_stamp(self).is_some_and(|source| stamp(&source) == stamp(&found));
        let same =
            found.is_file() && (untouched || same_bytes(content(self)?, BufReader::new(fs::File::open(&self.path)?))?);
        Ok(match (same, found.mode() & 0o7777) {
            (false, _) => Some(format!("{} was edited", self.path)),
            (true, mode) if mode != self.mode => Some(format!("{} had mode {mode:04o}", self.path)),
            _ if !download::of(self).map_or(Ok(true), |it| it.is_owner_of(&found))? => {
                Some(format!("{} had another owner", self.path))
            }
            _ => None,
        })
    }

    fn converge(&self) -> Result<()> {
        if let Some(downloaded) = download::of(self) {
            return downloaded.place(self.path.as_ref());
        }
        durable::write(self.path.as_ref(), self.mode, content(self)?)?;
        if let Some(source) = source_stamp(self) {
            fs::File::open(&self.path)?.set_modified(source.modified()?)?;
        }
        Ok(())
    }

    fn claim(&self) -> Result<()> {
        note_directories(Path::new(&self.path).parent().context("a file needs a directory")?)?;
        copy_or_remove(self.path.as_ref(), &original_of(&self.path))
    }

    /// The original stays saved until the path is next claimed, so that doing this twice is harmless.
    fn remove(&self) -> Result<()> {
        copy_or_remove(&original_of(&self.path), self.path.as_ref())
    }

    fn keep(&self) -> Result<Option<PathBuf>> {
        if !Path::new(&self.path).is_file() {
            return Ok(None);
        }
        let versions = paths::state("kept").join(self.path.trim_start_matches('/'));
        let kept = versions.join(unix_millis().to_string());
        duplicate(self.path.as_ref(), &kept)?;
        let mut all = fs::read_dir(&versions)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        all.sort();
        let keep = if kept.symlink_metadata()?.len() < download::LARGE { KEPT_VERSIONS } else { 1 };
        all.iter().rev().skip(keep).try_for_each(|old| durable::remove(old))?;
        Ok(Some(kept))
    }
}

fn copy_or_remove(from: &Path, to: &Path) -> Result<()> {
    if durable::optional(fs::symlink_metadata(from))?.is_some() { duplicate(from, to) } else { durable::remove(to) }
}

/// Copies a file with its mode and owner, or a link as a link.
fn duplicate(from: &Path, to: &Path) -> Result<()> {
    let found = fs::symlink_metadata(from)?;
    if found.is_symlink() {
        return link(to, &fs::read_link(from)?);
    }
    anyhow::ensure!(found.is_file(), "{} is not a regular file; move it away", from.display());
    durable::write(to, found.mode() & 0o7777, fs::File::open(from)?)?;
    Ok(std::os::unix::fs::chown(to, Some(found.uid()), Some(found.gid()))?)
}

fn link(path: &Path, target: &Path) -> Result<()> {
    let temporary = path.with_file_name(format!(".towline-{}.tmp", base_name(path)?));
    durable::create_dirs(path.parent().context("a link needs a directory")?, 0o755)?;
    durable::optional(fs::remove_file(&temporary))?;
    symlink(target, &temporary)?;
    Ok(durable::rename(&temporary, path)?)
}

impl Resource for Symlink {
    fn observe(&self) -> Result<Drift> {
        let right = fs::read_link(&self.path).is_ok_and(|target| target == Path::new(&self.target));
        Ok((!right).then(|| format!("{} did not lead to {}", self.path, self.target)))
    }

    fn converge(&self) -> Result<()> {
        link(self.path.as_ref(), self.target.as_ref())
    }

    fn remove(&self) -> Result<()> {
        if self.observe()?.is_none() { durable::remove(self.path.as_ref()) } else { Ok(()) }
    }
}

impl Resource for Directory {
    fn observe(&self) -> Result<Drift> {
        let right = fs::metadata(&self.path).is_ok_and(|found| found.is_dir() && found.mode() & 0o777 == self.mode);
        Ok((!right).then(|| format!("{} was not a directory with mode {:04o}", self.path, self.mode)))
    }

    fn converge(&self) -> Result<()> {
        durable::create_dirs(self.path.as_ref(), self.mode)?;
        Ok(fs::set_permissions(&self.path, Permissions::from_mode(self.mode))?)
    }

    fn claim(&self) -> Result<()> {
        note_directories(self.path.as_ref())
    }

    fn remove(&self) -> Result<()> {
        // It fails unless the directory is empty, and what is in it is someone else's.
        let _ = fs::remove_dir(&self.path);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_a_cut_and_a_changed_mode_are_all_drift() {
        let dir = tempfile::tempdir().unwrap();
        let file = text(dir.path().join("a/config").display().to_string(), 0o600, "right");
        for damage in ["wrong", "righ", "right!", ""] {
            file.converge().unwrap();
            assert_eq!(file.observe().unwrap(), None);
            fs::write(&file.path, damage).unwrap();
            assert!(file.observe().unwrap().unwrap().ends_with("was edited"));
        }
        file.converge().unwrap();
        fs::set_permissions(&file.path, Permissions::from_mode(0o644)).unwrap();
        assert!(file.observe().unwrap().unwrap().ends_with("had mode 0644"));
    }
}
