//! What Kubespray does around kubeadm: etcd as a host service, its own paths and flags, and nginx on each worker.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_plan::catalogue::Product;

use super::{
    host::{fetch_product, is_control_plane, prepare},
    kubelet_configuration,
};
use crate::{Host, Lab, Run, cache::images::NGINX, hub, in_parallel, yaml};

const DNS_ADDRESS: &str = "10.233.0.3";
const ENCRYPTION: &str = "/etc/kubernetes/ssl/secrets_encryption.yaml";
const AUDIT_POLICY: &str = "/etc/kubernetes/audit-policy/apiserver-audit-policy.yaml";

pub fn prepare_host(lab: &Lab, host: &Host, servers: &[Host]) -> Result<()> {
    prepare(lab, host, include_str!("units.sh"))?;
    write_yaml(host, "/etc/kubernetes/kubelet-config.yaml", &kubelet(host))?;
    if is_control_plane(host) {
        let key = json!({"name": "key", "secret": "b25seSB0aGUgbGFiIGV2ZXIgdXNlcyB0aGlzIGtleS4="});
        let providers = json!([{"secretbox": {"keys": [key]}}, {"identity": {}}]);
        let resources = json!([{"resources": ["secrets"], "providers": providers}]);
        let encryption = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources});
        write_yaml(host, ENCRYPTION, &encryption)?;
        let rule = json!({"level": "Metadata", "resources": [{"group": "", "resources": ["secrets"]}]});
        write_yaml(host, AUDIT_POLICY, &json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}))
    } else {
        add_nginx(host, servers)
    }
}

fn write_yaml(host: &Host, path: &str, document: &Value) -> Result<()> {
    let entries = document.as_object().into_iter().flatten().map(|(key, value)| yaml::entry(key, value, usize::MAX));
    host.write(path, &entries.collect::<String>())
}

pub fn start_etcd(lab: &Lab, servers: &[Host]) -> Result<()> {
    let list = |separator, item: fn((&Host, u8)) -> String| {
        servers.iter().zip(1..).map(item).collect::<Vec<_>>().join(separator)
    };
    let names = format!("NAMES={}", list(" ", |(host, _)| host.name.clone()));
    let sans = format!("SANS={}", list(",", |(host, _)| format!("DNS:{},IP:{}", host.name, host.address)));
    let cluster = format!("CLUSTER={}", list(",", |(host, n)| format!("etcd{n}=https://{}:2380", host.address)));
    let first = servers.first().context("no hosts")?;
    let certificates = first.run(&["env", &names, &sans, "sh", "-ec", include_str!("etcd-pki.sh")])?;
    in_parallel(&Vec::from_iter(servers.iter().zip(1..)), |(host, number)| {
        fetch_product(lab, host, Product::Etcd, lab.parts.usual(Product::Etcd)?)?;
        let variables = [format!("MEMBER=etcd{number}"), format!("ADDRESS={}", host.address), cluster.clone()];
        host.command("env").args(variables).args(["sh", "-ec", include_str!("etcd.sh")]).feed(&certificates)
    })?;
    Ok(())
}

/// Changes kubeadm's ClusterConfiguration into what Kubespray would write.
pub fn configure(cluster: &mut Value, servers: &[Host]) {
    let flags = |flags: &[(&str, &str)]| {
        Value::from_iter(flags.iter().map(|(name, value)| json!({"name": name, "value": value})))
    };
    let mount = |name, from, at| json!({"name": name, "hostPath": from, "mountPath": at});
    let addresses = servers.iter().map(|it| it.address.to_string());
    let names = ["localhost", "127.0.0.1", "lb-apiserver.kubernetes.local"].map(String::from);
    cluster["clusterName"] = json!("cluster.local");
    cluster["certificatesDir"] = json!("/etc/kubernetes/ssl");
    cluster["networking"] = json!({"podSubnet": "10.233.64.0/18", "serviceSubnet": "10.233.0.0/18"});
    cluster["etcd"] = json!({"external": {
        "endpoints": Value::from_iter(addresses.clone().map(|it| format!("https://{it}:2379"))),
        "caFile": "/etc/ssl/etcd/ssl/ca.pem",
        "certFile": "/etc/ssl/etcd/ssl/node-cp1.pem",
        "keyFile": "/etc/ssl/etcd/ssl/node-cp1-key.pem",
    }});
    cluster["apiServer"] = json!({
        "certSANs": Value::from_iter(names.into_iter().chain(addresses).chain(servers.iter().map(|it| it.name.clone()))),
        "extraArgs": flags(&[
            ("anonymous-auth", "True"),
            ("apiserver-count", "3"),
            ("audit-log-path", "/var/log/audit/kube-apiserver-audit.log"),
            ("audit-policy-file", AUDIT_POLICY),
            ("authorization-mode", "Node,RBAC"),
            ("bind-address", "::"),
            ("default-not-ready-toleration-seconds", "300"),
            ("enable-aggregator-routing", "False"),
            ("encryption-provider-config", ENCRYPTION),
            ("endpoint-reconciler-type", "lease"),
            ("etcd-compaction-interval", "5m0s"),
            ("event-ttl", "1h0m0s"),
            ("kubelet-preferred-address-types", "InternalDNS,InternalIP,Hostname,ExternalDNS,ExternalIP"),
            ("profiling", "False"),
            ("request-timeout", "1m0s"),
            ("service-node-port-range", "30000-32767"),
            ("shutdown-delay-duration", super::adoptable::SHUTDOWN_DELAY),
            ("storage-backend", "etcd3"),
        ]),
        "extraVolumes": [
            mount("audit-policy", "/etc/kubernetes/audit-policy", "/etc/kubernetes/audit-policy"),
            mount("audit-logs", "/var/log/kubernetes/audit", "/var/log/audit"),
        ],
    });
    cluster["controllerManager"] = json!({"extraArgs": flags(&[
        ("bind-address", "::"),
        ("configure-cloud-routes", "false"),
        ("node-cidr-mask-size-ipv4", "24"),
        ("node-monitor-grace-period", "40s"),
        ("profiling", "False"),
        ("terminated-pod-gc-threshold", "12500"),
    ])});
    cluster["scheduler"] = json!({"extraArgs": flags(&[("bind-address", "::"), ("profiling", "False")])});
}

fn kubelet(host: &Host) -> Value {
    let mut kubelet = kubelet_configuration();
    let settings = json!({
        "address": host.address,
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": "/etc/kubernetes/ssl/ca.crt"},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": "systemd",
        "clusterDNS": [DNS_ADDRESS],
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": "unix:///var/run/containerd/containerd.sock",
        "healthzBindAddress": "127.0.0.1",
        "maxPods": 120,
        "nodeStatusUpdateFrequency": "10s",
        "readOnlyPort": 0,
        "resolvConf": "/etc/resolv.conf",
        "rotateCertificates": true,
        "staticPodPath": "/etc/kubernetes/manifests",
    });
    settings.as_object().into_iter().flatten().for_each(|(key, value)| kubelet[key] = value.clone());
    kubelet
}

fn add_nginx(host: &Host, servers: &[Host]) -> Result<()> {
    let upstreams: String = servers.iter().map(|it| format!("    server {}:6443;\n", it.address)).collect();
    let config = format!(
        "error_log stderr notice;\nevents {{}}\nstream {{\n  upstream kube_apiserver {{\n    least_conn;\n{upstreams}  }}\n  \
         server {{\n    listen 127.0.0.1:6443;\n    proxy_pass kube_apiserver;\n    proxy_connect_timeout 1s;\n  }}\n}}\n"
    );
    host.write("/etc/nginx/nginx.conf", &config)?;
    let mount = json!({"name": "etc-nginx", "mountPath": "/etc/nginx", "readOnly": true});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "nginx-proxy", "namespace": "kube-system", "labels": {"k8s-app": "kube-nginx"}},
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "containers": [{"name": "nginx-proxy", "image": NGINX, "volumeMounts": [mount]}],
            "volumes": [{"name": "etc-nginx", "hostPath": {"path": "/etc/nginx"}}],
        },
    });
    write_yaml(host, "/etc/kubernetes/manifests/nginx-proxy.yml", &pod)
}

/// kubeadm's manifest for CoreDNS, under Kubespray's name and address. The hosts' resolver would lead back to it.
pub fn coredns(manifest: &str) -> String {
    let manifest = manifest.replace("forward . /etc/resolv.conf", &format!("forward . {}", hub::ADDRESS));
    manifest.replace("10.233.0.10", DNS_ADDRESS).replace("  name: kube-dns", "  name: coredns")
}

pub fn point_kube_proxy_at_loopback(lab: &Lab, endpoint: &str) -> Result<()> {
    let map = lab.kubectl(&["get", "--namespace=kube-system", "configmap/kube-proxy", "--output=json"])?;
    let mut replace = lab.hub().command("kubectl");
    replace.args(["replace", "--validate=false", "-f", "-"]).feed(&map.replace(endpoint, "127.0.0.1:6443"))?;
    lab.kubectl(&["delete", "--namespace=kube-system", "pods", "--selector=k8s-app=kube-proxy", "--wait=false"])
        .map(drop)
}

pub fn point_kubelet_at_loopback(host: &Host) -> Result<()> {
    let server = if is_control_plane(host) { "127.0.0.1" } else { "localhost" };
    let script = format!("sed -i 's|server: .*|server: https://{server}:6443|' /etc/kubernetes/kubelet.conf");
    host.sh(&format!("{script}; systemctl restart kubelet")).map(drop)
}

pub fn point_resolver_at_the_cluster(host: &Host) -> Result<()> {
    let servers = format!("nameserver {DNS_ADDRESS}\nnameserver {}", hub::ADDRESS);
    let search = "search default.svc.cluster.local svc.cluster.local";
    host.write("/etc/resolv.conf", &format!("{search}\n{servers}\noptions ndots:2 timeout:2 attempts:2\n"))
}
