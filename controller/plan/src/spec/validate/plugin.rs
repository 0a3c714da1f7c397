//! A setting that the chosen network plugin would ignore is refused.

use super::{Faults, syntax::is_made_of};
use crate::{
    image::ImageRef,
    manifest,
    spec::{CALICO_RR, Encapsulation, KeyPath, Network, Plugin, ProxyMode, Spec, report::quote},
};

pub fn check(spec: &Spec, faults: &mut Faults) {
    use Plugin::{Builtin, Calico, Canal, Cilium, Custom, Flannel, Weave};

    let (network, section) = (&spec.network, KeyPath::new(["network"]));
    let (plugin, settings, at) = (network.plugin, &network.plugin_settings, section.join("pluginSettings"));
    if !faults.is_whole(&section.join("plugin")) {
        return;
    }
    let (pinned, all) = (&[Flannel, Calico, Canal, Weave][..], &[Flannel, Calico, Canal, Weave, Cilium, Custom][..]);
    let given = [
        ("version", settings.version.is_some(), pinned),
        ("manifests", !settings.manifests.is_empty(), all),
        ("interface", settings.interface.is_some(), &[Flannel, Calico, Canal]),
        ("encapsulation", settings.encapsulation.is_some(), &[Flannel, Calico, Canal]),
        ("imageMirror", settings.image_mirror.is_some(), all),
        ("timeoutSeconds", settings.timeout_seconds.is_some(), all),
        ("asNumber", settings.as_number.is_some(), &[Calico]),
        ("reflectorClusterId", settings.reflector_cluster_id.is_some(), &[Calico]),
        ("keepMesh", settings.keep_mesh, &[Calico]),
        ("calicoctl", settings.calicoctl == Some(true), &[Calico, Canal]),
    ];
    let name = plugin.name();
    for (key, _, plugins) in given.into_iter().filter(|(_, is_set, plugins)| *is_set && !plugins.contains(&plugin)) {
        let names: Vec<_> = plugins.iter().map(|it| it.name()).collect();
        faults.reject(
            at.join(key),
            format!("{name} has no such setting"),
            format!("remove it; it is for {}", names.join(", ")),
        );
    }
    let unsupported = [
        ("ipv6", network.ipv6.is_some() && matches!(plugin, Canal | Weave), "remove it, or choose another plugin"),
        ("masquerade", !network.masquerade && plugin == Weave, "remove it, or choose another plugin"),
        ("masquerade", !network.masquerade && matches!(plugin, Cilium | Custom), "set it in the manifest"),
        ("mtu", network.mtu.is_some() && matches!(plugin, Cilium | Custom), "set it in the manifest"),
    ];
    for (key, _, fix) in unsupported.into_iter().filter(|(_, is_so, _)| *is_so) {
        faults.add(section.join(key), format!("Towline cannot give this setting to {name}"), fix);
    }
    if network.kube_proxy == ProxyMode::Off && pinned.contains(&plugin) {
        let problem = format!("{name} reaches the API through a Service, which needs kube-proxy");
        faults.add(section.join("kubeProxy"), problem, "choose a mode, or a plugin that replaces kube-proxy");
    }
    if plugin == Builtin {
        return;
    }

    let own = !settings.manifests.is_empty() || !faults.is_whole(&at.join("manifests"));
    let releases: Vec<_> = manifest::plugin_releases(plugin).collect();
    // A cluster that came with its own DNS came with its own plugin, which needs no manifest to stay as it is.
    let is_there = plugin == Custom && network.dns.existing.is_some();
    if !own && !is_there && releases.is_empty() {
        let fix = "render one, and name it in `pluginSettings: {manifests: [{file: PATH}]}`";
        faults.add(section.join("plugin"), format!("Towline has no manifest for {name}"), fix);
    } else if let Some(version) = settings.version.filter(|it| !own && !releases.contains(it)) {
        let known: Vec<_> = releases.iter().map(ToString::to_string).collect();
        let fix = format!("choose {}, or give its manifest under `manifests`", known.join(" or "));
        faults.add(at.join("version"), format!("no digest is known for {name} {version}"), fix);
    }
    if let Some(link) = settings.interface.as_deref().filter(|it| it.len() > 15 || !is_made_of(it, "-_.")) {
        faults.add(at.join("interface"), format!("{} is not a link's name", quote(link)), "write it as `ip link` does");
    }
    if settings
        .image_mirror
        .as_deref()
        .is_some_and(|it| format!("{}/image", it.trim_end_matches('/')).parse::<ImageRef>().is_err())
    {
        let fix = "write it like registry.example.com/mirror, with no scheme";
        faults.add(at.join("imageMirror"), "this cannot start an image's name", fix);
    }
    for (key, value) in [("timeoutSeconds", settings.timeout_seconds), ("asNumber", settings.as_number)] {
        if value == Some(0) {
            faults.add(at.join(key), "this cannot be 0", "give a larger number, or remove it");
        }
    }
    if faults.is_whole(&at.join("encapsulation")) {
        encapsulation(spec, at.join("encapsulation"), faults);
    }
}

fn encapsulation(spec: &Spec, at: KeyPath, faults: &mut Faults) {
    let Network { plugin, plugin_settings: settings, .. } = &spec.network;
    let chosen = spec.network.encapsulation();
    let lacks = |fix| (format!("{} has no {} mode", plugin.name(), chosen.name()), fix);
    let (problem, fix) = match (plugin, chosen) {
        (Plugin::Calico, Encapsulation::Wireguard) => lacks("choose another; Felix's own settings turn WireGuard on"),
        (Plugin::Flannel | Plugin::Canal, Encapsulation::Ipip | Encapsulation::IpipCrossSubnet) => {
            lacks("choose vxlan, vxlan-cross-subnet, wireguard or routed")
        }
        (Plugin::Calico, _) if chosen.is_vxlan() && (spec.has_route_reflectors() || settings.as_number.is_some()) => (
            format!("the group {CALICO_RR} and asNumber need BGP, which Calico does not run with VXLAN"),
            "set network.pluginSettings.encapsulation to ipip, ipip-cross-subnet or routed",
        ),
        _ => return,
    };
    faults.add(at, problem, fix);
}
