//! kube-apiserver.

use towline_proto::{Authority, Dependency, SecretPiece, SecretRef, Step, Tier, after::Target, file::Source};

use super::{
    API_PORT, APISERVER, ETCD, ETCD_PORT, Node, Unrendered,
    builder::{Builder, Service, Subject, http},
    etcd, host, rbac,
};
use crate::{
    catalogue::Product,
    ledger::{KeySet, Keys},
};

const FRONT_PROXY_USER: &str = "front-proxy-client";

pub fn step(node: &Node) -> Result<Step, Unrendered> {
    let (mut step, keys) = (Builder::new(node, APISERVER, Tier::ApiServer), &node.ledger.keys);
    let program = step.control_plane_program(Product::KubeApiserver)?;

    let mut names = node.spec.api_names();
    names.extend([node.name.to_string(), node.address.to_string()]);
    let serving = step.credential(
        "serving",
        Authority::Kubernetes,
        Subject { common_name: APISERVER, names, ..Subject::default() },
    );
    let kubelet = step.credential("kubelet-client", Authority::Kubernetes, Subject::client(rbac::KUBELET_CLIENT));
    let etcd = step.credential("etcd-client", Authority::Etcd, Subject::client("kube-apiserver-etcd-client"));
    let front = step.credential("front-proxy-client", Authority::FrontProxy, Subject::client(FRONT_PROXY_USER));
    super::emergency::add(&mut step);
    let pki = step.pki.clone();
    let verifying = step.text(&format!("{pki}/sa.pub"), keys.service_account.bundle());
    let signing = step.secret(&format!("{pki}/sa.key"), Keys::SERVICE_ACCOUNT, keys.service_account.signer);
    let encryption = step.file(&format!("{pki}/encryption.json"), 0o600, Source::Secret(encryption(&keys.encryption)));
    let members: Vec<_> = node.etcd_members()?.iter().map(|address| format!("{address}:{ETCD_PORT}")).collect();

    step.flags([
        ("advertise-address", &node.address.to_string()),
        ("secure-port", &API_PORT.to_string()),
        ("service-cluster-ip-range", &crate::spec::with_commas(node.spec.network.service_subnets())),
        ("tls-cert-file", &serving.certificate),
        ("tls-private-key-file", &serving.key),
        ("client-ca-file", &serving.ca),
        ("authorization-mode", "Node,RBAC"),
        ("enable-admission-plugins", "NodeRestriction"),
        ("allow-privileged", "true"),
        ("profiling", "false"),
        ("encryption-provider-config", &encryption),
        ("etcd-servers", &members.iter().map(|member| format!("https://{member}")).collect::<Vec<_>>().join(",")),
        ("etcd-cafile", &etcd.ca),
        ("etcd-certfile", &etcd.certificate),
        ("etcd-keyfile", &etcd.key),
        ("kubelet-certificate-authority", &kubelet.ca),
        ("kubelet-client-certificate", &kubelet.certificate),
        ("kubelet-client-key", &kubelet.key),
        ("kubelet-preferred-address-types", "InternalIP,Hostname"),
        ("service-account-issuer", &format!("https://kubernetes.default.svc.{}", node.spec.network.dns_domain)),
        ("service-account-key-file", &verifying),
        ("service-account-signing-key-file", &signing),
        ("enable-aggregator-routing", "true"),
        ("proxy-client-cert-file", &front.certificate),
        ("proxy-client-key-file", &front.key),
        ("requestheader-client-ca-file", &front.ca),
        ("requestheader-allowed-names", FRONT_PROXY_USER),
        ("requestheader-username-headers", "X-Remote-User"),
        ("requestheader-group-headers", "X-Remote-Group"),
        ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
        // Serve on while balancers notice: api-proxy takes a quarter of a second, and an external one several.
        ("shutdown-delay-duration", if node.spec.api.endpoint.is_some() { "10s" } else { "1s" }),
        ("shutdown-send-retry-after", "true"),
        ("shutdown-watch-termination-grace-period", "1s"),
    ]);

    let probes = members.iter().map(|member| http(member, etcd::HEALTH, Some(&etcd))).collect();
    step.step.dependency = Some(Dependency { name: ETCD.into(), probes, at_least: 1 });
    step.step.tunnel_ports = vec![API_PORT.into()];
    step.step.timeout = 180;
    step.step.conclusive = true;
    step.listens([&format!("0.0.0.0:{API_PORT}")]);
    step.needs(&[host::NAME]);
    step.after(Target::Any(ETCD.into()));
    let service = Service {
        description: "Kubernetes API server",
        command: &[&program],
        after: &[ETCD],
        settings: &[("OOMScoreAdjust", "-998")],
    };
    Ok(step.service(
        service,
        &node.components.apiserver,
        Some(http(format!("127.0.0.1:{API_PORT}"), "/readyz", Some(&kubelet))),
    ))
}

/// The signer's configuration, with the keys of the other trusted generations to read by.
fn encryption(set: &KeySet) -> SecretRef {
    let only = SecretRef { name: Keys::ENCRYPTION.into(), generation: set.signer, ..SecretRef::default() };
    let piece = |&generation| SecretPiece { secret: Keys::ENCRYPTION.into(), generation, ..SecretPiece::default() };
    let generations = [&set.signer].into_iter().chain(set.trusted.keys().filter(|it| **it != set.signer));
    if set.trusted.len() > 1 { SecretRef { pieces: generations.map(piece).collect(), ..only } } else { only }
}
