//! One cluster: its state, the loop that advances it, and what agents and operators may do to it.

mod adoption;
mod control;
mod downloads;
mod engine;
mod enrol;
mod expiry;
mod forget;
mod freeze;
mod history;
mod kubeconfigs;
mod peers;
mod procedure;
mod propose;
mod publish;
mod retire;
mod rotation;
pub mod session;
mod state;
mod tokens;
mod vault;

use std::sync::{Arc, OnceLock};

use anyhow::Result;
pub use propose::{Goal, Request, draft};
pub use state::State;
pub use tokens::TokenScope;
use tokio::{
    sync::{Mutex, Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use towline_common::unix_seconds;
use towline_plan::{Inputs, advance::Now};
use towline_proto::ClusterName;
pub use vault::{Secret, Vault};

use self::{peers::PeerTable, session::Sessions};
use crate::{controller::Shared, errand, resolve::Upstream, transfer::Transfers, tunnel};

pub struct Cluster {
    pub name: ClusterName,
    pub shared: Arc<Shared>,
    pub state: Mutex<State>,
    pub sessions: Sessions,
    pub transfers: Transfers,
    /// Held while a snapshot of etcd is being written.
    pub shelving: Mutex<()>,
    /// Something was observed, so `advance` should look again.
    pub wake: Notify,
    /// `advance` has looked.
    pub advanced: watch::Sender<()>,
    pub peers: PeerTable,
    /// The generations that the API is known to give rights to.
    bound: watch::Sender<Option<towline_plan::ledger::Roles>>,
    kubernetes: OnceLock<kube::Client>,
    /// With the inputs that it was made for.
    upstream: std::sync::Mutex<Option<(Arc<Inputs>, Arc<Upstream>)>>,
    opened: Instant,
    /// It has been reset, and its records are gone.
    retired: CancellationToken,
}

impl Cluster {
    pub fn create(name: ClusterName, shared: &Arc<Shared>) -> Result<Arc<Self>> {
        State::create(&name, &shared.store)?;
        Self::open(name, shared)
    }

    pub fn open(name: ClusterName, shared: &Arc<Shared>) -> Result<Arc<Self>> {
        let cluster = Arc::new(Self {
            state: State::load(&name, &shared.store)?.into(),
            name,
            shared: shared.clone(),
            sessions: Sessions::default(),
            transfers: Transfers::default(),
            shelving: Mutex::default(),
            wake: Notify::new(),
            advanced: watch::Sender::default(),
            peers: PeerTable::default(),
            bound: watch::Sender::default(),
            kubernetes: OnceLock::new(),
            upstream: None.into(),
            opened: Instant::now(),
            retired: CancellationToken::new(),
        });
        cluster.spawn(cluster.clone().run());
        cluster.spawn(cluster.clone().keep_bindings());
        cluster.spawn(errand::watch_nodes(cluster.clone()));
        cluster.spawn(crate::etcd::watch(cluster.clone()));
        Ok(cluster)
    }

    /// Runs `work` for as long as the cluster exists.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(work));
    }

    pub fn now(&self) -> Now {
        Now { monotonic: self.opened.elapsed(), unix_seconds: unix_seconds() }
    }

    pub fn kubernetes(self: &Arc<Self>) -> kube::Client {
        self.kubernetes.get_or_init(|| tunnel::client(self, tunnel::Service::Api, None)).clone()
    }
}
