//! One simulated cluster, driven through the real CLI: three control-plane hosts, and a pool of workers.

use std::{
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{runtime::Handle, time::timeout};
use towline_agent::{Identity, Node, host::Host};
use towline_common::{
    dial::{dial, explain},
    identity::{Credentials, Key},
    tls,
};
use towline_lab::{Lab, Spec, paths};
use towline_proto::{Digest, JoinRequest, JoinToken, Survey, enrolment_client::EnrolmentClient};

use crate::simulated::{Api, Memory};

pub const PATIENCE: Duration = Duration::from_secs(900);

const CONTROL_PLANE: [&str; 3] = ["cp1", "cp2", "cp3"];
const JOINING_AT_ONCE: usize = 200;

pub struct Agent {
    pub node: Arc<Node>,
    pub credentials: Credentials,
}

pub struct Cluster<'a> {
    lab: &'a Lab,
    runtime: Handle,
    number: u8,
    pub name: String,
    spec: Spec,
    api: Arc<Api>,
    pub agents: Vec<Agent>,
}

impl<'a> Cluster<'a> {
    pub fn install(lab: &'a Lab, runtime: &Handle, number: u8) -> Result<Self> {
        let name = format!("fleet{number}");
        let spec = CONTROL_PLANE.iter().fold(lab.spec()?, |spec, it| spec.node(it, &["etcd", "kube_control_plane"]));
        let spec = spec.merge(json!({
            "name": name,
            "groups": {"pool": {}},
            "network": {"podSubnet": "10.128.0.0/9", "dns": {"existing": "10.96.0.10"}},

            "downloads": {"images": {"skip": ["*"]}},
        }));
        let mut cluster =
            Self { lab, runtime: runtime.clone(), number, name, spec, api: Arc::default(), agents: vec![] };
        for (index, name) in CONTROL_PLANE.into_iter().enumerate() {
            let token = cluster.towline(&["token", "create", "--node", name])?.parse()?;
            cluster.agents.push(runtime.block_on(cluster.join(&token, name.into(), index))?);
        }
        cluster.edit(json!({}))?;
        cluster.apply()?;
        Ok(cluster)
    }

    pub fn towline(&self, arguments: &[&str]) -> Result<String> {
        self.lab.towline(&[arguments, &["--cluster", &self.name]].concat())
    }

    pub fn edit(&mut self, sections: Value) -> Result<()> {
        self.spec = self.spec.clone().merge(sections);
        Ok(std::fs::write(paths::hub().join(&self.name), self.spec.to_yaml())?)
    }

    pub fn plan(&self) -> Result<String> {
        self.lab.towline(&["plan", "-f", &self.name])
    }

    pub fn apply(&self) -> Result<String> {
        self.lab.towline(&[
            "apply",
            "-f",
            &self.name,
            "--yes",
            "--allow=one-way",
            "--timeout",
            &format!("{}s", PATIENCE.as_secs()),
        ])
    }

    /// Returns how long it was from the first call to enrol until every Node was Ready. Then it waits for the rest.
    pub fn grow_to(&mut self, nodes: usize) -> Result<Duration> {
        let (token, began) = (self.towline(&["token", "create", "--group", "pool"])?.parse()?, Instant::now());
        let joining = stream::iter(self.agents.len()..nodes).map(|index| self.join(&token, format!("w{index}"), index));
        let joined: Vec<_> = self.runtime.block_on(joining.buffer_unordered(JOINING_AT_ONCE).try_collect())?;
        self.agents.extend(joined);
        let mut ready = self.api.ready.subscribe();
        let waited =
            self.runtime.block_on(async { timeout(PATIENCE, ready.wait_for(|it| it.len() >= nodes)).await.map(drop) });
        waited.with_context(|| self.towline(&["status"]).unwrap_or_default())?;
        let took = began.elapsed();
        self.apply()?;
        Ok(took)
    }

    async fn join(&self, token: &JoinToken, name: String, index: usize) -> Result<Agent> {
        let address = Ipv4Addr::new(172, 16 + self.number, (index / 250).try_into()?, (index % 250 + 1).try_into()?);
        let host: &'static Memory = Box::leak(Box::new(Memory::new(name.clone(), address, self.api.clone())));
        let (key, pinned) = (Key::generate()?, tls::pinned(Digest(token.pin.as_slice().try_into()?))?);
        let request = JoinRequest {
            token_id: token.id.clone(),
            token_secret: token.secret.clone(),
            name,
            address: address.to_string(),
            request: key.request()?,
            facts: Some(host.facts(&Survey::default())?),
        };
        let channel = dial(&token.controllers, pinned).await?.channel;
        let signed = EnrolmentClient::new(channel).join(request).await.map_err(explain)?.into_inner();
        let credentials =
            Credentials { controllers: token.controllers.clone(), trust: signed.trust, certificate: signed.pem, key };
        let node = Node::open(host)?;
        tokio::spawn(towline_agent::work(Identity::new(&token.id, credentials.clone())?, node.clone()));
        Ok(Agent { node, credentials })
    }
}
