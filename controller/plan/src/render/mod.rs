//! Turns a spec, a lock and the ledger into steps. Only this module knows a component's flags and paths.

mod addons;
mod adoption;
mod agent;
mod api_proxy;
mod apiserver;
mod builder;
mod containerd;
mod controller_manager;
mod coredns;
mod distribution;
mod dnsmasq;
mod emergency;
mod etcd;
mod files;
mod firewall;
mod host;
mod images;
pub mod keys;
mod kube_proxy;
mod kubelet;
mod learner;
mod monitoring;
mod network;
mod node_object;
pub mod objects;
pub(crate) mod openstack;
pub mod plugin;
mod proxy;
mod rbac;
mod registries;
mod renewal;
pub mod restore;
mod scheduler;
pub mod systemd;
mod traces;

use std::{net::Ipv4Addr, sync::Arc};

pub use addons::PREFIX as ADDON_PREFIX;
pub use adoption::PROXY_LABEL;
pub use coredns::single_coredns;
pub use etcd::permit;
pub use firewall::openings;
pub(crate) use images::wanted as wanted_images;
use ipnet::Ipv4Net;
pub use kubelet::refuses_cgroups;
pub use learner::{Admission, etcd_servers, peer_url};
pub use network::{network_misfits, network_problems, pod_routes};
pub use node_object::step_name as node_step_name;
pub use rbac::role_binding;
pub use renewal::renewal_restarts;
use towline_proto::{NodeName, SealedStep, Step};

use crate::{
    Inputs, Ledger, Steps, Version,
    catalogue::{Arch, Product},
    ledger::Enrolled,
    spec::{self, Components, Spec},
};

pub const API_PORT: u16 = 6443;
pub const ETCD_PORT: u16 = 2379;
pub const CONTROLLER_MANAGER_PORT: u16 = 10257;
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub const AGENT: &str = "agent";
pub const APISERVER: &str = "kube-apiserver";
pub const DNSMASQ: &str = dnsmasq::NAME;
pub const ETCD: &str = "etcd";
pub const IMAGES: &str = "images";
pub const KUBELET: &str = "kubelet";
pub const KUBE_PROXY: &str = "kube-proxy";

/// Why a node has no steps yet.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Unrendered {
    #[error("it is not in the spec")]
    NotInSpec,
    #[error("it has not joined")]
    NotEnrolled,
    #[error("etcd member {0} has no address until it joins")]
    EtcdAddress(NodeName),
    #[error("network.podSubnet has no range left for it")]
    NoPodRange,
    #[error("{}", .0.problem)]
    Misfit(crate::preflight::Problem),
    #[error("no digest is known for {0} {1} on {2}")]
    NoArtifact(Product, Version, Arch),
}

pub struct Rendered {
    pub node: Steps,
    /// The cluster steps that exist for this node's sake.
    pub cluster: Steps,
}

/// One node, with all that its steps are rendered from.
struct Node<'a> {
    inputs: &'a Inputs,
    spec: &'a Spec,
    ledger: &'a Ledger,
    name: &'a NodeName,
    role: &'a spec::Node,
    enrolled: &'a Enrolled,
    address: Ipv4Addr,
    components: Components,
}

impl Node<'_> {
    fn pod_range(&self) -> Result<Ipv4Net, Unrendered> {
        self.enrolled.pod_range.ok_or(Unrendered::NoPodRange)
    }

    fn etcd_members(&self) -> Result<Vec<Ipv4Addr>, Unrendered> {
        self.ledger.etcd_list(self.spec, self.name).map_err(|name| Unrendered::EtcdAddress(name.clone()))
    }
}

pub fn node(inputs: &Inputs, ledger: &Ledger, name: &NodeName) -> Result<Rendered, Unrendered> {
    let spec = &inputs.spec;
    let role = &*ledger.role(spec, name).ok_or(Unrendered::NotInSpec)?;
    let enrolled = ledger.nodes.get(name).ok_or(Unrendered::NotEnrolled)?;
    let address = role.address.unwrap_or(enrolled.address);
    // Steps are frozen when first rendered, so they wait until what is known of the host is right.
    network_misfits(spec, ledger, name).into_iter().next().map(Unrendered::Misfit).map_or(Ok(()), Err)?;
    let mut components = proxy::add(spec.components_of(role), spec, ledger, address);
    adoption::admit_originals(&mut components, ledger);
    let node = &Node { inputs, spec, ledger, name, role, enrolled, address, components };

    let (mut steps, mut cluster) = (host::steps(node), Vec::new());
    if role.is_in(spec::ETCD) && ledger.has_seat(name) {
        steps.push(etcd::step(node)?);
    }
    if role.is_in(spec::CONTROL_PLANE) {
        steps.extend([apiserver::step(node)?, controller_manager::step(node)?, scheduler::step(node)?]);
    }
    if role.has_kubelet() {
        steps.extend([containerd::runc(node)?, containerd::step(node)?, network::step(node)?]);
        steps.extend([api_proxy::step(node), kubelet::step(node)?]);
        steps.extend([dnsmasq::step(node), kube_proxy::step(node)?].into_iter().flatten());
        steps.extend(images::step(node));
        cluster.push(node_object::step(node)?);
    }
    steps.extend(plugin::calicoctl(node)?);
    steps.extend(monitoring::relay(node));
    cluster.extend(monitoring::endpoints(node));
    steps.push(agent::step(node)?);
    distribution::adapt(node, &mut steps);
    traces::add(node, &mut steps);
    let mut steps = adoption::adapt(node, steps);
    restore::adapt(node, &mut steps);
    Ok(Rendered { node: seal(steps), cluster: seal(cluster) })
}

pub fn cluster(inputs: &Inputs) -> Steps {
    let mut steps = vec![rbac::step()];
    steps.extend(inputs.spec.network.dns.existing.is_none().then(|| coredns::step(inputs)));
    steps.extend(network::policy_guard(&inputs.spec));
    steps.extend(monitoring::services(inputs));
    // A manifest that cannot be changed as the spec says is refused, in `operation`.
    steps.extend(plugin::step(inputs).unwrap_or_default());
    steps.extend(openstack::step(inputs).unwrap_or_default());
    steps.extend(addons::steps(inputs));
    seal(steps.into_iter().map(|step| images::pin(step, inputs)))
}

fn seal(steps: impl IntoIterator<Item = Step>) -> Steps {
    steps.into_iter().map(|step| (step.name.clone(), Arc::new(SealedStep::seal(step)))).collect()
}
