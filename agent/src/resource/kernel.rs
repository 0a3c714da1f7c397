//! Kernel modules and sysctls. A module that is removed stays loaded, since something else may rely on it.

use std::{fs, path::Path};

use anyhow::Result;
use towline_common::durable;
use towline_proto::{KernelModule, Sysctl};

use super::{Drift, Resource, file::original_of};
use crate::command;

fn is_present(module: &KernelModule) -> bool {
    Path::new(&module.evidence).exists()
}

pub fn is_available(module: &KernelModule) -> bool {
    is_present(module) || command::run(&["modprobe", "--dry-run", "--", &module.name]).is_ok()
}

impl Resource for KernelModule {
    fn observe(&self) -> Result<Drift> {
        // A module that is built in may leave no evidence, but modprobe knows of it.
        let built_in = || {
            command::run(&["modprobe", "--show-depends", "--", &self.name])
                .is_ok_and(|said| said.starts_with("builtin"))
        };
        Ok((!is_present(self) && !built_in()).then(|| format!("kernel module {} was not loaded", self.name)))
    }

    fn converge(&self) -> Result<()> {
        command::run(&["modprobe", "--", &self.name]).map(drop)
    }
}

/// As for sysctl(8), a key whose first separator is a slash keeps its dots, which a link's name may hold.
fn path(key: &str) -> String {
    let dotted = key.chars().find(|c| matches!(c, '.' | '/')) == Some('.');
    let swap = |c| match c {
        '.' if dotted => '/',
        '/' if dotted => '.',
        c => c,
    };
    format!("/proc/sys/{}", key.chars().map(swap).collect::<String>())
}

impl Resource for Sysctl {
    fn observe(&self) -> Result<Drift> {
        let found = fs::read_to_string(path(&self.key))?;
        let same = found.split_whitespace().eq(self.value.split_whitespace());
        Ok((!same).then(|| format!("sysctl {} was {}", self.key, found.trim())))
    }

    fn converge(&self) -> Result<()> {
        Ok(fs::write(path(&self.key), &self.value)?)
    }

    /// A key that a module has yet to bring has no value to save.
    fn claim(&self) -> Result<()> {
        let (path, original) = (path(&self.key), original_of(&path(&self.key)));
        match durable::read(path.as_ref())? {
            Some(value) => durable::write(&original, 0o600, &*value),
            None => durable::remove(&original),
        }
    }

    fn remove(&self) -> Result<()> {
        if let Some(value) = durable::read(&original_of(&path(&self.key)))? {
            durable::optional(fs::write(path(&self.key), value))?;
        }
        Ok(())
    }
}
