//! A running cluster that Towline did not build: five hosts, and a sixth with the operator's load balancer.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    CERTIFICATE_KEY, NO_CHECKS, PACKAGED_UNITS, TOKEN, cluster_configuration, coredns, create,
    host::{is_control_plane, lay_network, prepare, side_by_side},
    init, kubespray,
};
use crate::{FIVE_HOSTS, Host, Lab, Spec, Stopwatch, cache::images, in_parallel, wait_for};

/// Long enough for the balancer to see that a stopping API server is not ready, so that no request is cut off.
pub(super) const SHUTDOWN_DELAY: &str = "2s";
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// etcd in static pods. Every kubelet and kube-proxy goes through the balancer.
    Kubeadm,
    /// etcd as a host service. Every kubelet and kube-proxy goes to its own host's port 6443.
    Kubespray,
}

pub struct Adoptable {
    /// [`FIVE_HOSTS`], with no agent yet.
    pub hosts: Vec<Host>,
    /// HAProxy, which sends clients to API servers that answer an anonymous `/readyz`. The lab's kubeconfig names it.
    pub api: SocketAddr,
}

impl Adoptable {
    /// Returns once every Node is Ready and DNS is up. w1 has the label `disk=fast`, and w2 the soft taint `spare`.
    pub fn build(lab: &Lab, layout: Layout) -> Result<Self> {
        images::ensure_kubeadm(&lab.parts)?;
        images::ensure_nginx(&lab.parts)?;
        let (clock, is_kubespray) = (Stopwatch::start(), layout == Layout::Kubespray);
        let mut hosts = lab.boot(&[&FIVE_HOSTS[..], &["lb"]].concat())?;
        let balancer = hosts.pop().context("no hosts")?;
        let servers: Vec<_> = hosts.iter().filter(|it| is_control_plane(it)).cloned().collect();
        let (first, others) = hosts.split_first().context("no hosts")?;
        let api = SocketAddr::from((balancer.address, 6443));

        let mut cluster = cluster_configuration(lab, &api.to_string())?;
        cluster["apiServer"] = json!({"extraArgs": [{"name": "shutdown-delay-duration", "value": SHUTDOWN_DELAY}]});
        if is_kubespray {
            kubespray::configure(&mut cluster, &servers);
        }
        let prepare = |host: &Host| match layout {
            Layout::Kubeadm => prepare(lab, host, PACKAGED_UNITS),
            Layout::Kubespray => kubespray::prepare_host(lab, host, &servers),
        };
        let start_etcd = || if is_kubespray { kubespray::start_etcd(lab, &servers) } else { Ok(()) };
        clock.step("prepare the first host", || {
            side_by_side(&[&|| prepare(first), &start_etcd, &|| start_balancer(&balancer, &servers)])
        })?;
        // kubeadm spends much of its time waiting, which the other hosts can use.
        clock.step("kubeadm init, and prepare the other hosts", || {
            side_by_side(&[&|| init(lab, first, cluster.clone()), &|| in_parallel(others, prepare).map(drop)])
        })?;
        // As JSON, which the lab's own clients read.
        lab.set_kubeconfig(&lab.kubectl(&["config", "view", "--raw", "--output=json"])?)?;
        if is_kubespray {
            kubespray::point_kube_proxy_at_loopback(lab, &api.to_string())?;
        }
        create(lab, &coredns(first).map(|it| if is_kubespray { kubespray::coredns(&it) } else { it })?)?;

        let discovery = first.sh("kubectl get -n kube-public configmap/cluster-info -o jsonpath={.data.kubeconfig}")?;
        let joins = || {
            in_parallel(&hosts, |host| {
                if host.name != first.name {
                    clock.step(&format!("{}: kubeadm join", host.name), || join(host, &discovery))?;
                }
                if is_kubespray { kubespray::point_kubelet_at_loopback(host) } else { Ok(()) }
            })
        };
        side_by_side(&[&|| joins().map(drop), &|| connect_pods(lab, &hosts)])?;
        clock.step("wait for Nodes and DNS", || settle(lab))?;
        if is_kubespray {
            in_parallel(&hosts, kubespray::point_resolver_at_the_cluster)?;
        }
        Ok(Self { hosts, api })
    }
}

fn start_balancer(host: &Host, servers: &[Host]) -> Result<()> {
    let checks = "check check-ssl verify none inter 500ms rise 1 fall 1";
    let lines: String =
        servers.iter().map(|it| format!("  server {} {}:6443 {checks}\n", it.name, it.address)).collect();
    let config = format!(
        "global\n  maxconn 1000\nlisten api\n  bind :6443\n  mode tcp\n  balance roundrobin\n  option httpchk GET /readyz\n  \
         option redispatch 1\n  retries 3\n  timeout connect 5s\n  timeout check 10s\n  timeout client 1h\n  \
         timeout server 1h\n{lines}"
    );
    host.install(&["haproxy"])?;
    host.write("/etc/haproxy/haproxy.cfg", &config)?;
    host.sh("systemctl restart haproxy").map(drop)
}

/// Discovery by file does not wait for the controller manager to sign the cluster's description.
fn join(host: &Host, discovery: &str) -> Result<()> {
    host.write("/root/discovery.yaml", discovery)?;
    let role = format!("--control-plane --certificate-key {CERTIFICATE_KEY}");
    let role = if is_control_plane(host) { role.as_str() } else { "" };
    let discovery = format!("--discovery-file /root/discovery.yaml --tls-bootstrap-token {TOKEN}");
    host.sh(&format!("kubeadm join {discovery} {role} {NO_CHECKS}")).map(drop)
}

/// Lays the pod network by the ranges that the controller manager gave the Nodes.
fn connect_pods(lab: &Lab, hosts: &[Host]) -> Result<()> {
    let range_of = |host: &Host| {
        let node = format!("node/{}", host.name);
        wait_for(&format!("{node} to have a pod range"), PATIENCE, || {
            lab.kubectl(&["wait", "--for=create", "--timeout=60s", &node])?;
            let range = lab.kubectl(&["get", &node, "--output=jsonpath={.spec.podCIDR}"])?;
            ensure!(!range.is_empty(), "it has none");
            Ok(range)
        })
    };
    let ranges = hosts.iter().map(|host| Ok((host, range_of(host)?))).collect::<Result<Vec<_>>>()?;
    in_parallel(hosts, |host| lay_network(host, &ranges)).map(drop)
}

fn settle(lab: &Lab) -> Result<()> {
    for command in [
        "label --overwrite node/w1 disk=fast",
        "taint --overwrite node w2 spare=true:PreferNoSchedule",
        "wait --for=condition=Ready --timeout=60s nodes --all",
        // The first two may share a node, and are then unready together while its kubelet restarts.
        "scale --namespace=kube-system --replicas=3 deployment/coredns",
        "rollout status --namespace=kube-system --timeout=60s daemonset/kube-proxy",
        "rollout status --namespace=kube-system --timeout=60s deployment/coredns",
    ] {
        wait_for(command, PATIENCE, || lab.kubectl(&Vec::from_iter(command.split(' '))))?;
    }
    Ok(())
}

impl Lab {
    /// What `towline adopt` derives, with the downloads that only the lab's mirror can serve.
    pub fn derived_spec(&self) -> Result<Spec> {
        let survey: Value = serde_json::from_str(&self.towline(&["adopt", "--output=json"])?)?;
        let lab = Spec(json!({"downloads": self.spec()?.0["downloads"]}));
        Ok(lab.merge(survey["spec"].clone()))
    }
}
