//! The kubeconfig that root has on each control-plane host. It needs no controller, no api-proxy and no binding.

use towline_proto::{Authority, file::Source};

use super::{
    API_PORT,
    builder::{Builder, Subject, kubeconfig},
};

/// Not `admin.conf`, which on an adopted host is kubeadm's.
const PATH: &str = "/etc/kubernetes/emergency.conf";

pub fn add(apiserver: &mut Builder) {
    apiserver.live(|step| {
        let subject = Subject { organization: "system:masters", ..Subject::client("towline:emergency") };
        let tls = step.credential("emergency", Authority::Kubernetes, subject);
        step.file(PATH, 0o600, Source::Text(format!("{:#}\n", kubeconfig(&format!("127.0.0.1:{API_PORT}"), &tls))));
    });
}
