//! What kubelet, containerd and the CNI plugins do to a host by themselves, for the day that they leave it.
//!
//! Each path is named, so a volume's data and whatever else is beside them stays.

use towline_proto::{Remnants, Resource, Runtime, SharedChains, Step, Traces, Tree, resource::Kind};

use super::{KUBELET, Node, builder::BIN, containerd, host, network};
use crate::spec::{Arg, Component, Network, Plugin};

pub fn add(node: &Node, steps: &mut [Step]) {
    for step in steps {
        let traces = match &*step.name {
            KUBELET => of_kubelet(&node.components.kubelet),
            containerd::NAME => of_containerd(&node.components.containerd),
            network::NAME => of_plugins(&node.spec.network),
            _ => continue,
        };
        let traces = Traces { name: format!("of {}", step.name), ..traces };
        step.resources.push(Resource { live: true, kind: Some(Kind::Traces(traces)) });
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

fn tree(root: &str, delete: &str) -> Tree {
    Tree { root: root.into(), unmount: Vec::new(), delete: words(delete) }
}

/// A directory that the operator may have moved, by a flag or else in the component's file.
fn directory<'a>(overrides: &'a Component, setting: &str, default: &'a str) -> &'a str {
    let path = match overrides.args.get(setting) {
        Some(Some(Arg::One(path))) => Some(&**path),
        _ => overrides.config.get(setting).and_then(|it| it.as_str()),
    };
    path.filter(|path| path.starts_with('/')).unwrap_or(default)
}

fn of_kubelet(overrides: &Component) -> Traces {
    // The volumes that live and die with a pod. Any other kind stays mounted, and keeps its data even where it is not.
    let volumes = ["secret", "projected", "downward-api", "configmap", "empty-dir"];
    let volumes = volumes.map(|kind| format!("pods/*/volumes/kubernetes.io~{kind}/*"));
    let mut state = tree(
        directory(overrides, "root-dir", "/var/lib/kubelet"),
        "pods/*/containers pods/*/etc-hosts pods/*/plugins pods/*/userns pods/*/volume-subpaths pods/*/volumes/*/ \
         pki device-plugins pod-resources plugins_registry image_manager *_state plugins/ checkpoints/",
    );
    state.unmount = [&volumes[..], &words("pods/*/volume-subpaths/*/*/*")].concat();
    state.delete.extend(volumes);
    let chains = words(
        "filter/KUBE-FIREWALL filter/KUBE-KUBELET-CANARY nat/KUBE-KUBELET-CANARY mangle/KUBE-KUBELET-CANARY \
         mangle/KUBE-IPTABLES-HINT",
    );
    let jump = |from: &str| Remnants { chains: chains.clone(), signature: format!("{from} -j"), ..Remnants::default() };
    Traces {
        cgroups: words("/kubepods.slice /kubepods"),
        trees: vec![
            state,
            tree(directory(overrides, "podLogsDir", "/var/log/pods"), "*"),
            tree("/var/log/containers", "*.log"),
            tree("/usr/libexec/kubernetes", "kubelet-plugins/volume/exec/"),
        ],
        rules: vec![jump("INPUT"), jump("OUTPUT")],
        sysctls: host::KUBELET_SYSCTLS.map(|(key, _)| format!("/proc/sys/{}", key.replace('.', "/"))).into(),
        ..Traces::default()
    }
}

fn of_containerd(overrides: &Component) -> Traces {
    const TASKS: &str = "io.containerd.runtime.v2.task/k8s.io";
    let (root, state) =
        (directory(overrides, "root", "/var/lib/containerd"), directory(overrides, "state", "/run/containerd"));
    let own = format!("{TASKS} {} io.containerd.sandbox.controller.v1.*/k8s.io", containerd::CRI);
    let unmount = words(&format!("{TASKS}/*/rootfs {}/sandboxes/*/shm", containerd::CRI));
    let data = vec![
        tree(root, "io.containerd.* tmpmounts/"),
        tree(state, "io.containerd.* containerd.sock* s/"),
        tree("/run/nri", "nri.sock"),
        tree("/opt/containerd", "*/"),
    ];
    Traces {
        runtime: Some(Runtime {
            ctr: format!("{BIN}/ctr"),
            socket: containerd::SOCKET.into(),
            namespace: "k8s.io".into(),
            data,
        }),
        namespaces: "cni-*".into(),
        trees: vec![Tree { unmount, ..tree(state, &format!("{own} runc/k8s.io")) }, tree(root, &own)],
        ..Traces::default()
    }
}

fn of_plugins(network: &Network) -> Traces {
    // The name of the plugin's network, and the files by which its pods offer it to containerd.
    let (name, files) = match network.plugin {
        Plugin::Builtin => ("towline", ""),
        Plugin::Flannel => ("cbr0", "10-flannel.conflist"),
        Plugin::Calico => ("k8s-pod-network", "10-calico.conflist calico-kubeconfig"),
        Plugin::Canal => ("k8s-pod-network", "10-canal.conflist calico-kubeconfig"),
        Plugin::Weave => ("weave", "10-weave.conflist"),
        Plugin::Cilium => ("cilium", "05-cilium.conflist"),
        Plugin::Custom => return Traces::default(),
    };
    Traces {
        trees: vec![
            tree("/var/lib/cni", &format!("results/{name}-* results/cni-loopback-* networks/{name}")),
            tree("/run/cni-ipam", name),
            tree(network::CONFIG_DIR, files),
        ],
        links: network.links().iter().filter(|&&link| link == Network::BRIDGE).map(|&link| link.into()).collect(),
        shared_chains: Some(SharedChains {
            table: "nat".into(),
            entries: "CNI-HOSTPORT-DNAT".into(),
            marks: vec![format!(r#"dnat name: \"{name}\""#)],
            helpers: words("CNI-HOSTPORT-SETMARK CNI-HOSTPORT-MASQ"),
        }),
        ..Traces::default()
    }
}
