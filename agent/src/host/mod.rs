//! All that the connection and the converge loop ask of the machine. They touch it in no other way, so that a fleet of
//! them can run in one process, each on a host that exists only in memory.

mod linux;
mod loaded;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result};
pub use linux::Linux;
pub use loaded::Certificates;
use tokio::{io::DuplexStream, net::TcpStream};
use tokio_util::either::Either;
use towline_proto::{
    DataDirectory, Dependency, Digest, Facts, Inspect, Inspection, PeersChange, Permit, Probe, SealedStep, Survey,
    Task, TaskState, Trouble, Unit, resource::Kind,
};

pub use crate::resource::{
    Drift, Resource,
    agent::{Standing, Trial},
    unit::State as UnitState,
};
use crate::{Controller, Identity, Journal, Node};

/// Over a socket, or in memory.
pub type Stream = Either<TcpStream, DuplexStream>;

#[tonic::async_trait]
pub trait Host: Send + Sync {
    /// Whether its calls may wait for a disk or a process.
    fn blocks(&self) -> bool;

    // The agent's own records. Each write is durable before it returns.
    fn read_journal(&self) -> Result<Journal>;
    fn write_journal(&self, journal: &Journal) -> Result<()>;
    fn read_step(&self, digest: Digest) -> Result<Arc<SealedStep>>;
    fn write_step(&self, step: SealedStep) -> Result<()>;
    fn forget_steps_but(&self, keep: &BTreeSet<Digest>) -> Result<()>;
    fn write_identity(&self, identity: &Identity) -> Result<()>;
    /// The digest of its table of peers.
    fn peers(&self) -> Option<Digest>;
    fn change_peers(&self, change: &PeersChange) -> Result<()>;

    // Looking.
    fn hold(&self) -> Option<String>;
    fn boot_id(&self) -> Result<String>;
    fn facts(&self, survey: &Survey) -> Result<Facts>;
    fn inspect(&self, question: &Inspect) -> Result<Inspection>;
    async fn probe(&self, probe: &Probe) -> Result<()>;
    async fn dependency(&self, dependency: &Dependency) -> Result<()>;
    async fn certificates(&self, step: &SealedStep) -> Certificates;
    /// To a port on loopback.
    async fn connect(&self, port: u16) -> Result<Stream>;

    // Staging.
    /// Whether the step could converge now with no help from the controller, and no certificate is due.
    fn is_staged(&self, step: &SealedStep) -> bool;
    /// Touches nothing that runs. Returns what it found damaged and replaced.
    async fn stage(&self, step: &SealedStep, controller: &Controller) -> Result<Vec<String>>;
    /// Drops the secrets and keys that none of these steps needs.
    fn tidy(&self, steps: &[Arc<SealedStep>]) -> Result<()>;
    /// Keeps downloads within `limit` bytes, and keeps whatever these steps need.
    fn prune(&self, steps: &[Arc<SealedStep>], limit: u64) -> Result<()>;

    // Converging.
    fn resource<'a>(&self, kind: &'a Kind) -> Result<&'a dyn Resource>;
    async fn present(&self, data: DataDirectory, permit: Permit, step: Arc<SealedStep>, node: &Node) -> Result<()>;
    fn withdraw(&self, data: &DataDirectory) -> Result<()>;
    fn set_aside(&self, data: &DataDirectory) -> Result<()>;
    /// Removes what a step's programs have left, besides its resources.
    fn erase_traces(&self, step: &SealedStep) -> Result<()>;
    fn standing(&self, trial: &Trial) -> Result<Standing>;
    fn advance_task(&self, task: &Task, is_launched: bool) -> Result<(TaskState, Option<Trouble>)>;

    // Units.
    fn start(&self, unit: &Unit, restart: bool) -> Result<()>;
    fn unit_state(&self, unit: &Unit) -> Result<UnitState>;
    /// The id of a unit's present run. It costs no process.
    fn invocation(&self, unit: &Unit) -> Option<String>;
    fn log_tail(&self, unit: &Unit) -> Result<String>;
}

impl dyn Host {
    /// Runs calls that may block off the thread that serves the connection.
    pub async fn work<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        if self.blocks() { towline_common::blocking(work).await } else { work() }
    }

    /// Converges one resource if it differs.
    pub fn ensure(&self, kind: &Kind) -> Result<()> {
        let (resource, (kind, id)) = (self.resource(kind)?, kind.identity());
        let converge = || resource.observe()?.map_or(Ok(()), |_| resource.converge());
        converge().with_context(|| format!("{kind} {id}"))
    }

    pub fn seems_active(&self, unit: &Unit) -> bool {
        self.invocation(unit).is_some() || crate::resource::unit::is_job(unit)
    }
}
