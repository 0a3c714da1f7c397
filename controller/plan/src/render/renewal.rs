//! How each component takes up a renewed certificate. The agent finds from this whether a restart is needed.

use towline_proto::{Authority, Credential, Step, Uptake, resource::Kind};

use super::APISERVER;
use crate::spec::{self, Spec};

/// client-go looks at its certificate's file every five minutes, and its open connections keep the old one until then,
/// while the server checks the expiry on every request. The sixth minute is to spare.
const CLIENT_GO: u32 = 360;

const YEAR: u32 = 365 * 24 * 3600;

/// etcd and its clients read their files at each handshake and check no expiry after it, and the API server makes new
/// connections when its front proxy's file changes. That leaves the certificates of Kubernetes' own CA.
pub fn describe(step: &mut Step, ca: &str) {
    let endpoint = step.listens.first().map(|it| it.replace("0.0.0.0", "127.0.0.1")).unwrap_or_default();
    let uptake = |credential: &Credential| Uptake {
        certificate_path: credential.certificate_path.clone(),
        lag: if credential.client { CLIENT_GO } else { 0 },
        // Servers should follow their files, but kubelet is known to miss a change.
        endpoint: if credential.names.is_empty() { String::new() } else { endpoint.clone() },
        ca: ca.into(),
    };
    let loaded = step.resources.iter().filter(|resource| !resource.live).filter_map(|resource| match &resource.kind {
        Some(Kind::Credential(it)) if it.authority() == Authority::Kubernetes => Some(uptake(it)),
        _ => None,
    });
    step.uptakes = loaded.collect();
    // The API server calls itself over a certificate of its own making.
    if let Some(release) = step.release.as_ref().filter(|_| step.name == APISERVER) {
        step.inner_certificate_life = if release.minor >= 33 { 3 * YEAR } else { YEAR };
    }
}

/// What a preview says of a lifetime that is too short for components to follow by themselves.
pub fn renewal_restarts(spec: &Spec) -> Option<String> {
    let lifetime = spec.certificates.lifetime;
    let alone = spec.members(spec::CONTROL_PLANE).count() == 1;
    (lifetime.0.as_secs() < 15 * 60).then(|| {
        format!(
            "certificates last only {lifetime}, so each renewal restarts Kubernetes' components{}",
            if alone { ", and the API is down meanwhile, since there is only one API server" } else { "" }
        )
    })
}
