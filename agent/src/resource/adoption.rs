//! A component that another installer put here. One rename decides whether it or Towline's starts at the next boot:
//! that of its manifest, or of the unit's file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use towline_common::durable;
use towline_proto::{Displacement, Original, Symlink, Unit};

use super::{Drift, Resource, file, unit};
use crate::command::run;

/// Whoever reads the directory ignores a name that starts with a dot.
fn aside(manifest: &str) -> Result<PathBuf> {
    let path = Path::new(manifest);
    Ok(path.with_file_name(format!(".{}.displaced", file::base_name(path)?)))
}

fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().symlink_metadata().is_ok()
}

impl Resource for Displacement {
    fn observe(&self) -> Result<Drift> {
        Ok(exists(&self.manifest).then(|| format!("{} was in force", self.manifest)))
    }

    fn converge(&self) -> Result<()> {
        Ok(durable::rename(self.manifest.as_ref(), &aside(&self.manifest)?)?)
    }
}

fn is_marked(original: &Original, path: &str) -> bool {
    fs::read(path).is_ok_and(|text| text.starts_with(original.mark.as_bytes()))
}

fn is_set_aside(original: &Original) -> bool {
    !exists(&original.manifest) && aside(&original.manifest).is_ok_and(exists)
}

fn own_unit(original: &Original) -> Unit {
    Unit { name: original.unit.clone(), ..Unit::default() }
}

impl Resource for Original {
    fn observe(&self) -> Result<Drift> {
        let (own, _) = unit::parts(&own_unit(self));
        let is_displaced = is_set_aside(self) || self.masks.iter().chain([&own.path]).any(|it| is_marked(self, it));
        Ok(is_displaced.then(|| format!("{} had the original's place", self.unit)))
    }

    fn converge(&self) -> Result<()> {
        let (own, link) = unit::parts(&own_unit(self));
        if self.unit_file.is_empty() {
            if is_marked(self, &own.path) {
                run(&["systemctl", "stop", "--", &self.unit])?;
            }
            if is_set_aside(self) {
                durable::rename(&aside(&self.manifest)?, self.manifest.as_ref())?;
            }
            return if is_marked(self, &own.path) { own_unit(self).remove() } else { Ok(()) };
        }
        Symlink { target: self.unit_file.clone(), ..link }.converge()?;
        // The unit's file goes last, since the original may be nothing without its drop-ins.
        for path in self.masks.iter().chain([&own.path]).filter(|it| is_marked(self, it)) {
            file::text(path, 0o644, "").remove()?;
        }
        unit::reload()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_goes_aside_and_comes_back_but_never_over_a_newer_one() {
        let dir = tempfile::tempdir().unwrap();
        let manifest = dir.path().join("etcd.yaml").display().to_string();
        let displacement = Displacement { manifest: manifest.clone(), ..Displacement::default() };
        let (unit, mark) = ("towline-no-such.service".into(), "# ours".into());
        let original = Original { unit, mark, manifest: manifest.clone(), ..Original::default() };
        fs::write(&manifest, "first").unwrap();
        assert!(displacement.observe().unwrap().is_some() && original.observe().unwrap().is_none());

        displacement.converge().unwrap();
        assert!(displacement.observe().unwrap().is_none() && original.observe().unwrap().is_some());
        original.converge().unwrap();
        assert_eq!(fs::read_to_string(&manifest).unwrap(), "first");

        displacement.converge().unwrap();
        fs::write(&manifest, "second").unwrap();
        original.converge().unwrap();
        assert_eq!(fs::read_to_string(&manifest).unwrap(), "second");
    }
}
