//! What a step's program does to the host by itself: processes, mounts, files, links and rules.
//!
//! `remove` leaves it all alone, since a rollback to a version of the step that named no traces must stop no pod.
//! It goes by `erase`, when the whole step does.

mod chains;
mod containers;
pub mod tree;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use towline_common::durable;
use towline_proto::{Step, Traces, Unit, resource::Kind};

use super::{Drift, Resource, file::original_of, remnants, unit};
use crate::command::{find, run};

impl Resource for Traces {
    fn observe(&self) -> Result<Drift> {
        Ok(None)
    }

    fn converge(&self) -> Result<()> {
        Ok(())
    }

    /// Nothing is synced: a power cut puts these settings back by itself.
    fn claim(&self) -> Result<()> {
        for (path, original) in self.sysctls.iter().map(|path| (path, original_of(path))) {
            if let Some(value) = durable::read(path.as_ref())?.filter(|_| !original.exists()) {
                original.parent().map(fs::create_dir_all).transpose()?;
                fs::write(original, value)?;
            }
        }
        Ok(())
    }
}

pub fn of(step: &Step) -> impl Iterator<Item = &Traces> {
    step.kinds().filter_map(|kind| if let Kind::Traces(traces) = kind { Some(traces) } else { None })
}

/// Erasing would end this very process halfway.
pub fn ensure_outside(traces: &Traces) -> Result<()> {
    ensure!(
        !containers::is_in("/proc/self".as_ref(), &traces.cgroups),
        "this runs in a pod; run it on the host itself"
    );
    Ok(())
}

/// Stops the step's unit and erases its traces. It is safe to do again.
pub fn erase(step: &Step) -> Result<()> {
    of(step).try_for_each(|it| erase_one(it, step.unit()).with_context(|| format!("traces {}", it.name)))
}

fn erase_one(traces: &Traces, unit: Option<&Unit>) -> Result<()> {
    let is_sole = traces.runtime.as_ref().map_or(Ok(false), |runtime| containers::vacate(runtime, unit))?;
    unit.map_or(Ok(()), unit::stop)?;
    traces.runtime.iter().try_for_each(containers::end_shims)?;
    if !traces.cgroups.is_empty() {
        containers::empty_cgroups(&traces.cgroups)?;
    }
    if !traces.namespaces.is_empty() {
        containers::delete_namespaces(&traces.namespaces)?;
    }
    let data = traces.runtime.iter().filter(|_| is_sole).flat_map(|runtime| &runtime.data);
    traces.trees.iter().chain(data).try_for_each(tree::erase)?;
    for link in traces.links.iter().filter(|link| nix::net::if_::if_nametoindex(link.as_str()).is_ok()) {
        run(&["ip", "link", "delete", link])?;
    }
    traces.rules.iter().try_for_each(Resource::remove)?;
    if let Some(shared) = traces.shared_chains.as_ref().filter(|_| find("iptables-save").is_some()) {
        remnants::edit_rules(|saved| chains::removal(shared, saved))?;
    }
    traces.sysctls.iter().try_for_each(|path| put_back(path))
}

fn put_back(path: &str) -> Result<()> {
    let (original, found) = (durable::read(&original_of(path))?.unwrap_or_default(), durable::read(Path::new(path))?);
    if !original.is_empty() && found.is_some_and(|found| found != original) {
        fs::write(path, original).with_context(|| format!("cannot write {path}"))?;
    }
    Ok(())
}
