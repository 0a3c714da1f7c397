//! kube-controller-manager.

use towline_proto::{Authority, ClientTls, Step, Tier, after::Target};

use super::{
    APISERVER, CONTROLLER_MANAGER, CONTROLLER_MANAGER_PORT, Node, Unrendered, api_proxy,
    builder::{Builder, Service, Subject, http},
    monitoring,
};
use crate::{catalogue::Product, ledger::Keys};

pub fn step(node: &Node) -> Result<Step, Unrendered> {
    let (mut step, keys) = (Builder::new(node, CONTROLLER_MANAGER, Tier::Controllers), &node.ledger.keys);
    let program = step.control_plane_program(Product::KubeControllerManager)?;
    let (tls, kubeconfig) = serve(&mut step, node, CONTROLLER_MANAGER_PORT, "/etc/kubernetes/controller-manager.conf");
    let (pki, (ca, _)) = (step.pki.clone(), keys.authority(Authority::Kubernetes));
    // The one CA key that leaves the controller: approved certificate requests are signed here.
    let signer = step.text(&format!("{pki}/signer.crt"), keys.kubernetes.signer_pem());
    let signer_key = step.secret(&format!("{pki}/signer.key"), ca, keys.kubernetes.signer);
    let service_accounts = step.secret(&format!("{pki}/sa.key"), Keys::SERVICE_ACCOUNT, keys.service_account.signer);
    let for_pods = if keys.kubernetes.chains.is_empty() {
        tls.ca.clone()
    } else {
        step.text(&format!("{pki}/root-ca.crt"), keys.kubernetes.bundle_with_chains())
    };
    step.flags([
        ("kubeconfig", &kubeconfig),
        ("cluster-name", &node.spec.name),
        ("root-ca-file", &for_pods),
        ("cluster-signing-cert-file", &signer),
        ("cluster-signing-key-file", &signer_key),
        ("service-account-private-key-file", &service_accounts),
        ("use-service-account-credentials", "true"),
        ("profiling", "false"),
        // At the default of 20 a second, starting its controllers takes seconds.
        ("kube-api-qps", "200"),
        ("kube-api-burst", "400"),
    ]);
    step.step.conclusive = true;
    step.step.tunnel_ports = vec![CONTROLLER_MANAGER_PORT.into()];
    let endpoint = format!("127.0.0.1:{CONTROLLER_MANAGER_PORT}");
    let service = Service {
        description: "Kubernetes controller manager",
        command: &[&program],
        after: &[api_proxy::NAME],
        settings: &[],
    };
    Ok(step.service(service, &node.components.controller_manager, Some(http(endpoint, "/healthz", Some(&tls)))))
}

/// What the controller manager and the scheduler share. Returns the step's certificate and kubeconfig.
pub fn serve(step: &mut Builder, node: &Node, port: u16, kubeconfig: &str) -> (ClientTls, String) {
    let (user, mut names) = (format!("system:{}", step.step.name), vec!["127.0.0.1".to_owned()]);
    names.extend(node.spec.monitoring.enabled.then(|| monitoring::server_name(&step.step.name)));
    let tls = step.credential("self", Authority::Kubernetes, Subject { names, ..Subject::client(&user) });
    // It takes one address, and probes come over loopback. The API server authorises all but its health pages.
    let address = if node.spec.monitoring.enabled { "0.0.0.0" } else { "127.0.0.1" };
    step.listens([&format!("{address}:{port}")]);
    let (kubeconfig, front_proxy) = (step.api_client(kubeconfig, &tls), step.trust(Authority::FrontProxy));
    step.flags([
        ("bind-address", address),
        ("tls-cert-file", &tls.certificate),
        ("tls-private-key-file", &tls.key),
        ("client-ca-file", &tls.ca),
        ("requestheader-client-ca-file", &front_proxy),
        ("authentication-kubeconfig", &kubeconfig),
        ("authorization-kubeconfig", &kubeconfig),
    ]);
    step.after(Target::Any(APISERVER.into()));
    (tls, kubeconfig)
}
