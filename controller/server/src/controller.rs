//! The process: opens the store, runs each cluster, and listens.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tonic::Code;
use towline_common::{durable::Document, lock};
use towline_proto::{ClusterName, ClusterRef};

use crate::{
    artifacts::Artifacts,
    backup::{Schedule, Scheduled},
    bundle::Imported,
    cluster::Cluster,
    listener,
    pace::Pace,
    refusal::{invalid, refuse},
    resolve::Memory,
    service, standby,
    store::{Place, Store},
    trust::Trust,
};

/// In the data directory: what the CLI needs to act as the operator.
pub const CREDENTIALS_FILE: &str = "admin.json";

/// How often the controller's own certificate and the operator's are issued afresh.
const REISSUE: Duration = Duration::from_secs(24 * 3600);

pub struct Config {
    pub place: Place,
    pub listen: SocketAddr,
    /// Each as `host` or `host:port`. Empty for the addresses that it listens on.
    pub advertise: Vec<String>,
    pub backups: Option<Schedule>,
}

/// What the clusters share.
pub struct Shared {
    pub data_dir: PathBuf,
    pub store: Arc<Store>,
    pub trust: Trust,
    pub artifacts: Artifacts,
    pub imported: Arc<Imported>,
    pub previewed: Memory,
    pub pace: Pace,
    pub backups: Option<Arc<Scheduled>>,
    /// Where agents find this controller.
    pub addresses: Vec<String>,
    /// Then `addresses` has the others too, and agents are told them all.
    pub is_one_of_several: bool,
}

pub struct Controller {
    pub shared: Arc<Shared>,
    clusters: Mutex<BTreeMap<ClusterName, Arc<Cluster>>>,
}

/// Runs until it is told to stop, or its store fails.
pub async fn serve(Config { place, listen, advertise, backups }: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stopped = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let advertised = addresses(listen, advertise.clone())?;
    // Now, and not when a standby has to take over.
    backups.iter().try_for_each(Schedule::check)?;
    let store = tokio::select! {
        store = standby::await_lead(&place, &advertised) => store?,
        () = stopped() => return Ok(()),
    };
    let Place { data_dir, etcd } = place;
    let listener = listener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
    let listen = listener.local_addr()?;
    let (trust, artifacts) = (Trust::open(&store)?, Artifacts::new(data_dir.join("artifacts")));
    let imported = Imported::open(&data_dir, artifacts.cache())?;
    let shared = Arc::new(Shared {
        addresses: addresses(listen, advertise)?,
        backups: backups.map(|schedule| Scheduled::new(schedule, &trust.salt).into()),
        is_one_of_several: etcd.is_some(),
        data_dir,
        store,
        trust,
        artifacts,
        imported,
        previewed: Memory::default(),
        pace: Pace::default(),
    });

    let mut clusters = BTreeMap::new();
    for name in shared.store.clusters()? {
        clusters.insert(name.clone(), Cluster::open(name, &shared)?);
    }
    let controller = Arc::new(Controller { shared: shared.clone(), clusters: clusters.into() });
    tokio::spawn(crate::transfer::retention::keep_within_limit(controller.clone()));
    if let Some(backups) = &shared.backups {
        tokio::spawn(backups.clone().run(controller.clone()));
    }
    let routes = service::routes(controller);
    let local =
        if listen.ip().is_unspecified() { SocketAddr::from((Ipv4Addr::LOCALHOST, listen.port())) } else { listen };
    loop {
        let rotated = shared.trust.changed();
        let controllers = shared.addresses.iter().filter(|it| **it != local.to_string()).cloned();
        let operator = shared.trust.operator("admin", [local.to_string()].into_iter().chain(controllers).collect())?;
        operator.save(&shared.data_dir.join(CREDENTIALS_FILE))?;
        tracing::info!("listening on {listen}; join tokens name {}", shared.addresses.join(", "));
        // So that the CLI works as soon as `systemctl start` returns.
        sd_notify::notify(&[sd_notify::NotifyState::Ready]).context("cannot tell systemd that it is ready")?;
        tokio::select! {
            _ = tokio::time::timeout(REISSUE, listener::accept(&listener, shared.trust.server()?, &routes, &shared)) => {}
            () = rotated => {}
            error = shared.store.broken() => return Err(error),
            // Whatever was acknowledged is durable already.
            () = stopped() => {
                shared.store.close();
                return Ok(());
            }
        }
    }
}

fn addresses(listen: SocketAddr, advertise: Vec<String>) -> Result<Vec<String>> {
    let mut hosts = advertise;
    if hosts.is_empty() && listen.ip().is_unspecified() {
        let own = nix::ifaddrs::getifaddrs()?.filter_map(|entry| Some(entry.address?.as_sockaddr_in()?.ip()));
        hosts = own.filter(|ip| !ip.is_loopback() && !ip.is_link_local()).take(4).map(|ip| ip.to_string()).collect();
    }
    if hosts.is_empty() {
        return Ok(vec![listen.to_string()]);
    }
    Ok(hosts
        .into_iter()
        .map(|host| if host.contains(':') { host } else { format!("{host}:{}", listen.port()) })
        .collect())
}

impl Controller {
    pub fn clusters(&self) -> Vec<Arc<Cluster>> {
        lock(&self.clusters).values().filter(|it| !it.is_retired()).cloned().collect()
    }

    pub fn get(&self, name: &str) -> Option<Arc<Cluster>> {
        self.latest(name).filter(|it| !it.is_retired())
    }

    /// Even one that has been reset, so that whoever follows its last plan sees that complete.
    pub fn latest(&self, name: &str) -> Option<Arc<Cluster>> {
        lock(&self.clusters).get(name).cloned()
    }

    /// The named cluster, or the only one.
    pub fn find(&self, reference: Option<&ClusterRef>) -> Result<Arc<Cluster>> {
        let (name, clusters) = (reference.map_or("", |it| &it.name), self.clusters());
        let names = || clusters.iter().map(|it| &*it.name).collect::<Vec<_>>().join(", ");
        match (name, &clusters[..]) {
            ("", [only]) => Ok(only.clone()),
            (_, []) => Err(refuse(
                Code::NotFound,
                "the controller has no cluster yet; `towline apply` or `towline token create --cluster NAME` makes one",
            )),
            ("", _) => {
                Err(invalid(format!("the controller has several clusters; choose one with --cluster: {}", names())))
            }
            _ => self
                .get(name)
                .ok_or_else(|| refuse(Code::NotFound, format!("there is no cluster {name:?}, only {}", names()))),
        }
    }

    pub fn get_or_create(&self, name: &ClusterName) -> Result<Arc<Cluster>> {
        let mut clusters = lock(&self.clusters);
        if let Some(cluster) = clusters.get(name).filter(|it| !it.is_retired()) {
            return Ok(cluster.clone());
        }
        let cluster = Cluster::create(name.clone(), &self.shared)?;
        clusters.insert(name.clone(), cluster.clone());
        Ok(cluster)
    }
}
