//! How a spec differs from what runs, and which of those differences would break the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use towline_proto::NodeName;

use super::{Survey, control_plane::issuer, flags::is_named};
use crate::{
    Lock,
    spec::{self, CONTROL_PLANE, ETCD, Fault, KeyPath, Spec},
    view::abridge,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    pub path: KeyPath,
    /// Empty for a setting of the whole cluster.
    pub nodes: Vec<NodeName>,
    /// `None` for what is not set.
    pub runs: Option<String>,
    pub spec: Option<String>,
    /// Why an adoption cannot make this change.
    pub breaks: Option<&'static str>,
}

const ADDRESSES: &str = "running pods and Services depend on it";
const DNS: &str = "running pods could no longer look names up";
const TOKENS: &str = "the tokens and certificates that are in use would be refused";
const DATA: &str = "the API servers would no longer find or read their data";
const CONTAINERS: &str = "running containers would be lost or restarted";
const MEMBERSHIP: &str = "an adoption changes no node's place in the cluster";
const UPGRADE: &str = "the originals could then not be handed back";

/// What an adoption must keep: each setting, its value where a spec has none, and why. A `*` matches any ending.
const KEPT: &[(&str, &str, &str)] = &[
    ("network.plugin", "", "a second network plugin would cut running pods off"),
    ("network.kubeProxy", "", "the rules of two modes would be mixed"),
    ("network.podSubnet", "", ADDRESSES),
    ("network.nodePrefix", "", ADDRESSES),
    ("network.serviceSubnet", "", ADDRESSES),
    ("network.ipv6*", "", ADDRESSES),
    ("network.dnsDomain", "", DNS),
    ("network.dns.dnsmasq", "", "running pods would have to be drained to use it"),
    ("network.dns.existing", "", DNS),
    ("cloud*", "", "the Nodes were not made for a cloud's controller"),
    ("nodes.*", "", MEMBERSHIP),
    ("components.apiserver.args.service-account-issuer", "", TOKENS),
    ("components.apiserver.args.api-audiences", "", TOKENS),
    ("components.apiserver.args.client-ca-file", "", TOKENS),
    ("components.apiserver.args.service-account-key-file", "", TOKENS),
    ("components.apiserver.args.encryption-provider-config", "", DATA),
    ("components.apiserver.args.etcd-servers*", "", DATA),
    ("components.apiserver.args.etcd-prefix", "/registry", DATA),
    ("components.kubelet.args.root-dir", "/var/lib/kubelet", CONTAINERS),
    ("components.kubelet.args.cgroup-driver", "systemd", CONTAINERS),
    ("components.kubelet.args.cgroup-root", "", CONTAINERS),
    ("components.kubelet.args.pod-manifest-path", "/etc/kubernetes/manifests", CONTAINERS),
    ("components.kubelet.config.cgroupDriver", "systemd", CONTAINERS),
    ("components.kubelet.config.cgroupRoot", "", CONTAINERS),
    ("components.kubelet.config.cgroupsPerQOS", "true", CONTAINERS),
    ("components.kubelet.config.cpuManagerPolicy", "none", CONTAINERS),
    ("components.kubelet.config.memoryManagerPolicy", "None", CONTAINERS),
    ("components.kubelet.config.staticPodPath", "/etc/kubernetes/manifests", CONTAINERS),
    ("components.kubelet.config.clusterDNS", "", DNS),
    ("components.containerd.args.root", "/var/lib/containerd", CONTAINERS),
    ("components.containerd.args.state", "/run/containerd", CONTAINERS),
    ("components.containerd.config.root", "/var/lib/containerd", CONTAINERS),
    ("components.containerd.config.state", "/run/containerd", CONTAINERS),
    ("components.containerd.config.plugins.CRI.containerd.snapshotter", "overlayfs", CONTAINERS),
    ("components.containerd.config.plugins.CRI.containerd.runtimes.runc.options.SystemdCgroup", "true", CONTAINERS),
    ("components.containerd.config.plugins.CRI.cni.bin_dir", "/opt/cni/bin", ADDRESSES),
    ("components.containerd.config.plugins.CRI.cni.conf_dir", "/etc/cni/net.d", ADDRESSES),
];

const QUOTA: &str = "components.etcd.config.quota-backend-bytes";
const USUAL_QUOTA: u64 = 2 << 30;

type Settings = BTreeMap<KeyPath, String>;

impl Difference {
    pub fn fault(&self) -> Option<Fault> {
        let on = if self.nodes.is_empty() { String::new() } else { format!(" on {}", abridge(&self.nodes)) };
        let (found, fix) = match &self.runs {
            Some(runs) => (format!("has {runs} here"), format!("make it {runs}")),
            None => ("has nothing here".into(), "take it out".into()),
        };
        let fix = format!("{fix}, as `towline adopt` prints it; change it once the cluster is adopted");
        Some(Fault::new(self.path.clone(), format!("the cluster {found}{on}, and otherwise {}", self.breaks?), fix))
    }
}

pub fn compare(survey: &Survey, given: &Spec) -> Vec<Difference> {
    let (found, mut all) = (&survey.spec, versions(&survey.spec, given));
    all.extend(differences(&of_cluster(found), &of_cluster(given), found));
    let kept: BTreeSet<_> =
        given.api_names().into_iter().chain(given.members(CONTROL_PLANE).map(|it| it.0.to_string())).collect();
    if found.api_names().iter().any(|it| !kept.contains(it)) {
        let names =
            |spec: &Spec| spec.api.endpoint.iter().map(|it| &it.host).chain(&spec.api.extra_names).cloned().collect();
        let [runs, spec] = [found, given].map(|it| Some(shown(&Value::from_iter::<Vec<String>>(names(it)))));
        let (path, breaks) =
            (KeyPath::new(["api", "extraNames"]), Some("clients that use such a name would be refused"));
        all.push(Difference { path, nodes: Vec::new(), runs, spec, breaks });
    }
    let mut alike: BTreeMap<_, Vec<NodeName>> = BTreeMap::new();
    for name in BTreeSet::from_iter(found.nodes.keys().chain(given.nodes.keys())) {
        let (Some(runs), Some(wanted)) = (found.nodes.get(name), given.nodes.get(name)) else {
            let [runs, spec] =
                [found, given].map(|it| it.nodes.get(name).map(|node| shown(&json!({"groups": node.groups}))));
            all.push(Difference {
                path: KeyPath::new(["nodes", name]),
                nodes: Vec::new(),
                runs,
                spec,
                breaks: Some(MEMBERSHIP),
            });
            continue;
        };
        // Without an address, a node has the one that its agent joined from.
        let address = wanted.address.or(runs.address.filter(|_| !survey.elsewhere.contains(name)));
        let wanted = &spec::Node { address, ..wanted.clone() };
        for it in differences(&of_node(found, name, runs), &of_node(given, name, wanted), found) {
            if it.path.0.first().is_some_and(|section| section == "nodes") {
                all.push(it);
            } else {
                alike.entry((it.path, it.runs, it.spec, it.breaks)).or_default().push(name.clone());
            }
        }
    }
    all.extend(alike.into_iter().map(|((path, runs, spec, breaks), nodes)| Difference {
        path,
        nodes,
        runs,
        spec,
        breaks,
    }));
    all
}

fn versions(found: &Spec, given: &Spec) -> Vec<Difference> {
    let (Ok(lock), runs) = (Lock::resolve(given, None), &found.downloads.versions) else { return Vec::new() };
    let pairs = [
        (&["kubernetes", "version"][..], found.kubernetes.version, lock.control_plane),
        (&["downloads", "versions", "etcd"], runs.etcd, lock.etcd),
        (&["downloads", "versions", "containerd"], runs.containerd, lock.containerd),
    ];
    let differing =
        pairs.into_iter().filter_map(|(path, runs, spec)| Some((path, runs.filter(|&it| it != spec)?, spec)));
    differing
        .map(|(path, runs, spec)| Difference {
            path: KeyPath::new(path.iter().copied()),
            nodes: Vec::new(),
            runs: Some(runs.to_string()),
            spec: Some(spec.to_string()),
            breaks: (runs.line() != spec.line()).then_some(UPGRADE),
        })
        .collect()
}

fn differences(runs: &Settings, given: &Settings, found: &Spec) -> Vec<Difference> {
    let difference = |path: &KeyPath| {
        let name = path.to_string().replace(super::containerd::CRI, "CRI");
        let rule = KEPT.iter().find(|(pattern, ..)| is_named(&name, pattern));
        let usual = match &*name {
            QUOTA => USUAL_QUOTA.to_string(),
            "components.apiserver.args.service-account-issuer" => issuer(&found.network),
            "components.kubelet.config.clusterDNS" => shown(&json!([found.network.pods_resolver()])),
            _ => rule.map_or("", |it| it.1).into(),
        };
        let [old, new] = [runs, given].map(|it| it.get(path).unwrap_or(&usual));
        let shrinks = name == QUOTA && new.parse::<u64>().ok() < old.parse().ok();
        let breaks = rule.map(|it| it.2).or(shrinks.then_some("etcd could be over its quota, and refuse writes"));
        let [runs, spec] = [runs, given].map(|it| it.get(path).map(|text| brief(text)));
        (old != new).then(|| Difference { path: path.clone(), nodes: Vec::new(), runs, spec, breaks })
    };
    BTreeSet::from_iter(runs.keys().chain(given.keys())).into_iter().filter_map(difference).collect()
}

fn of_cluster(spec: &Spec) -> Settings {
    let (network, pause) = (&spec.network, json!({"images": {"pause": spec.downloads.images.pause}}));
    let api = json!({"endpoint": spec.api.endpoint});
    flatten(
        &json!({"network": network, "api": api, "registries": spec.registries, "cloud": spec.cloud, "downloads": pause}),
    )
}

/// What reaches one node, whichever layer it comes from.
fn of_node(spec: &Spec, name: &NodeName, node: &spec::Node) -> Settings {
    let mut components = spec.components_of(node);
    // etcd takes a setting in any of three forms.
    let etcd = &mut components.etcd;
    etcd.config.extend(std::mem::take(&mut etcd.args).into_iter().map(|(flag, value)| (flag, json!(value))));
    for (variable, value) in etcd.env.extract_if(.., |it, _| it.starts_with("ETCD_")) {
        etcd.config.insert(variable.trim_start_matches("ETCD_").to_lowercase().replace('_', "-"), json!(value));
    }
    let runs = |key: &str| match key {
        "etcd" => node.is_in(ETCD),
        "apiserver" | "controllerManager" | "scheduler" => node.is_in(CONTROL_PLANE),
        _ => node.has_kubelet(),
    };
    let components: BTreeMap<_, _> = components.named().into_iter().filter(|(key, _)| runs(key)).collect();
    let roles = [(ETCD, node.is_in(ETCD)), (CONTROL_PLANE, node.is_in(CONTROL_PLANE))];
    let mut roles: Vec<_> = roles.into_iter().filter_map(|(group, is_in)| is_in.then_some(group)).collect();
    roles.extend((node.has_kubelet() && !node.is_in(CONTROL_PLANE)).then_some(spec::WORKER));
    let groups = || spec.groups_of(node);
    let labels: BTreeMap<_, _> = groups().flat_map(|it| &it.labels).chain(&node.labels).collect();
    let taints: BTreeSet<_> = groups().flat_map(|it| &it.taints).chain(&node.taints).collect();
    flatten(&json!({
        "nodes": {&**name: {"address": node.address, "groups": roles}},
        "components": components,
        "labels": labels,
        "taints": taints,
        "takesWorkloads": node.is_in(spec::WORKER),
    }))
}

fn flatten(value: &Value) -> Settings {
    fn walk(path: KeyPath, value: &Value, settings: &mut Settings) {
        match value {
            Value::Object(map) => map.iter().for_each(|(key, value)| walk(path.join(key), value, settings)),
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            _ => drop(settings.insert(path, shown(value))),
        }
    }
    let mut settings = Settings::new();
    walk(KeyPath::default(), value, &mut settings);
    settings
}

/// As in YAML's flow style, where a number and its text look alike.
fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(shown).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            format!(
                "{{{}}}",
                map.iter().map(|(key, it)| format!("{key}: {}", shown(it))).collect::<Vec<_>>().join(", ")
            )
        }
        other => other.to_string(),
    }
}

fn brief(text: &str) -> String {
    if text.contains('\n') { format!("(a text of {} bytes)", text.len()) } else { text.into() }
}
