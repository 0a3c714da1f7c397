//! One host as its agent reported it, and what is still to be asked of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use serde_json::Value;
use towline_proto::{Inspect, Inspection, NodeName};

use super::{carry, containerd, items, registries, running::Running, text};
use crate::{
    manifest,
    render::{API_PORT, APISERVER, CONTROLLER_MANAGER, ETCD, ETCD_PORT, KUBELET},
};

pub const SCHEDULER: &str = "kube-scheduler";
pub const CONTAINERD: &str = "containerd";
pub const KUBE_PROXY: &str = "kube-proxy";
pub const DOCKER: &str = "dockerd";
pub const RENEWAL_TIMER: &str = "k8s-certs-renew.timer";
const COMPONENTS: [&str; 7] = [ETCD, APISERVER, CONTROLLER_MANAGER, SCHEDULER, CONTAINERD, KUBELET, KUBE_PROXY];

pub type Hosts = BTreeMap<NodeName, Host>;

#[derive(Clone, Default)]
pub struct Host(pub Inspection);

impl Host {
    pub fn first_question() -> Inspect {
        let units = [ETCD, CONTAINERD, KUBELET].map(|it| format!("{it}.service"));
        Inspect {
            programs: COMPONENTS.into_iter().chain([DOCKER]).map(String::from).collect(),
            units: units.into_iter().chain([RENEWAL_TIMER.into()]).collect(),
            ..Self::question(Vec::new())
        }
    }

    pub fn question(paths: Vec<String>) -> Inspect {
        Inspect { paths, ports: vec![API_PORT.into(), ETCD_PORT.into()], ..Inspect::default() }
    }

    /// The paths that what is known so far points to. None of them holds one of the cluster's keys.
    pub fn unread(&self) -> Vec<String> {
        let mut paths = BTreeSet::new();
        for running in COMPONENTS.iter().filter_map(|it| self.running(it)) {
            paths.extend(running.config_path().into_iter().chain(running.unit_files()));
            paths.extend(carry::named_files(&running));
        }
        paths.extend(self.manifest_directory().iter().flat_map(|it| self.entries(it).chain([it.clone()])));
        if let Some(config) = self.running(CONTAINERD).and_then(|it| containerd::config(&it).ok()) {
            paths.extend(containerd::base_specs(&config).map(String::from));
            paths.extend(registries::paths(self, &config));
        }
        paths.into_iter().filter(|it| it.starts_with('/') && !self.0.paths.contains_key(it)).collect()
    }

    pub(super) fn running(&self, program: &'static str) -> Option<Running<'_>> {
        Running::find(self, program)
    }

    pub(super) fn has(&self, address: Ipv4Addr) -> bool {
        !address.is_loopback() && self.0.addresses.contains(&address.to_string())
    }

    pub fn file(&self, path: &str) -> Option<&[u8]> {
        self.0.paths.get(path).filter(|it| it.exists && it.error.is_empty()).map(|it| &*it.data)
    }

    pub(super) fn text(&self, path: &str) -> Option<&str> {
        str::from_utf8(self.file(path)?).ok().map(|it| it.trim_start_matches('\u{feff}'))
    }

    /// `None` unless it is a map in YAML or JSON.
    pub(super) fn document(&self, path: &str) -> Option<Value> {
        manifest::document(self.text(path)?).ok().filter(Value::is_object)
    }

    /// As whole paths, in order, and without the hidden ones that kubelet passes over too.
    pub(super) fn entries(&self, directory: &str) -> impl Iterator<Item = String> + use<> {
        let names =
            self.0.paths.get(directory).into_iter().flat_map(|it| &it.entries).filter(|it| !it.starts_with('.'));
        BTreeSet::from_iter(names.map(|name| format!("{}/{name}", directory.trim_end_matches('/')))).into_iter()
    }

    fn manifest_directory(&self) -> Option<String> {
        self.running(KUBELET)?.setting("pod-manifest-path", "staticPodPath")
    }

    /// Each with the path of its manifest.
    pub(super) fn static_pods(&self) -> Vec<(String, Value)> {
        let paths = self.manifest_directory().into_iter().flat_map(|it| self.entries(&it));
        paths.filter_map(|path| self.document(&path).filter(|it| it["kind"] == "Pod").map(|pod| (path, pod))).collect()
    }
}

pub fn container<'a>(pod: &'a Value, program: &str) -> Option<&'a Value> {
    items(&pod["spec"]["containers"]).find(|it| text(&it["command"][0]).rsplit('/').next() == Some(program))
}
