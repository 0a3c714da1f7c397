//! An admission webhook and an aggregated API, to show that API servers can call into the cluster.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{PATIENCE, pod, service};
use crate::{Lab, cache::images, files, paths, wait_for, wait_until};

/// What the webhook says of a ConfigMap that has the label `lab.test/deny`.
pub const DENIAL: &str = "the lab's webhook denies this ConfigMap";

const API_SERVICE: &str = "v1.lab.test";

/// One certificate serves as the server's and as its own root.
const MAKE_CERTIFICATE: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -nodes -days 30 -subj /CN=extension -addext subjectAltName=DNS:extension.default.svc \
    -keyout extension.key -out extension.crt";

impl Lab {
    /// Returns once the webhook is called and `kubectl get widgets` can be answered.
    pub fn deploy_extension(&self) -> Result<()> {
        images::build_extension(&self.parts)?;
        self.hub().sh(MAKE_CERTIFICATE)?;
        let certificate = files::read(paths::hub().join("extension.crt"))?;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "extension"},
            "stringData": {
                "tls.crt": certificate,
                "tls.key": files::read(paths::hub().join("extension.key"))?,
                "front-proxy-ca.crt": self.front_proxy_ca()?,
            },
        });
        self.deploy("the extension", &json!([secret, service("extension", 443, 8443), server()]))?;
        self.wait_for_condition("pod/extension", "Ready")?;

        self.kubectl_apply(&registrations(&BASE64_STANDARD.encode(certificate)))?;
        self.wait_for_condition(&format!("apiservice/{API_SERVICE}"), "Available")?;
        let denied = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "extension-probe", "labels": {"lab.test/deny": "yes"}},
        });
        wait_until("the webhook to deny a ConfigMap", PATIENCE, || match self.kubectl_apply(&denied) {
            Err(error) if error.to_string().contains(DENIAL) => Ok(true),
            Err(error) => Err(error),
            Ok(_) => self.kubectl(&["delete", "configmap", "extension-probe"]).map(|_| false),
        })
    }

    fn front_proxy_ca(&self) -> Result<String> {
        let field = "--output=jsonpath={.data.requestheader-client-ca-file}";
        let map = "configmap/extension-apiserver-authentication";
        wait_for(map, PATIENCE, || self.kubectl(&["get", "--namespace=kube-system", map, field]))
    }
}

fn server() -> Value {
    let container = json!({
        "name": "extension",
        "image": images::EXTENSION,
        "args": ["/keys/tls.crt", "/keys/tls.key", "/keys/front-proxy-ca.crt"],
        "volumeMounts": [{"name": "keys", "mountPath": "/keys"}],
    });
    let volume = json!({"name": "keys", "secret": {"secretName": "extension"}});
    pod("extension", json!({"containers": [container], "volumes": [volume]}))
}

fn registrations(ca_bundle: &str) -> Value {
    let webhook = json!({
        "name": "configmaps.lab.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        // The cluster's own ConfigMaps must not depend on this pod.
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "rules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE", "UPDATE"],
            "resources": ["configmaps"],
        }],
        "clientConfig": {
            "caBundle": ca_bundle,
            "service": {"namespace": "default", "name": "extension", "path": "/validate"},
        },
    });
    json!([
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "extension"},
            "webhooks": [webhook],
        },
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": API_SERVICE},
            "spec": {
                "group": "lab.test",
                "version": "v1",
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "caBundle": ca_bundle,
                "service": {"namespace": "default", "name": "extension"},
            },
        },
    ])
}
