//! The network plugin and its options.

use serde_json::json;
use towline_plan::{
    Version, manifest,
    spec::{CALICO_RR, Plugin},
};

use super::{
    draft::Draft,
    variables::{Name, Variables},
};

const NAME: Name = "kube_network_plugin";
const ENCAPSULATION: &str = "network.pluginSettings.encapsulation";

pub fn translate(first: &Variables, draft: &mut Draft) {
    let Some(name) = first.needed(NAME) else { return };
    let plugin = match &*name {
        "calico" => Plugin::Calico,
        "flannel" => Plugin::Flannel,
        "canal" => Plugin::Canal,
        "weave" => Plugin::Weave,
        "cilium" => Plugin::Cilium,
        "cni" | "custom_cni" | "none" | "cloud" | "kube-ovn" | "kube-router" | "macvlan" => Plugin::Custom,
        _ => {
            return first.fault(
                NAME,
                format_args!("Kubespray has no plugin {name:?}"),
                "choose calico, cilium, flannel or cni",
            );
        }
    };
    draft.settings.set("network.plugin", plugin.name(), first.origin(NAME));
    match plugin {
        Plugin::Calico => calico(first, draft),
        Plugin::Flannel => flannel(first, "flannel_interface", draft),
        Plugin::Canal => flannel(first, "canal_iface", draft),
        Plugin::Weave => mtu(first, "weave_mtu", draft),
        _ => own_manifest(first, &name, draft),
    }
    if !matches!(plugin, Plugin::Cilium | Plugin::Custom) && first.is_on("kube_proxy_remove") {
        first.note("kube_proxy_remove", "Towline's manifest for this plugin needs kube-proxy, so it will run");
    }
    release(first, plugin, draft);
    if plugin.ignores_policies() {
        // Kubespray's clusters accept NetworkPolicy objects whatever the plugin.
        draft.settings.set("network.allowUnenforcedPolicies", true, first.origin(NAME));
    }
}

fn release(first: &Variables, plugin: Plugin, draft: &mut Draft) {
    let name = match plugin {
        Plugin::Calico | Plugin::Canal => "calico_version",
        Plugin::Flannel => "flannel_version",
        Plugin::Weave => "weave_version",
        _ => return,
    };
    match first.given(name).map(|it| it.parse::<Version>()) {
        None => {}
        Some(Ok(version)) if manifest::plugin_releases(plugin).any(|it| it == version) => {
            draft.settings.set("network.pluginSettings.version", version.to_string(), first.origin(name));
        }
        Some(_) => {
            let note =
                "Towline has no manifest of that release and uses its own; to keep yours, set pluginSettings.manifests";
            draft.explain(first, name, "network.plugin", note);
        }
    }
}

fn own_manifest(first: &Variables, plugin: &str, draft: &mut Draft) {
    let (at, mut files) = ("network.pluginSettings.manifests", Vec::new());
    if plugin == "custom_cni" {
        files = first.texts("custom_cni_manifests");
    }
    if files.is_empty() {
        files.push(format!("{}.yaml", if ["cni", "none"].contains(&plugin) { "network" } else { plugin }));
        let note = format!("Towline has no manifest for {plugin}; render yours to {} beside the spec", files[0]);
        draft.explain(first, NAME, at, &note);
    }
    draft.settings.set(at, files.iter().map(|file| json!({"file": file})).collect::<Vec<_>>(), first.origin(NAME));

    let replaces = |name| first.text(name).is_some_and(|it| ["strict", "true", "yes"].contains(&&*it.to_lowercase()));
    let replacements = [("cilium", "cilium_kube_proxy_replacement"), ("kube-router", "kube_router_run_service_proxy")];
    let names = replacements.into_iter().filter(|it| it.0 == plugin).map(|it| it.1);
    if let Some(name) = names.chain(["kube_proxy_remove"]).find(|name| replaces(name)) {
        draft.settings.set("network.kubeProxy", "off", first.origin(name));
    }
}

fn mtu(first: &Variables, name: Name, draft: &mut Draft) {
    if let Some(mtu) = first.number(name).filter(|it| *it != 0) {
        draft.settings.set("network.mtu", mtu, first.origin(name));
    }
}

fn flannel(first: &Variables, interface: Name, draft: &mut Draft) {
    if let Some(link) = first.text(interface) {
        draft.settings.set("network.pluginSettings.interface", link, first.origin(interface));
    }
    let name = "flannel_backend_type";
    let encapsulation = match first.text(name).as_deref() {
        None | Some("vxlan") if first.is_on("flannel_vxlan_direct_routing") => "vxlan-cross-subnet",
        None | Some("vxlan") => return,
        Some("host-gw") => "routed",
        Some("wireguard") => "wireguard",
        Some(other) => {
            return first.fault(
                name,
                format_args!("Towline's flannel has no back end {other:?}"),
                "choose vxlan, host-gw or wireguard",
            );
        }
    };
    draft.settings.set(ENCAPSULATION, encapsulation, first.origin(name));
}

fn calico(first: &Variables, draft: &mut Draft) {
    mtu(first, if first.is_set("calico_veth_mtu") { "calico_veth_mtu" } else { "calico_mtu" }, draft);
    if first.switch("nat_outgoing") == Some(false) {
        draft.settings.set("network.masquerade", false, first.origin("nat_outgoing"));
    }
    let name = "calico_ip_auto_method";
    match first.text(name).as_deref().map(|it| it.strip_prefix("interface=")) {
        Some(Some(link)) if link.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) => {
            draft.settings.set("network.pluginSettings.interface", link, first.origin(name));
        }
        Some(_) => first.note(name, "Calico will use the link that has each node's address"),
        None => {}
    }
    let reflectors = first.inventory().members(CALICO_RR);
    let (ipip, vxlan) = (first.text("calico_ipip_mode"), first.text("calico_vxlan_mode"));
    let (name, encapsulation) = match (ipip.as_deref(), vxlan.as_deref()) {
        (Some("Always"), None | Some("Never")) => ("calico_ipip_mode", "ipip"),
        (Some("CrossSubnet"), None | Some("Never")) => ("calico_ipip_mode", "ipip-cross-subnet"),
        (None | Some("Never"), Some("Never")) => ("calico_vxlan_mode", "routed"),
        (None | Some("Never"), Some("CrossSubnet")) => ("calico_vxlan_mode", "vxlan-cross-subnet"),
        (None, None) if !reflectors.is_empty() => {
            let note = "route reflectors need BGP, so this is Kubespray's former default and not VXLAN; check it";
            draft.explain(first, "calico_ipip_mode", ENCAPSULATION, note);
            ("calico_ipip_mode", "ipip")
        }
        (None | Some("Never"), None | Some("Always")) => ("calico_vxlan_mode", "vxlan"),
        _ => {
            let fix = "set one of the two to Never, and the other to Always, CrossSubnet or Never";
            return first.fault("calico_ipip_mode", "it does not go with calico_vxlan_mode", fix);
        }
    };
    draft.settings.set(ENCAPSULATION, encapsulation, first.origin(name));
    if !encapsulation.starts_with("vxlan")
        && let Some(number) = first.number("global_as_num")
    {
        draft.settings.set("network.pluginSettings.asNumber", number, first.origin("global_as_num"));
    }
    if let Some(reflector) = reflectors.first().map(|&host| first.of(host)) {
        if let Some(id) = reflector.text("cluster_id") {
            draft.settings.set("network.pluginSettings.reflectorClusterId", id, reflector.origin("cluster_id"));
        }
        if first.switch("peer_with_calico_rr") == Some(false) {
            draft.settings.set("network.pluginSettings.keepMesh", true, first.origin("peer_with_calico_rr"));
        }
    }
    for (name, note) in [
        (
            "calico_wireguard_enabled",
            "pods' traffic is not encrypted until you turn WireGuard on in a FelixConfiguration",
        ),
        ("calico_bpf_enabled", "Calico runs without eBPF, beside kube-proxy"),
    ] {
        if first.is_on(name) {
            first.note(name, note);
        }
    }
}
