//! Small clusters as kubeadm and Kubespray lay them out: cp1, and the workers w1 and w2.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use towline_proto::{ActiveUnit, Facts, PathContent, Process};

use crate::{
    Ledger, Version,
    adopt::{Finding, Host, Member, Observation, Server, derive},
    ledger::{self, Enrolled},
};

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";

/// A host with all of its files, of which its agent reports only those that it is asked for.
#[derive(Clone, Default)]
pub struct Machine {
    pub host: Host,
    pub files: BTreeMap<String, String>,
}

pub struct Site {
    pub machines: BTreeMap<&'static str, Machine>,
    pub seen: Observation,
}

impl Machine {
    pub fn write(&mut self, path: &str, text: impl ToString) -> &mut Self {
        self.files.insert(path.into(), text.to_string());
        self
    }

    pub fn append(&mut self, path: &str, text: &str) -> &mut Self {
        *self.files.get_mut(path).unwrap() += text;
        self
    }

    /// `line` starts with the program, in place of any that runs. Its words that are not flags are variables.
    pub fn start(&mut self, line: &str) -> u32 {
        let (program, rest) = line.split_once(' ').unwrap_or((line, ""));
        let processes = &mut self.host.0.processes;
        let id = processes.iter().map(|it| it.id + 1).max().unwrap_or(2);
        processes.retain(|it| it.program != program);
        processes.push(Process { program: program.into(), id, arguments: vec![program.into()], ..Process::default() });
        self.extend(program, rest);
        id
    }

    pub fn extend(&mut self, program: &str, words: &str) -> &mut Self {
        let process = self.process(program);
        for word in words.split_whitespace() {
            if word.starts_with('-') { &mut process.arguments } else { &mut process.environment }.push(word.into());
        }
        self
    }

    pub fn process(&mut self, program: &str) -> &mut Process {
        self.host.0.processes.iter_mut().find(|it| it.program == program).unwrap()
    }

    pub fn unit(&mut self, line: &str) {
        let (main_process, name) = (self.start(line), format!("{}.service", line.split(' ').next().unwrap()));
        let drop_ins = ["service.d/10-all.conf".into(), format!("{name}.d/10-own.conf")];
        let [file, all, own] = [&name, &drop_ins[0], &drop_ins[1]].map(|it| format!("/etc/systemd/system/{it}"));
        self.host.0.units.insert(name, ActiveUnit { main_process, file, drop_ins: vec![all, own] });
    }

    pub fn pod(&mut self, name: &str, line: &str) {
        self.start(line);
        let mounts = [json!({"name": "logs", "mountPath": "/var/log/audit"})];
        let container = json!({"command": Vec::from_iter(line.split_whitespace()), "image": "r:5000/x:v1.33.4", "volumeMounts": mounts});
        let volumes = [json!({"name": "logs", "hostPath": {"path": "/var/log/kubernetes/audit"}})];
        let pod =
            json!({"kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container], "volumes": volumes}});
        self.write(&format!("/etc/kubernetes/manifests/{name}.yaml"), pod);
    }

    pub fn inspected(&self) -> Host {
        let mut host = self.host.clone();
        while let Some(path) = host.unread().pop() {
            let below = self.files.keys().filter_map(|it| it.strip_prefix(&format!("{path}/"))?.split('/').next());
            let (entries, data): (Vec<_>, _) = (below.map(String::from).collect(), self.files.get(&path).cloned());
            let exists = data.is_some() || !entries.is_empty();
            host.0.paths.insert(
                path,
                PathContent { exists, data: data.unwrap_or_default().into(), entries, ..Default::default() },
            );
        }
        host
    }
}

impl Site {
    pub fn kubeadm() -> Self {
        let mut site = Self { machines: BTreeMap::new(), seen: Observation::default() };
        for (index, name) in ["cp1", "w1", "w2"].into_iter().enumerate() {
            let (address, mut machine) = (format!("10.0.0.{}", index + 1), Machine::default());
            machine.host.0.addresses = vec!["127.0.0.1".into(), address.clone()];
            machine.unit("containerd LANG=C.UTF-8 NOTIFY_SOCKET=/run/systemd/notify");
            machine.unit(&format!(
                "kubelet --config={KUBELET_CONFIG} --kubeconfig=/etc/kubernetes/kubelet.conf KUBELET_KUBEADM_ARGS=--x \
                 --container-runtime-endpoint=unix:///var/run/containerd/containerd.sock --pod-infra-container-image=pause"
            ));
            machine.start("kube-proxy --config=/var/lib/kube-proxy/config.conf --hostname-override=x NODE_NAME=x");
            machine.write(KUBELET_CONFIG, KUBELET).write(CONTAINERD_CONFIG, CONTAINERD);
            site.machines.insert(name, machine);
            site.seen.nodes.push(json!({
                "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "beta.kubernetes.io/os": "linux"}},
                "spec": {"podCIDRs": [format!("10.244.{}.0/24", 7 - index)]},
                "status": {
                    "addresses": [{"type": "InternalIP", "address": address}],
                    "nodeInfo": {"kubeletVersion": "v1.33.4", "containerRuntimeVersion": "containerd://2.1.9+unknown"},
                },
            }));
        }
        site.node("cp1")["spec"]["taints"] =
            json!([{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]);
        site.node("cp1")["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = "".into();
        let server = site.on("cp1");
        server.pod("kube-apiserver", APISERVER);
        server.pod("kube-controller-manager", CONTROLLER_MANAGER);
        server
            .pod("kube-scheduler", "kube-scheduler --bind-address=127.0.0.1 --kubeconfig=/x.conf --leader-elect=true");
        server.pod("etcd", ETCD);

        let names = ["cp1", "10.0.0.1", "10.96.0.1", "kubernetes", "api.example.com", "old.example.com"];
        let server = Server { version: Version::new(1, 33, 4), names: names.map(String::from).into() };
        let seen = &mut site.seen;
        seen.servers.insert("cp1".parse().unwrap(), server);
        let (peer_urls, version) = (vec!["https://10.0.0.1:2380".into()], Some(Version::new(3, 5, 21)));
        seen.members = vec![Member { name: "cp1".into(), peer_urls, is_learner: false, version }];
        seen.services = vec![json!({"metadata": {"name": "kube-dns"}, "spec": {"clusterIP": "10.96.0.10"}})];
        let pod = json!({"spec": {"containers": [{"image": "registry.k8s.io/kube-proxy:v1.33.4"}]}});
        seen.daemon_sets =
            vec![json!({"metadata": {"name": "kube-proxy", "namespace": "kube-system"}, "spec": {"template": pod}})];
        seen.config_maps = vec![
            json!({"metadata": {"name": "kube-proxy"}, "data": {"config.conf": KUBE_PROXY}}),
            json!({"metadata": {"name": "kubeadm-config"}, "data": {"ClusterConfiguration": "controlPlaneEndpoint: api.example.com:8443"}}),
        ];
        site
    }

    /// With Kubespray's defaults: IPVS, Calico and nodelocaldns.
    pub fn kubespray() -> Self {
        let mut site = Self::kubeadm();
        for (index, (name, machine)) in site.machines.iter_mut().enumerate() {
            let (address, config) = (index + 1, "/etc/kubernetes/kubelet-config.yaml");
            machine.unit(&format!(
                "kubelet --v=2 --node-ip=10.0.0.{address} --hostname-override={name} --config={config}"
            ));
            machine.write(
                config,
                format!("{}address: 10.0.0.{address}\n", KUBELET.replace("10.96.0.10", "169.254.25.10")),
            );
            machine.write(CONTAINERD_CONFIG, CONTAINERD_3).write("/etc/containerd/cri-base.json", "{}");
            machine.write("/etc/containerd/certs.d/docker.io/hosts.toml", HOSTS);
            site.seen.nodes[index]["spec"]["podCIDRs"] = json!([format!("10.233.{}.0/24", 64 + index)]);
        }
        ["w1", "w2"].into_iter().for_each(|name| site.on(name).pod("nginx-proxy", "nginx"));
        let server = site.on("cp1");
        server.files.remove("/etc/kubernetes/manifests/etcd.yaml");
        server.unit(ETCD_SERVICE);
        let flags = APISERVER.replace("10.96.0.0/16", "10.233.0.0/18").replace("127.0.0.1", "10.0.0.1");
        server.pod("kube-apiserver", &flags.replace("/etc/kubernetes/pki/etcd/ca.crt", "/etc/ssl/etcd/ssl/ca.pem"));
        server.extend(
            "kube-apiserver",
            "--anonymous-auth=True --profiling=False --bind-address=:: --enable-aggregator-routing=False",
        );
        server.extend("kube-apiserver", "--audit-log-path=/var/log/audit/api.log --audit-policy-file=/srv/audit.yaml");
        server.write("/srv/audit.yaml", "kind: Policy\n");
        server.pod("kube-controller-manager", &CONTROLLER_MANAGER.replace("10.244.0.0/16", "10.233.64.0/18"));
        let seen = &mut site.seen;
        seen.members[0].name = "etcd1".into();
        seen.servers.values_mut().for_each(|it| it.names.retain(|name| name != "10.96.0.1"));
        seen.services = vec![json!({"metadata": {"name": "coredns"}, "spec": {"clusterIP": "10.233.0.3"}})];
        seen.daemon_sets.extend(["calico-node", "nodelocaldns"].map(|name| json!({"metadata": {"name": name}})));
        seen.config_maps[0]["data"]["config.conf"] = "mode: ipvs\nipvs: {strictARP: true, scheduler: rr}".into();
        site
    }

    pub fn on(&mut self, name: &str) -> &mut Machine {
        self.machines.get_mut(name).unwrap()
    }

    pub fn node(&mut self, name: &str) -> &mut Value {
        self.seen.nodes.iter_mut().find(|it| it["metadata"]["name"] == name).unwrap()
    }

    pub fn ledger(&self) -> Ledger {
        let host = ledger::Host::from_facts(&Facts { architecture: "x86_64".into(), ..Facts::default() });
        let enrolled = |machine: &Machine| -> Enrolled {
            let (key, address) = ("0".repeat(64), &machine.host.0.addresses[1]);
            serde_json::from_value(json!({"key": key, "address": address, "host": host})).unwrap()
        };
        Ledger {
            nodes: self.machines.iter().map(|(name, it)| (name.parse().unwrap(), enrolled(it))).collect(),
            ..Ledger::default()
        }
    }

    pub fn derive(&mut self) -> Finding {
        self.seen.hosts = self.machines.iter().map(|(name, it)| (name.parse().unwrap(), it.inspected())).collect();
        derive(&"prod".parse().unwrap(), &self.seen, &self.ledger()).unwrap()
    }
}

const APISERVER: &str = "kube-apiserver --advertise-address=10.0.0.1 --allow-privileged=true --authorization-mode=Node,RBAC \
    --client-ca-file=/etc/kubernetes/pki/ca.crt --enable-admission-plugins=NodeRestriction --enable-bootstrap-token-auth=true \
    --etcd-cafile=/etc/kubernetes/pki/etcd/ca.crt --etcd-servers=https://127.0.0.1:2379 --kubelet-client-key=/pki/client.key \
    --requestheader-allowed-names=front-proxy-client --requestheader-client-ca-file=/etc/kubernetes/pki/front-proxy-ca.crt \
    --secure-port=6443 --service-account-issuer=https://kubernetes.default.svc.cluster.local \
    --service-account-key-file=/etc/kubernetes/pki/sa.pub --service-account-signing-key-file=/etc/kubernetes/pki/sa.key \
    --service-cluster-ip-range=10.96.0.0/16 --tls-cert-file=/etc/kubernetes/pki/apiserver.crt HOME=/";

const CONTROLLER_MANAGER: &str = "kube-controller-manager --allocate-node-cidrs=true --bind-address=127.0.0.1 \
    --cluster-cidr=10.244.0.0/16 --cluster-name=kubernetes --cluster-signing-key-file=/etc/kubernetes/pki/ca.key \
    --controllers=*,bootstrapsigner,tokencleaner --kubeconfig=/x.conf --use-service-account-credentials=true";

const ETCD: &str = "etcd --name=cp1 --data-dir=/var/lib/etcd --experimental-initial-corrupt-check=true \
    --initial-cluster=cp1=https://10.0.0.1:2380 --listen-client-urls=https://127.0.0.1:2379,https://10.0.0.1:2379 \
    --listen-metrics-urls=http://127.0.0.1:2381 --snapshot-count=10000 --key-file=/etc/kubernetes/pki/etcd/server.key \
    --trusted-ca-file=/etc/kubernetes/pki/etcd/ca.crt --peer-trusted-ca-file=/etc/kubernetes/pki/etcd/ca.crt";

const ETCD_SERVICE: &str = "etcd USER=root ETCD_NAME=etcd1 ETCD_DATA_DIR=/data/etcd ETCD_INITIAL_CLUSTER_TOKEN=k8s_etcd \
    ETCD_LISTEN_CLIENT_URLS=https://10.0.0.1:2379,https://127.0.0.1:2379 ETCD_HEARTBEAT_INTERVAL=250 ETCD_PROXY=off \
    ETCD_QUOTA_BACKEND_BYTES=8589934592 ETCD_CLIENT_CERT_AUTH=True ETCD_TRUSTED_CA_FILE=/etc/ssl/etcd/ssl/ca.pem \
    ETCD_PEER_TRUSTED_CA_FILE=/etc/ssl/etcd/ssl/ca.pem ETCDCTL_KEY=/etc/ssl/etcd/ssl/admin-cp1-key.pem";

const KUBELET: &str = r#"kind: KubeletConfiguration
authentication: {webhook: {cacheTTL: 0s, enabled: true}, x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
cgroupDriver: systemd
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
containerRuntimeEndpoint: ""
crashLoopBackOff: {}
healthzPort: 10248
logging: {flushFrequency: 0, options: {json: {infoBufferSize: "0"}}, verbosity: 0}
maxPods: 120
rotateCertificates: true
staticPodPath: /etc/kubernetes/manifests
syncFrequency: 0s
"#;

const KUBE_PROXY: &str = r#"bindAddress: 0.0.0.0
clientConnection: {burst: 0, kubeconfig: /var/lib/kube-proxy/kubeconfig.conf}
conntrack: {maxPerCore: 0, min: null, udpTimeout: 0s}
iptables: {localhostNodePorts: null, masqueradeAll: false}
mode: ""
"#;

const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.k8s.io/pause:3.10"
containerd.runtimes.runc.options.SystemdCgroup = true
"#;

const CONTAINERD_3: &str = r#"version = 3
root = "/data/containerd"
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "/etc/containerd/cri-base.json"
options = {SystemdCgroup = true, BinaryName = "/usr/local/bin/runc"}
[plugins."io.containerd.cri.v1.images"]
snapshotter = "native"
pinned_images.sandbox = "mirror.example.com/pause:3.10"
registry.config_path = "/etc/containerd/certs.d"
"#;

const HOSTS: &str = r#"server = "https://docker.io"
[host."https://z.example.com"]
capabilities = ["pull", "resolve"]
skip_verify = false
[host."https://a.example.com"]
"#;
