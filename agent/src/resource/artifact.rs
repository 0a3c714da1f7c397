//! Programs in versioned directories. A directory appears whole, by one rename, and only from a verified download.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Permissions},
    io::{self, BufReader, BufWriter},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use towline_common::{
    blocking,
    cache::{Cache, MAX_BYTES},
    durable::{self, Document},
};
use towline_proto::{Artifact, artifact::Layout};

use super::{Drift, Resource, file};
use crate::connection::Controller;

const MANIFEST: &str = ".manifest";

/// How each program looked when it was verified. Noticing a swap this way costs no hashing.
#[derive(Serialize, Deserialize)]
struct Manifest(BTreeMap<String, Stamp>);

#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp {
    length: u64,
    mode: u32,
    modified: (i64, i64),
}

impl Document for Manifest {
    const FORMAT: u32 = 1;
}

fn stamp(path: &Path) -> io::Result<Stamp> {
    let found = fs::symlink_metadata(path)?;
    Ok(Stamp { length: found.len(), mode: found.mode(), modified: (found.mtime(), found.mtime_nsec()) })
}

impl Resource for Artifact {
    fn observe(&self) -> Result<Drift> {
        let directory = Path::new(&self.directory);
        let Ok(Some(Manifest(programs))) = Manifest::load(&directory.join(MANIFEST)) else {
            return Ok(Some(format!("{} was missing", self.directory)));
        };
        let changed = programs.iter().find(|(name, then)| stamp(&directory.join(name)).ok().as_ref() != Some(then));
        Ok(changed.map(|(name, _)| format!("{}/{name} was changed", self.directory)))
    }

    fn converge(&self) -> Result<()> {
        bail!("{} has to be downloaded from the controller again", self.title)
    }
}

pub async fn stage(artifact: &Artifact, controller: &Controller, downloads: &Cache) -> Result<Drift> {
    let digest = artifact.sha256.parse()?;
    let entry = downloads.entry(digest).await;
    let Some(drift) = artifact.observe()? else { return Ok(None) };
    entry.fill(&controller.artifact(digest)).await?;
    let artifact = artifact.clone();
    let kept = blocking(move || {
        let installed = install(&artifact, entry.path());
        durable::remove(entry.path())?;
        installed
    });
    Ok(kept.await?.map(|kept| format!("{drift}; kept in {}", kept.display())))
}

/// Returns where a damaged directory went, if there was one.
fn install(artifact: &Artifact, download: &Path) -> Result<Option<PathBuf>> {
    let directory = Path::new(&artifact.directory);
    let [unpacked, damaged] =
        ["unpacking", "damaged"].map(|suffix| PathBuf::from(format!("{}.{suffix}", artifact.directory)));
    durable::optional(fs::remove_dir_all(&unpacked))?;
    let unpack = || {
        durable::create_dirs(&unpacked, 0o755)?;
        match artifact.layout.as_ref().context("the artifact has no layout")? {
            Layout::Program(name) => fs::rename(download, unpacked.join(name))?,
            Layout::TarGz(archive) => extract(File::open(download)?, &archive.members, &unpacked)?,
        }
        let mut programs = BTreeMap::new();
        for entry in fs::read_dir(&unpacked)? {
            let path = entry?.path();
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
            durable::sync(&path)?;
            programs.insert(file::base_name(&path)?.to_owned(), stamp(&path)?);
        }
        Manifest(programs).save(&unpacked.join(MANIFEST))
    };
    unpack()
        .inspect_err(|_| drop(fs::remove_dir_all(&unpacked)))
        .with_context(|| format!("cannot unpack into {}", artifact.directory))?;
    let replacing = directory.exists();
    if replacing {
        durable::optional(fs::remove_dir_all(&damaged))?;
        fs::rename(directory, &damaged)?;
    }
    durable::rename(&unpacked, directory)?;
    Ok(replacing.then_some(damaged))
}

/// Takes the named regular files and nothing else, so no path in the archive decides where anything goes.
fn extract(archive: impl io::Read, members: &[String], into: &Path) -> Result<()> {
    let mut wanted: BTreeSet<&Path> = members.iter().map(Path::new).collect();
    let mut archive = tar::Archive::new(MultiGzDecoder::new(BufReader::with_capacity(256 << 10, archive)));
    let mut entries = archive.entries()?;
    while let Some(missing) = wanted.first() {
        let mut entry = entries.next().with_context(|| format!("the archive has no {}", missing.display()))??;
        let path = entry.path()?.into_owned();
        let path = path.strip_prefix(".").unwrap_or(&path);
        if wanted.remove(path) {
            ensure!(entry.header().entry_type().is_file(), "{} is not a regular file in the archive", path.display());
            ensure!(entry.size() <= MAX_BYTES, "{} is larger than {} GiB", path.display(), MAX_BYTES >> 30);
            let mut file = BufWriter::with_capacity(256 << 10, File::create(into.join(file::base_name(path)?))?);
            ensure!(io::copy(&mut entry, &mut file)? == entry.size(), "the archive ends inside {}", path.display());
            file.into_inner()?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};
    use towline_proto::TarGz;

    use super::*;

    fn archive(path: &Path, files: &[&str]) {
        let mut builder = tar::Builder::new(GzEncoder::new(File::create(path).unwrap(), Compression::fast()));
        for name in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(name.len() as u64);
            builder.append_data(&mut header, name, name.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap().finish().unwrap();
    }

    fn artifact(root: &Path) -> Artifact {
        let layout = Some(Layout::TarGz(TarGz { members: vec!["bin/etcd".into()] }));
        Artifact { directory: root.join("etcd/3.5").display().to_string(), layout, ..Artifact::default() }
    }

    #[test]
    fn only_named_members_are_unpacked_and_a_swap_is_noticed_and_kept() {
        let dir = tempfile::tempdir().unwrap();
        let (download, artifact) = (dir.path().join("download"), artifact(dir.path()));
        archive(&download, &["./README", "./bin/etcd"]);
        assert_eq!(install(&artifact, &download).unwrap(), None);
        assert_eq!(artifact.observe().unwrap(), None);
        assert!(!dir.path().join("etcd/3.5/README").exists());

        fs::write(dir.path().join("etcd/3.5/etcd"), "swapped").unwrap();
        assert!(artifact.observe().unwrap().unwrap().ends_with("etcd was changed"));
        let kept = install(&artifact, &download).unwrap().unwrap();
        assert_eq!(fs::read(kept.join("etcd")).unwrap(), b"swapped");
        assert_eq!(fs::read(dir.path().join("etcd/3.5/etcd")).unwrap(), b"./bin/etcd");
    }

    #[test]
    fn an_archive_that_lacks_a_member_installs_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let download = dir.path().join("download");
        archive(&download, &["README"]);
        let error = install(&artifact(dir.path()), &download).unwrap_err();
        assert!(format!("{error:#}").ends_with("the archive has no bin/etcd"));
        assert_eq!(fs::read_dir(dir.path().join("etcd")).unwrap().count(), 0);
    }
}
