//! What the agent can observe, converge and remove: one file for each kind.
//!
//! Staging is the only part that talks to the controller. All else works from the disk, so a node repairs itself
//! and puts a change back with the controller gone.

mod adoption;
pub mod agent;
pub mod artifact;
pub mod credential;
pub mod data_directory;
pub mod file;
mod firewall;
mod images;
pub mod kernel;
pub mod link;
mod package;
mod remnants;
mod ruleset;
pub mod traces;
pub mod unit;
pub mod vault;

use anyhow::{Context, Result, bail, ensure};
use towline_common::cache::Cache;
use towline_proto::{SealedStep, resource::Kind};

use crate::connection::Controller;

/// How the host differs from a resource, in words. `None` if it does not.
pub type Drift = Option<String>;

pub trait Resource {
    /// Looks, and changes nothing.
    fn observe(&self) -> Result<Drift>;

    fn converge(&self) -> Result<()>;

    /// Takes away only what `converge` put there.
    fn remove(&self) -> Result<()> {
        Ok(())
    }

    /// Called before a resource is first converged, to save what it will replace. `remove` puts that back.
    fn claim(&self) -> Result<()> {
        Ok(())
    }

    /// Called before drift is repaired, to save someone's edit. Returns where it went.
    fn keep(&self) -> Result<Option<std::path::PathBuf>> {
        Ok(None)
    }
}

pub fn of(kind: &Kind) -> Result<&dyn Resource> {
    Ok(match kind {
        Kind::Artifact(it) => it,
        Kind::Images(it) => it,
        Kind::File(it) => it,
        Kind::Directory(it) => it,
        Kind::Symlink(it) => it,
        Kind::Credential(it) => it,
        Kind::Unit(it) => it,
        Kind::StoppedUnit(it) => it,
        Kind::Agent(it) => it,
        Kind::Firewall(it) => it,
        Kind::Original(it) => it,
        Kind::Displacement(it) => it,
        Kind::Package(it) => it,
        Kind::Module(it) => it,
        Kind::Sysctl(it) => it,
        Kind::Address(it) => it,
        Kind::Overlay(it) => it,
        Kind::Routes(it) => it,
        Kind::Ipv6Forwarding(it) => it,
        Kind::Ruleset(it) => it,
        Kind::Remnants(it) => it,
        Kind::Traces(it) => it,
        Kind::DataDirectory(it) => it,
        Kind::Object(_) | Kind::NodeRecord(_) => bail!("Kubernetes objects are for the controller to converge"),
    })
}

/// Whether a reboot loses it.
pub fn is_volatile(kind: &Kind) -> bool {
    matches!(kind, Kind::Module(_) | Kind::Sysctl(_) | Kind::Address(_) | Kind::Ipv6Forwarding(_) | Kind::Ruleset(_))
        || follows_peers(kind)
}

/// Whether it changes with the table of peers.
pub fn follows_peers(kind: &Kind) -> bool {
    matches!(kind, Kind::Overlay(_) | Kind::Routes(_))
}

pub fn is_staged(step: &SealedStep) -> bool {
    step.is_understood()
        && step.artifacts().all(|artifact| matches!(artifact.observe(), Ok(None)))
        && step.files().filter_map(artifact::download::of).all(|file| file.is_staged())
        && step.images().all(images::is_staged)
        && step.secrets().all(file::has_secret)
        && step.credentials().all(credential::is_staged)
}

/// Gets all that a step needs onto the disk, verified and synced.
pub async fn stage(step: &SealedStep, controller: &Controller, downloads: &Cache) -> Result<Vec<String>> {
    ensure!(
        step.is_understood(),
        "it uses features that this agent lacks; install the controller's release of towline-agent"
    );
    let small = async {
        for secret in step.secrets() {
            file::stage_secret(step.digest(), secret, controller).await?;
        }
        for credential in step.credentials() {
            credential::stage(step.digest(), credential, controller).await?;
        }
        Ok(())
    };
    let large = async {
        let mut repairs = Vec::new();
        for artifact in step.artifacts() {
            repairs.extend(artifact::stage(artifact, controller, downloads).await.context(artifact.title.clone())?);
        }
        for file in step.files().filter_map(artifact::download::of) {
            repairs.extend(file.stage(controller, downloads).await?);
        }
        images::stage(step, controller, downloads).await?;
        Ok(repairs)
    };
    let (small, large): (Result<()>, _) = tokio::join!(small, large);
    small.and(large)
}
