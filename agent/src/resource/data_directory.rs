//! A directory that is filled once, under a permit. The agent never deletes one.

use anyhow::Result;
use towline_common::durable;
use towline_proto::{DataDirectory, Directory, Permit};

use super::{Drift, Resource};

fn directory(data: &DataDirectory) -> Directory {
    Directory { path: data.path.clone(), mode: 0o700 }
}

impl Resource for DataDirectory {
    fn observe(&self) -> Result<Drift> {
        directory(self).observe()
    }

    fn converge(&self) -> Result<()> {
        directory(self).converge()
    }
}

pub fn present(data: &DataDirectory, permit: &Permit) -> Result<()> {
    data.converge()?;
    durable::write(data.permit_path.as_ref(), 0o600, permit.text.as_bytes())
}

/// Once the directory has been filled, nothing may start on it empty again.
pub fn withdraw(data: &DataDirectory) -> Result<()> {
    durable::remove(data.permit_path.as_ref())
}
