//! Where a cluster's CAs and keys show in its steps.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use towline_proto::{SealedStep, Step, file::Source, resource::Kind};

use crate::{
    Steps,
    ledger::{KeyName, Keys},
    spec::{Arg, Fault, Spec},
};

/// On the pods of cluster steps: the ledger's count of restarts when they were made.
pub const RESTARTS: &str = "towline.io/key-rotation";

/// Has the Deployments and DaemonSets of these steps replace their pods whenever a rotation calls for it.
pub fn mark_pods(mut steps: Steps, keys: &Keys) -> Steps {
    for sealed in steps.values_mut().filter(|_| keys.pod_restarts > 0) {
        let mut step = Step::clone(sealed);
        for resource in &mut step.resources {
            let Some(Kind::Object(object)) = &mut resource.kind else { continue };
            let mut body: Value = serde_json::from_str(&object.json).unwrap_or_default();
            let is_rolled =
                body["apiVersion"] == "apps/v1" && matches!(body["kind"].as_str(), Some("Deployment" | "DaemonSet"));
            let Some(Value::Object(metadata)) = body.pointer_mut("/spec/template/metadata").filter(|_| is_rolled)
            else {
                continue;
            };
            let mut annotations = metadata.get("annotations").and_then(Value::as_object).cloned().unwrap_or_default();
            annotations.insert(RESTARTS.into(), keys.pod_restarts.to_string().into());
            metadata.insert("annotations".into(), annotations.into());
            object.json = if object.json.ends_with('\n') { format!("{body:#}\n") } else { body.to_string() };
        }
        *sealed = Arc::new(SealedStep::seal(step));
    }
    steps
}

/// Whether two versions of a step trust or sign with different generations.
pub fn differ(one: &Step, other: &Step) -> bool {
    let other = keyed(other);
    keyed(one).iter().any(|(path, it)| other.get(path).is_some_and(|theirs| theirs != it))
}

#[derive(PartialEq)]
enum Keyed<'a> {
    Signed(u64),
    File(&'a Source),
}

fn keyed(step: &Step) -> BTreeMap<&str, Keyed<'_>> {
    let files = step.kinds().filter_map(|kind| {
        let Kind::File(file) = kind else { return None };
        let is_keyed = match file.source.as_ref()? {
            Source::Secret(secret) => KeyName::ALL.iter().any(|name| name.as_str() == secret.name),
            _ => {
                let ends = |name: &KeyName| file.path.ends_with(&format!("/{name}.crt"));
                KeyName::ALL.iter().any(ends) || file.path.ends_with("/sa.pub")
            }
        };
        is_keyed.then_some((&*file.path, Keyed::File(file.source.as_ref()?)))
    });
    step.credentials().map(|it| (&*it.certificate_path, Keyed::Signed(it.signer))).chain(files).collect()
}

/// A setting with which the API server would not follow a rotation of this key.
pub fn overridden(spec: &Spec, name: KeyName) -> Option<Fault> {
    let flags: &[&str] = match name {
        KeyName::KubernetesCa => &["client-ca-file", "kubelet-certificate-authority"],
        KeyName::EtcdCa => &["etcd-cafile"],
        KeyName::FrontProxyCa => &["requestheader-client-ca-file"],
        KeyName::ServiceAccount => &["service-account-key-file", "service-account-signing-key-file"],
        KeyName::Encryption => &["encryption-provider-config"],
    };
    spec.component_layers().find_map(|(path, components)| {
        let flag = flags.iter().find(|flag| components.apiserver.args.contains_key(**flag))?;
        let path = path.join("apiserver").join("args").join(flag);
        let problem = format!("{name} cannot be rotated while {path} takes the place of Towline's file");
        Some(Fault::new(path, problem, "take that out of the spec, or rotate only the other keys"))
    })
}

/// The folder of etcd in which the API server keeps Secrets.
pub fn secrets_in_etcd(spec: &Spec) -> String {
    let prefix = spec.component_layers().find_map(|(_, it)| match it.apiserver.args.get("etcd-prefix")? {
        Some(Arg::One(prefix)) => Some(prefix.trim_matches('/')),
        _ => None,
    });
    format!("/{}/secrets/", prefix.unwrap_or("registry")).replace("//", "/")
}
