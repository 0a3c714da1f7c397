//! The operator's overrides, and how those of the cluster, a group and a node combine.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::KeyPath;

/// A scalar exactly as it was written: `1.10`, `0755` and `no` stay those characters.
pub type Text = String;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Components {
    #[serde(skip_serializing_if = "is_default")]
    pub etcd: Component,
    #[serde(skip_serializing_if = "is_default")]
    pub apiserver: Component,
    #[serde(skip_serializing_if = "is_default")]
    pub controller_manager: Component,
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler: Component,
    #[serde(skip_serializing_if = "is_default")]
    pub containerd: Component,
    #[serde(skip_serializing_if = "is_default")]
    pub kubelet: Component,
    #[serde(skip_serializing_if = "is_default")]
    pub kube_proxy: Component,
    #[serde(skip_serializing_if = "is_default")]
    pub dnsmasq: Component,
    #[serde(skip_serializing_if = "is_default")]
    pub host: Host,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Component {
    /// Flags, without their dashes. A list repeats the flag, and `null` drops one of Towline's.
    pub args: BTreeMap<String, Option<Arg>>,
    /// Merged into the component's configuration file. `null` drops a key.
    pub config: Map<String, Value>,
    pub env: BTreeMap<String, Content>,
    /// By absolute path.
    pub files: BTreeMap<String, Content>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Arg {
    One(Text),
    Many(Vec<Text>),
}

/// Text, or a reference to it. What a reference holds is treated as a secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Content {
    Text(Text),
    Reference(Reference),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Reference {
    /// A file on the machine that runs the CLI, relative to the spec.
    File(String),
    /// An environment variable of the CLI.
    Env(String),
}

impl Reference {
    /// The prefixes keep these apart from the secrets that the controller makes.
    pub fn secret_name(&self) -> String {
        match self {
            Self::File(path) => format!("file:{path}"),
            Self::Env(variable) => format!("env:{variable}"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// Names for apt or dnf.
    pub packages: Vec<String>,
    /// Kernel modules to load.
    pub modules: Vec<String>,
    pub sysctls: BTreeMap<String, Text>,
    /// By absolute path.
    pub files: BTreeMap<String, Content>,
    /// The text of systemd units to enable and start, by name, as in `backup.timer`.
    pub units: BTreeMap<String, Text>,
    /// Whether to open the cluster's ports where firewalld is on. True unless set.
    #[serde(rename = "openFirewall")]
    pub open_firewall: Option<bool>,
}

impl Components {
    /// Each component but `host`, with its key in the spec.
    pub fn named(&self) -> [(&'static str, &Component); 8] {
        [
            ("etcd", &self.etcd),
            ("apiserver", &self.apiserver),
            ("controllerManager", &self.controller_manager),
            ("scheduler", &self.scheduler),
            ("containerd", &self.containerd),
            ("kubelet", &self.kubelet),
            ("kubeProxy", &self.kube_proxy),
            ("dnsmasq", &self.dnsmasq),
        ]
    }

    pub(super) fn overlay(self, over: &Self) -> Self {
        Self {
            etcd: self.etcd.overlay(&over.etcd),
            apiserver: self.apiserver.overlay(&over.apiserver),
            controller_manager: self.controller_manager.overlay(&over.controller_manager),
            scheduler: self.scheduler.overlay(&over.scheduler),
            containerd: self.containerd.overlay(&over.containerd),
            kubelet: self.kubelet.overlay(&over.kubelet),
            kube_proxy: self.kube_proxy.overlay(&over.kube_proxy),
            dnsmasq: self.dnsmasq.overlay(&over.dnsmasq),
            host: self.host.overlay(&over.host),
        }
    }

    pub(super) fn references(&self, at: &KeyPath) -> Vec<(KeyPath, &Reference)> {
        let of_components =
            self.named().into_iter().flat_map(|(key, it)| [(key, "env", &it.env), (key, "files", &it.files)]);
        let mut found = Vec::new();
        for (component, section, contents) in of_components.chain([("host", "files", &self.host.files)]) {
            for (key, content) in contents {
                if let Content::Reference(reference) = content {
                    found.push((at.join(component).join(section).join(key), reference));
                }
            }
        }
        found
    }
}

impl Component {
    fn overlay(mut self, over: &Self) -> Self {
        self.args.extend(over.args.clone());
        merge(&mut self.config, &over.config);
        self.env.extend(over.env.clone());
        self.files.extend(over.files.clone());
        self
    }

    /// Towline's own configuration with the operator's on top.
    pub fn configure(&self, defaults: Value) -> Map<String, Value> {
        let Value::Object(mut config) = defaults else { return self.config.clone() };
        merge(&mut config, &self.config);
        drop_nulls(&mut config);
        config
    }
}

impl Host {
    fn overlay(mut self, over: &Self) -> Self {
        self.packages.extend(over.packages.clone());
        self.modules.extend(over.modules.clone());
        self.sysctls.extend(over.sysctls.clone());
        self.files.extend(over.files.clone());
        self.units.extend(over.units.clone());
        self.open_firewall = over.open_firewall.or(self.open_firewall);
        self
    }
}

/// Maps merge key by key; anything else replaces. Nulls are kept, so that they reach Towline's defaults.
pub(crate) fn merge(base: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

fn drop_nulls(map: &mut Map<String, Value>) {
    map.retain(|_, value| !value.is_null());
    map.values_mut().filter_map(Value::as_object_mut).for_each(drop_nulls);
}
