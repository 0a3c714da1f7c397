//! Each kubelet's settings. Its certificates and its way to the API become Towline's.

use serde_json::{Value, json};

use super::{
    carry::{self, ANY},
    control_plane::{Lead, check_minor},
    nodes::{Fleet, Node},
    remarks::Remarks,
    running::Running,
    text, version_in,
};
use crate::{Ledger, render::KUBELET, spec::Network};

pub fn read(network: &Network, lead: &Lead, ledger: &Ledger, fleet: &mut Fleet, remarks: &mut Remarks) {
    for (node, object) in fleet.kubelets() {
        let Some(running) = node.needs(KUBELET, remarks) else { continue };
        let version = version_in(text(&object["status"]["nodeInfo"]["kubeletVersion"])).unwrap_or(lead.version);
        check_minor(node.name, KUBELET, version, lead.version, remarks);
        check(node, &running, remarks);
        let has_resolved = ledger.nodes.get(node.name).is_some_and(|it| it.host.systemd_resolved);
        let mut component = carry::component(node.name, &running, remarks);
        component.config = carry::settings(running.config(), &usual(network, has_resolved));
        // kubelet's default, and not Towline's.
        if running.setting("cgroup-driver", "cgroupDriver").is_none() {
            component.config.insert("cgroupDriver".into(), "cgroupfs".into());
        }
        // kubelet refuses Towline's limit on parallel pulls where there are none.
        if running.setting("serialize-image-pulls", "serializeImagePulls").is_some_and(|it| it == "true") {
            component.config.entry("maxParallelImagePulls").or_insert(Value::Null);
        }
        node.runs(&running, "kubelet", version, component, remarks);
    }
}

fn check(node: &Node, kubelet: &Running, remarks: &mut Remarks) {
    if let Some(provider) = kubelet.flags.get("cloud-provider") {
        let problem = format!("kubelet has --cloud-provider={provider}, and a cloud's controller cannot be taken over");
        remarks.refuse_on(node.name, problem, "install a new cluster with the spec's `cloud` section, and move to it");
    }
    let is_local = |address: String| ["127.0.0.1", "0.0.0.0", "::"].contains(&&*address);
    if !kubelet.setting("healthz-bind-address", "healthzBindAddress").is_none_or(is_local)
        || kubelet.setting("healthz-port", "healthzPort").is_some_and(|it| it != "10248")
    {
        let fix = "remove healthzBindAddress and healthzPort from its configuration";
        remarks.refuse_on(node.name, "kubelet does not report its health on 127.0.0.1:10248", fix);
    }
    let config = kubelet.config();
    if config["authentication"]["anonymous"]["enabled"] == true || config["authorization"]["mode"] == "AlwaysAllow" {
        remarks.note_on(node.name, "kubelet will no longer serve clients that the API server does not authorise");
    }
    if config.get("staticPodURLHeader").is_some() || kubelet.flags.get("manifest-url-header").is_some() {
        remarks.note_on(node.name, "kubelet's staticPodURLHeader may be secret, and is left out of the spec");
    }
}

fn usual(network: &Network, has_resolved: bool) -> Value {
    let mut usual = json!({
        "cgroupDriver": "systemd",
        "clusterDNS": [network.pods_resolver()],
        "clusterDomain": network.dns_domain,
        "resolvConf": if has_resolved { "/run/systemd/resolve/resolv.conf" } else { "/etc/resolv.conf" },
        "failSwapOn": false,
        "readOnlyPort": 0,
        "serializeImagePulls": false,
        "staticPodPath": "/etc/kubernetes/manifests",
        "logging": usual_logging(),
    });
    let towlines = "apiVersion kind authentication authorization tlsCertFile tlsPrivateKeyFile rotateCertificates \
                    serverTLSBootstrap containerRuntimeEndpoint healthzBindAddress healthzPort providerID \
                    registerWithTaints staticPodURLHeader";
    towlines.split_whitespace().for_each(|key| usual[key] = ANY.into());
    usual
}

/// What kubeadm writes where nothing is set.
pub fn usual_logging() -> Value {
    let buffer = json!({"infoBufferSize": "0"});
    json!({"flushFrequency": 0, "verbosity": 0, "options": {"json": buffer, "text": buffer}})
}
