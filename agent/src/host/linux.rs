//! The machine that the agent runs on.

use std::{
    collections::BTreeSet,
    net::Ipv4Addr,
    sync::{Arc, LazyLock},
};

use anyhow::Result;
use tokio::net::TcpStream;
use towline_common::cache::Cache;
use towline_proto::{
    DataDirectory, Dependency, Digest, Facts, Inspect, Inspection, PeersChange, Permit, Probe, SealedStep, Survey,
    Task, TaskState, Trouble, Unit, resource::Kind,
};

use super::{Certificates, Host, Resource, Standing, Stream, Trial, UnitState, loaded};
use crate::{
    Controller, Identity, Journal, Node, facts, hold, inspect, journal, paths, peers, probe,
    resource::{self, data_directory, traces, unit, vault},
    task,
    transfer::prune,
};

static DOWNLOADS: LazyLock<Cache> = LazyLock::new(|| Cache::new(paths::DOWNLOADS));

pub struct Linux;

#[tonic::async_trait]
impl Host for Linux {
    fn blocks(&self) -> bool {
        true
    }

    fn read_journal(&self) -> Result<Journal> {
        Journal::read()
    }

    fn write_journal(&self, journal: &Journal) -> Result<()> {
        journal.write()
    }

    fn read_step(&self, digest: Digest) -> Result<Arc<SealedStep>> {
        journal::read_step(digest).map(Arc::new)
    }

    fn write_step(&self, step: SealedStep) -> Result<()> {
        journal::write_step(&step)
    }

    fn forget_steps_but(&self, keep: &BTreeSet<Digest>) -> Result<()> {
        journal::forget_steps_but(keep)
    }

    fn write_identity(&self, identity: &Identity) -> Result<()> {
        identity.write()
    }

    fn peers(&self) -> Option<Digest> {
        peers::digest()
    }

    fn change_peers(&self, change: &PeersChange) -> Result<()> {
        peers::change(change)
    }

    fn hold(&self) -> Option<String> {
        hold::reason()
    }

    fn boot_id(&self) -> Result<String> {
        task::boot_id()
    }

    fn facts(&self, survey: &Survey) -> Result<Facts> {
        facts::gather(survey)
    }

    fn inspect(&self, question: &Inspect) -> Result<Inspection> {
        inspect::gather(question)
    }

    async fn probe(&self, probe: &Probe) -> Result<()> {
        probe::run(probe).await
    }

    async fn dependency(&self, dependency: &Dependency) -> Result<()> {
        probe::dependency(dependency).await
    }

    async fn certificates(&self, step: &SealedStep) -> Certificates {
        loaded::inspect(step).await
    }

    async fn connect(&self, port: u16) -> Result<Stream> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        Ok(Stream::Left(stream))
    }

    fn is_staged(&self, step: &SealedStep) -> bool {
        resource::is_staged(step)
    }

    async fn stage(&self, step: &SealedStep, controller: &Controller) -> Result<Vec<String>> {
        resource::stage(step, controller, &DOWNLOADS).await
    }

    fn tidy(&self, steps: &[Arc<SealedStep>]) -> Result<()> {
        towline_common::release_memory();
        vault::keep_only(steps)
    }

    fn prune(&self, steps: &[Arc<SealedStep>], limit: u64) -> Result<()> {
        prune::prune(DOWNLOADS.directory(), paths::PROGRAMS.as_ref(), steps, limit)
    }

    fn resource<'a>(&self, kind: &'a Kind) -> Result<&'a dyn Resource> {
        resource::of(kind)
    }

    async fn present(&self, data: DataDirectory, permit: Permit, step: Arc<SealedStep>, node: &Node) -> Result<()> {
        data_directory::present(data, permit, step, node).await
    }

    fn withdraw(&self, data: &DataDirectory) -> Result<()> {
        data_directory::withdraw(data)
    }

    fn set_aside(&self, data: &DataDirectory) -> Result<()> {
        data_directory::set_aside(data)
    }

    fn erase_traces(&self, step: &SealedStep) -> Result<()> {
        traces::erase(step)
    }

    fn standing(&self, trial: &Trial) -> Result<Standing> {
        trial.standing()
    }

    fn advance_task(&self, task: &Task, is_launched: bool) -> Result<(TaskState, Option<Trouble>)> {
        task::advance(task, is_launched)
    }

    fn start(&self, unit: &Unit, restart: bool) -> Result<()> {
        unit::start(unit, restart)
    }

    fn unit_state(&self, unit: &Unit) -> Result<UnitState> {
        unit::state(unit)
    }

    fn invocation(&self, unit: &Unit) -> Option<String> {
        unit::invocation(&unit.name)
    }

    fn log_tail(&self, unit: &Unit) -> Result<String> {
        unit::log_tail(unit)
    }
}
