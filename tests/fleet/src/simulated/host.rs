//! A host in memory. It keeps the agent's records, asks for real secrets and certificates, and serves real TLS with
//! them. It downloads nothing, and its files and units are as they should be at once.

use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
    sync::{Arc, LazyLock, Mutex},
};

use anyhow::{Context, Result, bail, ensure};
use rustls::{ServerConfig, server::WebPkiClientVerifier};
use towline_agent::{
    Controller, Identity, Journal, Node,
    host::{Certificates, Drift, Host, Resource, Standing, Stream, Trial, UnitState},
};
use towline_common::{identity::Key, lock, tls, unix_millis};
use towline_proto::{
    Credential, DataDirectory, Dependency, Digest, Facts, Inspect, Inspection, PeersChange, Permit, Probe, SealedStep,
    SecretRef, Survey, Task, TaskState, Trouble, Unit, resource::Kind,
};

use super::{Api, etcd, serve};

const ETCD_PORT: u16 = 2379;

/// By digest, so that ten thousand hosts do not hold ten thousand copies.
type Pool<T> = LazyLock<Mutex<HashMap<Digest, Arc<T>>>>;

static STEPS: Pool<SealedStep> = LazyLock::new(Mutex::default);
static TABLES: Pool<Vec<u8>> = LazyLock::new(Mutex::default);

pub struct Memory {
    name: String,
    address: Ipv4Addr,
    api: Arc<Api>,
    disk: Mutex<Disk>,
}

#[derive(Default)]
struct Disk {
    steps: HashMap<Digest, Arc<SealedStep>>,
    peers: Option<Digest>,
    secrets: Vec<SecretRef>,
    credentials: Vec<Credential>,
    servers: HashMap<u32, Arc<ServerConfig>>,
    /// How often each unit has been started.
    runs: HashMap<String, u32>,
}

struct InPlace;

impl Resource for InPlace {
    fn observe(&self) -> Result<Drift> {
        Ok(None)
    }

    fn converge(&self) -> Result<()> {
        Ok(())
    }
}

impl Memory {
    pub fn new(name: String, address: Ipv4Addr, api: Arc<Api>) -> Self {
        Self { name, address, api, disk: Mutex::default() }
    }
}

#[tonic::async_trait]
impl Host for Memory {
    fn blocks(&self) -> bool {
        false
    }

    // It never reboots, so nothing reads these again.
    fn read_journal(&self) -> Result<Journal> {
        Ok(Journal::default())
    }

    fn write_journal(&self, _: &Journal) -> Result<()> {
        Ok(())
    }

    fn write_identity(&self, _: &Identity) -> Result<()> {
        Ok(())
    }

    fn read_step(&self, digest: Digest) -> Result<Arc<SealedStep>> {
        lock(&self.disk).steps.get(&digest).cloned().context("no such step")
    }

    fn write_step(&self, step: SealedStep) -> Result<()> {
        let step = lock(&STEPS).entry(step.digest()).or_insert_with(|| step.into()).clone();
        lock(&self.disk).steps.insert(step.digest(), step);
        Ok(())
    }

    fn forget_steps_but(&self, keep: &BTreeSet<Digest>) -> Result<()> {
        lock(&self.disk).steps.retain(|digest, _| keep.contains(digest));
        Ok(())
    }

    fn peers(&self) -> Option<Digest> {
        lock(&self.disk).peers
    }

    fn change_peers(&self, change: &PeersChange) -> Result<()> {
        let (digest, mut tables) = (change.digest.parse()?, lock(&TABLES));
        if !tables.contains_key(&digest) {
            let old = self.peers().and_then(|it| tables.get(&it).cloned()).unwrap_or_default();
            tables.insert(digest, change.applied_to(&old).context("the change does not lead to its table")?.into());
        }
        lock(&self.disk).peers = Some(digest);
        Ok(())
    }

    fn hold(&self) -> Option<String> {
        None
    }

    fn boot_id(&self) -> Result<String> {
        Ok(self.name.clone())
    }

    fn facts(&self, survey: &Survey) -> Result<Facts> {
        Ok(Facts {
            survey: survey.id,
            hostname: self.name.clone(),
            architecture: std::env::consts::ARCH.into(),
            kernel: "6.1.0".into(),
            glibc: "2.36".into(),
            systemd: true,
            cgroup_version: 2,
            addresses: [(self.address.to_string(), 1500)].into(),
            unix_millis: unix_millis(),
            ..Facts::default()
        })
    }

    fn inspect(&self, _: &Inspect) -> Result<Inspection> {
        bail!("a host in memory has nothing to adopt")
    }

    async fn probe(&self, _: &Probe) -> Result<()> {
        Ok(())
    }

    async fn dependency(&self, _: &Dependency) -> Result<()> {
        Ok(())
    }

    async fn certificates(&self, _: &SealedStep) -> Certificates {
        Certificates::default()
    }

    async fn connect(&self, port: u16) -> Result<Stream> {
        let tls = lock(&self.disk).servers.get(&port.into()).cloned().context("nothing listens there")?;
        let ((ours, theirs), api, member) = (tokio::io::duplex(64 << 10), self.api.clone(), self.address.octets()[3]);
        match port {
            ETCD_PORT => tokio::spawn(serve(theirs, tls, move |request| etcd::answer(member.into(), request))),
            _ => tokio::spawn(serve(theirs, tls, move |request| api.clone().answer(request))),
        };
        Ok(Stream::Right(ours))
    }

    fn is_staged(&self, step: &SealedStep) -> bool {
        let disk = lock(&self.disk);
        step.secrets().all(|it| disk.secrets.contains(it)) && step.credentials().all(|it| disk.credentials.contains(it))
    }

    async fn stage(&self, step: &SealedStep, controller: &Controller) -> Result<Vec<String>> {
        for secret in step.secrets() {
            controller.secret(step.digest(), secret).await?;
            lock(&self.disk).secrets.push(secret.clone());
        }
        for credential in step.credentials() {
            let key = Key::generate()?;
            let certificate = controller.sign(step.digest(), credential, &key).await?;
            if !step.tunnel_ports.is_empty()
                && credential.names.iter().any(|it| it == "127.0.0.1" || it == "kubernetes")
            {
                let tls = Arc::new(tls::server(&certificate, &key, WebPkiClientVerifier::no_client_auth())?);
                lock(&self.disk).servers.extend(step.tunnel_ports.iter().map(|&port| (port, tls.clone())));
            }
            lock(&self.disk).credentials.push(credential.clone());
        }
        Ok(Vec::new())
    }

    fn tidy(&self, _: &[Arc<SealedStep>]) -> Result<()> {
        Ok(())
    }

    fn prune(&self, _: &[Arc<SealedStep>], _: u64) -> Result<()> {
        Ok(())
    }

    fn resource<'a>(&self, _: &'a Kind) -> Result<&'a dyn Resource> {
        Ok(&InPlace)
    }

    async fn present(&self, _: DataDirectory, _: Permit, _: Arc<SealedStep>, _: &Node) -> Result<()> {
        Ok(())
    }

    fn withdraw(&self, _: &DataDirectory) -> Result<()> {
        Ok(())
    }

    fn set_aside(&self, _: &DataDirectory) -> Result<()> {
        Ok(())
    }

    fn erase_traces(&self, _: &SealedStep) -> Result<()> {
        Ok(())
    }

    fn standing(&self, _: &Trial) -> Result<Standing> {
        Ok(Standing::Adopted)
    }

    fn advance_task(&self, _: &Task, _: bool) -> Result<(TaskState, Option<Trouble>)> {
        bail!("a host in memory runs no commands")
    }

    fn start(&self, unit: &Unit, restart: bool) -> Result<()> {
        ensure!(unit.name != "kubelet.service" || self.api.mark_ready(&self.name), "kubelet finds no Node");
        lock(&self.disk).runs.entry(unit.name.clone()).and_modify(|runs| *runs += u32::from(restart)).or_insert(1);
        Ok(())
    }

    fn unit_state(&self, unit: &Unit) -> Result<UnitState> {
        let run = self.invocation(unit);
        let (active, stopped) = (run.is_some(), run.is_none());
        Ok(UnitState { loaded: true, active, stopped, invocation: run.unwrap_or_default(), ..UnitState::default() })
    }

    fn invocation(&self, unit: &Unit) -> Option<String> {
        lock(&self.disk).runs.get(&unit.name).map(u32::to_string)
    }

    fn log_tail(&self, _: &Unit) -> Result<String> {
        Ok(String::new())
    }
}
