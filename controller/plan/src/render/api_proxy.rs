//! The loopback balancer through which a node's components reach the API. Its servers are in the table of peers.

use towline_proto::{Authority, ClientTls, Dependency, Step, Tier};

use super::{
    Node,
    builder::{AGENT, Builder, Service, Subject, http, tcp},
};
use crate::spec::Component;

pub const NAME: &str = "api-proxy";
pub const ENDPOINT: &str = "127.0.0.1:6444";

pub fn step(node: &Node) -> Step {
    let mut step = Builder::new(node, NAME, Tier::Node);
    // In no group, so it may read health pages and nothing else. It reads these files for each check.
    let tls = step.live(|step| step.credential("client", Authority::Kubernetes, Subject::client("towline:api-proxy")));
    step.flags([
        ("listen", ENDPOINT),
        ("health-path", "/readyz"),
        ("ca", &tls.ca),
        ("certificate", &tls.certificate),
        ("key", &tls.key),
    ]);
    step.listens([ENDPOINT]);
    let service = Service {
        description: "Loopback balancer for the Kubernetes API",
        command: &[AGENT, NAME],
        settings: &[("OOMScoreAdjust", "-999"), ("NoNewPrivileges", "yes"), ("CapabilityBoundingSet", "")],
        ..Service::default()
    };
    step.service(service, &Component::default(), Some(tcp(ENDPOINT)))
}

pub fn dependency(tls: &ClientTls) -> Dependency {
    Dependency { name: "the API server".into(), probes: vec![http(ENDPOINT, "/readyz", Some(tls))], at_least: 1 }
}
