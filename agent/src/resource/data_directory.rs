//! A directory that is filled once, under a permit. The agent never deletes what is in one.
//!
//! It may be a mount point, so what is set aside stays inside it. Once it has been restored it names the generation of
//! its data, which is written last and without which the unit does not start. So a crash at any point loses nothing.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use sha2::{Digest as _, Sha256};
use towline_common::{
    blocking,
    cache::{Source, children},
    durable,
};
use towline_proto::{DataDirectory, Digest, Directory, Permit, Restore, SealedStep, resource::Kind};

use super::{Drift, Resource, unit};
use crate::{command, converge::Node};

/// Begins the name of all in the directory that is not data.
const OWN: &str = "towline-";

fn directory(data: &DataDirectory) -> Directory {
    Directory { path: data.path.clone(), mode: 0o700 }
}

fn inside(data: &DataDirectory, name: &str) -> PathBuf {
    Path::new(&data.path).join(name)
}

impl Resource for DataDirectory {
    fn observe(&self) -> Result<Drift> {
        directory(self).observe()
    }

    fn converge(&self) -> Result<()> {
        directory(self).converge()
    }
}

/// Whatever data is there belongs to a member that this host no longer is, so it is set aside.
pub async fn present(data: DataDirectory, permit: Permit, step: Arc<SealedStep>, node: &Node) -> Result<()> {
    data.converge()?;
    let Some(restore) = permit.restore else {
        return blocking(move || {
            if !data.generation.is_empty() || !contents(&data)?.is_empty() {
                stop(&step)?;
                renew(&data, None)?;
            }
            durable::write(data.permit_path.as_ref(), 0o600, permit.text.as_bytes())
        })
        .await;
    };
    if durable::read(&inside(&data, DataDirectory::GENERATION))?.is_some_and(|it| it == data.generation.as_bytes()) {
        return Ok(());
    }
    let fetched = fetch(&data, &restore, node).await.context("cannot get the snapshot");
    blocking(move || {
        let filled = fetched.and_then(|()| stop(&step)).and_then(|()| renew(&data, Some(&restore)));
        filled.and(clear_scratch(&data))
    })
    .await
}

fn stop(step: &SealedStep) -> Result<()> {
    step.kinds().try_for_each(|kind| match kind {
        Kind::Unit(unit) => unit::stop(unit),
        Kind::StoppedUnit(unit) => unit.converge(),
        _ => Ok(()),
    })
}

/// Straight from the controller, and into no cache: it holds every Secret.
async fn fetch(data: &DataDirectory, restore: &Restore, node: &Node) -> Result<()> {
    let (expected, mut hasher): (Digest, _) = (restore.sha256.parse()?, Sha256::new());
    clear_scratch(data)?;
    durable::create_dirs(&inside(data, DataDirectory::SCRATCH), 0o700)?;
    let mut file = File::create(inside(data, DataDirectory::SNAPSHOT))?;
    let mut chunks = node.connected().await?.artifact(expected).open(0).await?.chunks;
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(&chunk);
        file = blocking(move || Ok(file.write_all(&chunk).map(|()| file)?)).await?;
    }
    ensure!(hasher.finalize()[..] == expected.0, "it does not have the SHA-256 that the permit names");
    Ok(())
}

/// Begins the step's generation, with a snapshot's data or with none. The old data moves only once the new is whole.
fn renew(data: &DataDirectory, restore: Option<&Restore>) -> Result<()> {
    let mut made = Vec::new();
    if let Some(restore) = restore {
        command::run(&Vec::from_iter(restore.command.iter().map(String::as_str)))?;
        let output = inside(data, DataDirectory::RESTORED);
        sync_tree(&output)?;
        made = children(&output)?;
    }
    set_aside(data)?;
    for path in made {
        durable::rename(&path, &Path::new(&data.path).join(path.file_name().unwrap_or_default()))?;
    }
    durable::write(&inside(data, DataDirectory::GENERATION), 0o600, data.generation.as_bytes())
}

fn sync_tree(path: &Path) -> Result<()> {
    if path.is_dir() {
        children(path)?.iter().try_for_each(|child| sync_tree(child))?;
    }
    Ok(durable::sync(path)?)
}

/// Moves the data into a new `towline-aside-N`, and leaves the directory with neither a permit nor a generation.
pub fn set_aside(data: &DataDirectory) -> Result<()> {
    durable::remove(data.permit_path.as_ref())?;
    durable::remove(&inside(data, DataDirectory::GENERATION))?;
    let mut numbered = (1_u32..).map(|number| inside(data, &format!("{OWN}aside-{number}")));
    let aside = numbered.find(|path| !path.exists()).context("no name is left")?;
    for path in contents(data)? {
        durable::create_dirs(&aside, 0o700)?;
        let moved = durable::rename(&path, &aside.join(path.file_name().unwrap_or_default()));
        moved
            .and_then(|()| durable::sync(data.path.as_ref()))
            .with_context(|| format!("cannot move {}", path.display()))?;
    }
    Ok(())
}

fn contents(data: &DataDirectory) -> Result<Vec<PathBuf>> {
    let is_data = |name: &OsStr| name != "lost+found" && !name.as_encoded_bytes().starts_with(OWN.as_bytes());
    Ok(children(data.path.as_ref())?.into_iter().filter(|path| path.file_name().is_some_and(is_data)).collect())
}

/// Once the directory has been filled, nothing may start on it empty again.
pub fn withdraw(data: &DataDirectory) -> Result<()> {
    clear_scratch(data)?;
    durable::remove(data.permit_path.as_ref())
}

fn clear_scratch(data: &DataDirectory) -> Result<()> {
    Ok(durable::optional(fs::remove_dir_all(inside(data, DataDirectory::SCRATCH))).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(root: &Path) -> DataDirectory {
        for name in ["member/db", "towline-permit", "lost+found/x"] {
            durable::write(&root.join(name), 0o600, &b"old"[..]).unwrap();
        }
        let [path, permit_path] = [root.to_owned(), root.join("towline-permit")].map(|it| it.display().to_string());
        DataDirectory { path, permit_path, generation: "second".into() }
    }

    fn restore(data: &DataDirectory, script: &str) -> Result<()> {
        let output = inside(data, DataDirectory::RESTORED).display().to_string();
        let command = ["sh", "-ec", script, &output].map(String::from).into();
        renew(data, Some(&Restore { sha256: String::new(), command }))
    }

    #[test]
    fn a_restore_that_is_done_twice_keeps_all_that_was_there_each_time() {
        let dir = tempfile::tempdir().unwrap();
        let (data, read) = (filled(dir.path()), |name: &str| fs::read_to_string(dir.path().join(name)).ok());
        for _ in 0..2 {
            restore(&data, r#"mkdir -p "$0/member"; printf new > "$0/member/db""#).unwrap();
        }
        assert_eq!(read("member/db").unwrap(), "new");
        assert_eq!(read("towline-aside-1/member/db").unwrap(), "old");
        assert_eq!(read("towline-aside-2/member/db").unwrap(), "new");
        assert_eq!(read("towline-generation").unwrap(), "second");
        assert_eq!((read("towline-permit"), read("lost+found/x")), (None, Some("old".into())));
    }

    #[test]
    fn a_restore_that_fails_leaves_the_old_data_in_place() {
        let dir = tempfile::tempdir().unwrap();
        let error = restore(&filled(dir.path()), "echo no space left >&2; false").unwrap_err();
        assert!(error.to_string().ends_with("no space left"), "{error}");
        assert!(dir.path().join("member/db").exists() && !dir.path().join("towline-generation").exists());
    }
}
