//! Takes the journal's steps off the host, and then the agent's own things. Either half is safe to do again.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::{Context, Result, ensure};
use towline_common::durable;
use towline_proto::{SealedStep, Tier, Tree, resource::Kind};

use crate::{
    command::run,
    journal::{self, Journal},
    paths,
    resource::{self, data_directory, file, traces, unit},
    task,
};

/// By name, every version that may have something on the host, the current one first.
pub type Steps = BTreeMap<String, Vec<SealedStep>>;

pub fn steps(journal: &Journal) -> Result<Steps> {
    let versions = |record: &journal::Record| {
        let mut digests: Vec<_> = record.digests().collect();
        digests.dedup();
        digests.into_iter().map(journal::read_step).collect::<Result<_>>()
    };
    journal.steps.iter().map(|(name, record)| Ok((name.clone(), versions(record)?))).collect()
}

pub fn ensure_no_task() -> Result<()> {
    let is_idle = unit::invocation(task::UNIT).is_none();
    ensure!(is_idle, "a maintenance command is running; wait for it, or `systemctl stop {}`", task::UNIT);
    Ok(())
}

/// Leaves nothing of the cluster but the agent's identity and programs. It goes on past what it cannot undo.
pub fn host() -> Result<()> {
    let mut journal = Journal::read()?;
    let mut steps = steps(&journal)?;
    steps.retain(|_, versions| versions.iter().all(|step| step.tier() != Tier::Agent));
    let mut errors = Vec::from_iter(stop_components(&steps).err());
    let is_stopped = errors.is_empty();
    for kind in steps.values().flatten().flat_map(|step| step.kinds()).filter(|_| is_stopped) {
        if let Kind::DataDirectory(data) = kind {
            errors.extend(data_directory::withdraw(data).and_then(|()| data_directory::set_aside(data)).err());
        }
    }
    // The data must be dealt with before its step is forgotten.
    let is_data_safe = errors.is_empty();
    while let Some((name, versions)) = next(&steps).and_then(|name| steps.remove_entry(&name)) {
        let failed = remove(&versions);
        if failed.is_empty() && is_data_safe {
            journal.steps.remove(&name);
            journal.write()?;
            tracing::info!("{name}: removed");
        }
        errors.extend(failed.into_iter().map(|error| error.context(name.clone())));
    }
    delete(paths::state(""), &["vault", "kept", "task.log"])?;
    ensure!(errors.is_empty(), "{}", Vec::from_iter(errors.iter().map(|it| format!("{it:#}"))).join("; "));
    Ok(())
}

/// All at once and first, so that none makes again what is being removed. containerd has yet to be asked something,
/// and the operator's own units get all the time that they want.
fn stop_components(steps: &Steps) -> Result<()> {
    let is_component = |step: &&SealedStep| step.release.is_some() && traces::of(step).all(|it| it.runtime.is_none());
    let mut components: Vec<_> = steps.values().flat_map(|it| it.first()).filter(is_component).collect();
    // systemd holds etcd's stop back until the API server's is over, so that one must be hurried first.
    components.sort_by_key(|step| Reverse(step.tier()));
    let units: Vec<_> = components.into_iter().flat_map(|it| it.unit()).collect();
    let active = unit::active_among(&Vec::from_iter(units.iter().map(|unit| unit.name.clone())))?;
    if !active.is_empty() {
        let names: Vec<_> = active.iter().map(String::as_str).collect();
        run(&[&["systemctl", "stop", "--no-block", "--"], &names[..]].concat())?;
    }
    units.into_iter().try_for_each(unit::stop)
}

/// A step that no other needs.
fn next(steps: &Steps) -> Option<String> {
    let is_needed = |name: &&String| steps.values().flat_map(|it| it.first()).any(|step| step.needs.contains(name));
    steps.keys().min_by_key(is_needed).cloned()
}

fn remove(versions: &[SealedStep]) -> Vec<anyhow::Error> {
    let traced = versions.iter().find(|step| traces::of(step).next().is_some());
    let mut errors = Vec::from_iter(traced.and_then(|step| traces::erase(step).err()));
    for kind in versions.iter().flat_map(|step| step.kinds().rev()) {
        let (what, id) = kind.identity();
        errors.extend(resource::of(kind).and_then(|it| it.remove()).with_context(|| format!("{what} {id}")).err());
    }
    errors
}

/// Leaves the agent as its package installs it: disabled, and with no identity.
pub fn agent() -> Result<()> {
    resource::agent::abandon()?;
    delete(paths::PROGRAMS, &["*"])?;
    file::remove_made_directories()?;
    crate::join::service::disable()?;
    durable::remove(&paths::state("identity.json"))?;
    // The journal goes before the originals, or doing this again would take a file that was put back for Towline's.
    durable::remove(&paths::state("journal.json"))?;
    delete(paths::state(""), &["*"])?;
    Ok(())
}

fn delete(root: impl AsRef<std::path::Path>, patterns: &[&str]) -> Result<()> {
    let (root, delete) = (root.as_ref().display().to_string(), patterns.iter().map(|&it| it.into()).collect());
    traces::tree::erase(&Tree { root, unmount: Vec::new(), delete })
}
