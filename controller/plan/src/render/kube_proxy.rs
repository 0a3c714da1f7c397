//! kube-proxy, and what each of its modes leaves in the kernel.

use serde_json::json;
use towline_proto::{Authority, KernelModule, Remnants, Step, Tier, after::Target, resource::Kind};

use super::{
    KUBE_PROXY, Node, Unrendered, api_proxy,
    builder::{Builder, Service, Subject, http},
    host, node_object,
};
use crate::{
    catalogue::Product,
    spec::{ProxyMode, with_commas},
};

pub fn step(node: &Node) -> Result<Option<Step>, Unrendered> {
    let network = &node.spec.network;
    let (mut step, overrides) = (Builder::new(node, KUBE_PROXY, Tier::Node), &node.components.kube_proxy);
    let remnants = match network.kube_proxy {
        ProxyMode::Off => return Ok(None),
        ProxyMode::Iptables => vec![iptables_remnants(), shared_remnants()],
        ProxyMode::Nftables => {
            step.package("nft", "nftables", "nftables");
            let tables = ["ip kube-proxy", "ip6 kube-proxy"].map(String::from).into();
            vec![Remnants { tables, ..chains("nftables", &[]) }]
        }
        ProxyMode::Ipvs => {
            ["ipset", "ipvsadm"].into_iter().for_each(|tool| step.package(tool, tool, tool));
            for name in ["dummy", "ip_vs", "ip_vs_rr"] {
                step.add(Kind::Module(KernelModule { name: name.into(), evidence: format!("/sys/module/{name}") }));
            }
            vec![ipvs_remnants(), shared_remnants()]
        }
    };
    remnants.into_iter().for_each(|remnants| step.add(Kind::Remnants(remnants)));
    let directory = step.artifact(Product::KubeProxy)?;
    step.package("iptables", "iptables", "iptables-nft");
    let tls = step.credential("client", Authority::Kubernetes, Subject::client("system:kube-proxy"));
    let kubeconfig = step.api_client("/etc/kubernetes/kube-proxy.conf", &tls);
    let config = overrides.configure(json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "hostnameOverride": node.name,
        "clusterCIDR": with_commas(network.pod_subnets()),
        "mode": network.kube_proxy,
        // Otherwise it sets route_localnet, which opens the node's loopback ports to its neighbours.
        "iptables": {"localhostNodePorts": false},
    }));
    let config = step.json("/etc/kubernetes/kube-proxy-config.yaml", config);
    step.flag("config", config);
    step.listens(["0.0.0.0:10256", "127.0.0.1:10249"]);
    step.needs(&[host::NAME]);
    step.after(Target::Cluster(node_object::step_name(node.name)));
    let service = Service {
        description: "kube-proxy",
        command: &[&format!("{directory}/kube-proxy")],
        after: &[api_proxy::NAME],
        settings: &[],
    };
    Ok(Some(step.service(service, overrides, Some(http("127.0.0.1:10256", "/livez", None)))))
}

/// By name, since `kube-proxy --cleanup` also empties other programs' IPVS tables, and kubelet has `KUBE-` chains too.
fn chains(mode: &str, tables: &[(&str, &str)]) -> Remnants {
    let chains = tables.iter().flat_map(|(table, names)| names.split(' ').map(move |it| format!("{table}/KUBE-{it}")));
    let name = format!("of kube-proxy in {mode} mode");
    Remnants { name, chains: chains.collect(), signature: "kube".into(), ..Remnants::default() }
}

/// These stay through a change between the two modes.
fn shared_remnants() -> Remnants {
    chains("iptables or IPVS", &[("filter", "FORWARD PROXY-FIREWALL"), ("nat", "SERVICES POSTROUTING MARK-MASQ")])
}

fn iptables_remnants() -> Remnants {
    let filter = ("filter", "SERVICES EXTERNAL-SERVICES NODEPORTS PROXY-CANARY");
    let nat = ("nat", "NODEPORTS SVC-* SVL-* FW-* EXT-* SEP-* PROXY-CANARY");
    chains("iptables", &[filter, nat, ("mangle", "PROXY-CANARY")])
}

fn ipvs_remnants() -> Remnants {
    let filter = ("filter", "NODE-PORT SOURCE-RANGES-FIREWALL IPVS-FILTER IPVS-OUT-FILTER");
    let sets = "LOOP-BACK CLUSTER-IP EXTERNAL-IP* LOAD-BALANCER* NODE-PORT-* HEALTH-CHECK-NODE-PORT IPVS-IPS 6-*";
    Remnants {
        ipsets: sets.split(' ').map(|set| format!("KUBE-{set}")).collect(),
        ipvs_link: "kube-ipvs0".into(),
        ..chains("IPVS", &[filter, ("nat", "NODE-PORT LOAD-BALANCER")])
    }
}
