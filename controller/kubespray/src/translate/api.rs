//! How people reach the API.

use std::net::Ipv6Addr;

use super::{
    draft::Draft,
    variables::{Variables, holds_secret, text},
};
use crate::inventory::HostId;

pub fn translate(first: &Variables, control_plane: &[HostId], draft: &mut Draft) {
    let port = first.number("kube_apiserver_port").unwrap_or(6443);
    if port != 6443 {
        first.note("kube_apiserver_port", "Towline's API servers listen on 6443; point your load balancer there");
    }
    let balancer = first.map("loadbalancer_apiserver");
    let field = |key| balancer.get(key).filter(|it| !holds_secret(it)).and_then(text);
    if balancer.values().any(holds_secret) {
        first.value("loadbalancer_apiserver");
    }
    let (domain, mut names) = (first.text("apiserver_loadbalancer_domain_name"), Vec::new());
    names.extend(field("address").into_iter().chain(domain.clone()));
    if let Some(host) = domain.or(field("address")).filter(|it| !balancer.is_empty() && it.parse::<Ipv6Addr>().is_err())
    {
        let endpoint = format!("{host}:{}", field("port").unwrap_or(port.to_string()));
        draft.settings.set("api.endpoint", endpoint, first.origin("loadbalancer_apiserver"));
    }
    if !balancer.is_empty() && draft.settings.get("api.endpoint").is_none() {
        first.note(
            "loadbalancer_apiserver",
            "`api.endpoint` needs an IPv4 address or a DNS name, so kubeconfigs will name a node",
        );
    }
    if first.is_on("kube_vip_enabled") {
        first.note(
            "kube_vip_enabled",
            "Towline runs no kube-vip; put its static pod under components.kubelet.files of kube_control_plane",
        );
        names.extend(first.text("kube_vip_address"));
    }
    for variables in control_plane.iter().map(|&host| first.of(host)) {
        names.extend(variables.texts("supplementary_addresses_in_ssl_keys"));
        // Each API server's certificate has its node's address already.
        names.extend(variables.text("access_ip").filter(|it| variables.text("ip").is_some_and(|ip| ip != *it)));
    }
    names.sort();
    names.dedup();
    names.retain(|it| Some(&**it) != draft.settings.get("api.endpoint").and_then(|it| it.as_str()?.split(':').next()));
    if !names.is_empty() {
        draft.settings.set("api.extraNames", names, first.origin("supplementary_addresses_in_ssl_keys"));
    }
}
