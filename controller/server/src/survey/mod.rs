//! Observes a cluster that another installer built: its hosts through their agents, its API and etcd through tunnels.
//! It changes and stores nothing, and the keys that it needs for that are gone once its result is.

mod etcd;
mod keys;

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use rustls::ClientConfig;
use serde_json::Value;
use towline_plan::{
    adopt::{self, Finding, Host, Hosts, Observation, Server},
    ledger::KeyName,
    preflight::Problem,
};
use towline_proto::{Authority, NodeName};

use self::keys::Keyring;
use crate::{
    cluster::Cluster,
    keys::Material,
    refusal::invalid,
    tunnel::{self, Service},
};

const HOSTS_AT_ONCE: usize = 64;
/// A process names its configuration, that a directory, that a manifest, and that more files. No host gets further.
const MAX_ROUNDS: usize = 8;

pub struct Surveyed {
    pub finding: Finding,
    pub keys: Vec<(KeyName, Material)>,
}

pub async fn run(cluster: &Arc<Cluster>) -> Result<Surveyed> {
    let ledger = {
        let state = cluster.state.lock().await;
        state.is_adoptable()?;
        state.observed.ledger.clone()
    };
    let inspections = ledger.nodes.keys().cloned().map(|name| inspect(cluster.clone(), name)).collect::<Vec<_>>();
    let answers: Vec<_> = stream::iter(inspections).buffer_unordered(HOSTS_AT_ONCE).collect().await;
    let hosts: Hosts = answers.into_iter().flatten().collect();
    let keyring = Keyring::fetch(cluster, &hosts, &ledger).await?;

    let mut seen =
        Observation { members: etcd::members(cluster, &hosts, &keyring).await?, hosts, ..Default::default() };
    let tls = keyring.client(Authority::Kubernetes)?;
    for (node, names) in &keyring.servers {
        let api = Api::on(cluster, node, &tls);
        let said = api.get("/version").await?;
        let version = said["gitVersion"].as_str().and_then(adopt::version_in);
        let version = version.ok_or_else(|| invalid(format!("the API server on {node} does not say its version")))?;
        if seen.servers.is_empty() {
            api.read_objects(&mut seen).await?;
        }
        seen.servers.insert(node.clone(), Server { version, names: names.clone() });
    }
    Ok(Surveyed { finding: adopt::derive(&cluster.name, &seen, &ledger).map_err(refused)?, keys: keyring.materials })
}

fn refused(Problem { problem, fix }: Problem) -> anyhow::Error {
    invalid(format!("{problem}\n  fix: {fix}"))
}

/// `None` if its agent does not answer, which matters only if the cluster has such a node.
async fn inspect(cluster: Arc<Cluster>, name: NodeName) -> Option<(NodeName, Host)> {
    let session = cluster.sessions.get(&name).ok()?;
    let mut host = Host(session.inspect(Host::first_question()).await.ok()?);
    for _ in 0..MAX_ROUNDS {
        let paths = host.unread();
        if paths.is_empty() {
            break;
        }
        host.0.paths.extend(session.inspect(Host::question(paths)).await.ok()?.paths);
    }
    Some((name, host))
}

struct Api<'a> {
    client: kube::Client,
    node: &'a NodeName,
}

impl<'a> Api<'a> {
    fn on(cluster: &Arc<Cluster>, node: &'a NodeName, tls: &ClientConfig) -> Self {
        Self { client: tunnel::speak(tunnel::open(cluster, Service::Api, Some(node.clone()), Some(tls.clone()))), node }
    }

    async fn get(&self, path: &str) -> Result<Value> {
        let answer = self.client.request(http::Request::get(path).body(Vec::new())?);
        let answer =
            async { tokio::time::timeout(std::time::Duration::from_secs(60), answer).await?.context("failed") };
        answer.await.map_err(|error| {
            let problem = format!("the API server on {} does not serve {path}: {}", self.node, error.root_cause());
            refused(Problem { problem, fix: "get it healthy, and try again".into() })
        })
    }

    async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let items = self.get(path).await?.get_mut("items").map(Value::take);
        Ok(if let Some(Value::Array(items)) = items { items } else { Vec::new() })
    }

    async fn read_objects(&self, seen: &mut Observation) -> Result<()> {
        seen.nodes = self.list("/api/v1/nodes").await?;
        seen.daemon_sets = self.list("/apis/apps/v1/daemonsets").await?;
        seen.services = self.list("/api/v1/namespaces/kube-system/services").await?;
        for name in Observation::CONFIG_MAPS {
            let path = format!("/api/v1/namespaces/kube-system/configmaps?fieldSelector=metadata.name%3D{name}");
            seen.config_maps.extend(self.list(&path).await?);
        }
        Ok(())
    }
}
