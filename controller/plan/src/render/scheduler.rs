//! kube-scheduler.

use serde_json::json;
use towline_proto::{Step, Tier};

use super::{
    Node, Unrendered, api_proxy,
    builder::{Builder, Service, http},
    controller_manager::serve_locally,
};
use crate::catalogue::Product;

const ENDPOINT: &str = "127.0.0.1:10259";

pub fn step(node: &Node) -> Result<Step, Unrendered> {
    let (mut step, overrides) = (Builder::new(node, "kube-scheduler", Tier::Controllers), &node.components.scheduler);
    let program = step.control_plane_program(Product::KubeScheduler)?;
    let (tls, kubeconfig) = serve_locally(&mut step, "/etc/kubernetes/scheduler.conf");
    let config = overrides.configure(json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "enableProfiling": false,
    }));
    let config = step.json("/etc/kubernetes/scheduler-config.yaml", config);
    step.flag("config", config);
    step.step.conclusive = true;
    step.listens([ENDPOINT]);
    let service =
        Service { description: "Kubernetes scheduler", command: &[&program], after: &[api_proxy::NAME], settings: &[] };
    Ok(step.service(service, overrides, Some(http(ENDPOINT, "/readyz", Some(&tls)))))
}
