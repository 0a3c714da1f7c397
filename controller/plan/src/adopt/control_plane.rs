//! The API servers, controller managers and schedulers.

use std::collections::BTreeSet;

use serde_json::json;
use towline_proto::{ClusterName, NodeName};

use super::{
    Host, Observation,
    carry::{self, ANY},
    host::SCHEDULER,
    nodes::{Fleet, Node},
    problem,
    remarks::Remarks,
    running::Running,
    text,
};
use crate::{
    Version, catalogue,
    preflight::Problem,
    render::{APISERVER, CONTROLLER_MANAGER},
    spec::{Api, Arg, CONTROL_PLANE, Component, Endpoint, Network, Spec},
};

const FRONT_PROXY_USER: &str = "front-proxy-client";

/// The control-plane host that speaks for the cluster, where neither the API nor etcd can.
pub struct Lead<'a> {
    pub name: &'a NodeName,
    pub host: &'a Host,
    pub version: Version,
}

impl<'a> Lead<'a> {
    pub fn of(seen: &'a Observation) -> Result<Self, Problem> {
        let lead = seen
            .servers
            .iter()
            .find_map(|(name, it)| Some(Self { name, host: seen.hosts.get(name)?, version: it.version }));
        lead.ok_or_else(|| problem("no API server answers", "start the control plane"))
    }
}

/// Returns the newest version among the API servers.
pub fn read(
    cluster: &ClusterName,
    seen: &Observation,
    network: &Network,
    fleet: &mut Fleet,
    remarks: &mut Remarks,
) -> Option<Version> {
    let newest = seen.servers.values().map(|it| it.version).max()?;
    if catalogue::companions_of(newest).is_none() {
        let [oldest, .., latest] = &catalogue::MINORS;
        let fix = format!("bring the cluster to a release from 1.{} to 1.{} first", oldest.minor, latest.minor);
        remarks.refuse(format!("Kubernetes {newest} is not supported"), fix);
    }
    for (name, server) in &seen.servers {
        let Some(node) = fleet.0.get_mut(name) else { continue };
        for (program, key) in
            [(APISERVER, "apiserver"), (CONTROLLER_MANAGER, "controllerManager"), (SCHEDULER, "scheduler")]
        {
            let Some(running) = node.needs(program, remarks) else { continue };
            let version = running.image_version().filter(|_| program != APISERVER).unwrap_or(server.version);
            check_minor(name, program, version, newest, remarks);
            if running.flags.get("emulated-version").is_some() {
                remarks.refuse_on(name, format!("{program} emulates another version"), "finish that upgrade first");
            }
            let mut component = carry::component(name, &running, remarks);
            match program {
                APISERVER => api_server(node, &running, network, &mut component, remarks),
                _ => controller(cluster, name, &running, &mut component, remarks),
            }
            node.runs(&running, key, version, component, remarks);
        }
    }
    Some(newest)
}

/// A conversion must not also be an upgrade, which would need a drain or leave no way back.
pub fn check_minor(node: &NodeName, program: &str, version: Version, cluster: Version, remarks: &mut Remarks) {
    if version.line() != cluster.line() {
        let problem = format!("{program} is at {version}, and the control plane at {cluster}");
        remarks.refuse_on(node, problem, "finish that upgrade first, with the tool that began it");
    }
}

fn api_server(node: &Node, running: &Running, network: &Network, component: &mut Component, remarks: &mut Remarks) {
    let (flags, args) = (&running.flags, &mut component.args);
    if let Some(overrides) = flags.get("etcd-servers-overrides") {
        let problem = format!(
            "the API server keeps {} in a separate etcd cluster",
            overrides.split('#').next().unwrap_or_default()
        );
        let fix = "remove --etcd-servers-overrides; in Kubespray, set etcd_events_cluster_enabled: false";
        remarks.refuse_on(node.name, problem, fix);
    }
    if args.get("service-account-issuer") == Some(&Some(Arg::One(issuer(network)))) {
        args.remove("service-account-issuer");
    }
    if let Some(address) = flags.get("advertise-address").filter(|it| it.parse() != Ok(node.address)) {
        args.insert("advertise-address".into(), Some(Arg::One(address.into())));
    }
    // The API server refuses to have both.
    if flags.get("authorization-config").is_some() {
        args.insert("authorization-mode".into(), None);
    }
    let mut allowed: Vec<_> = flags.list("requestheader-allowed-names").collect();
    if !allowed.is_empty() && !allowed.contains(&FRONT_PROXY_USER) {
        allowed.push(FRONT_PROXY_USER);
        args.insert("requestheader-allowed-names".into(), Some(Arg::One(allowed.join(","))));
    }
}

/// What Towline's API servers use, unless they are told otherwise.
pub fn issuer(network: &Network) -> String {
    format!("https://kubernetes.default.svc.{}", network.dns_domain)
}

fn controller(
    cluster: &ClusterName,
    node: &NodeName,
    running: &Running,
    component: &mut Component,
    remarks: &mut Remarks,
) {
    let (program, args) = (running.program, &mut component.args);
    // Probes come over loopback.
    if let Some(address) = running.flags.get("bind-address").filter(|it| !["0.0.0.0", "::"].contains(it)) {
        args.remove("bind-address");
        if address != "127.0.0.1" {
            remarks.note_on(node, format!("{program} will listen on loopback only, unless monitoring is enabled"));
        }
    }
    if program == SCHEDULER {
        let usual = json!({"apiVersion": ANY, "kind": ANY, "clientConnection": {"kubeconfig": ANY}});
        component.config = carry::settings(running.config(), &usual);
        if super::items(&running.config()["extenders"]).any(|it| !it["tlsConfig"]["keyData"].is_null()) {
            component.config.remove("extenders");
            remarks.refuse_on(
                node,
                "the scheduler's configuration holds a private key",
                "give it as keyFile, not keyData",
            );
        }
    } else if running.flags.get("cluster-name") == Some(cluster) {
        args.remove("cluster-name");
    }
}

/// The load balancer, and every name in the API servers' certificates that Towline would not put there by itself.
pub fn api(seen: &Observation, spec: &Spec) -> Api {
    let servers = spec.members(CONTROL_PLANE);
    let own =
        servers.flat_map(|(name, node)| node.address.map(|it| it.to_string()).into_iter().chain([name.to_string()]));
    let known: BTreeSet<_> = own.chain(spec.api_names()).collect();
    let configured = seen.configuration("kubeadm-config", "ClusterConfiguration");
    let endpoint = Endpoint::try_from(text(&configured["controlPlaneEndpoint"]).to_owned()).ok();
    let mut names: BTreeSet<_> = seen.servers.values().flat_map(|it| &it.names).map(|it| it.to_lowercase()).collect();
    names.retain(|it| !known.contains(it));
    // That ConfigMap may be ahead of the certificates.
    let endpoint = endpoint.filter(|it| names.remove(&it.host));
    Api { endpoint, extra_names: names.into_iter().collect() }
}
