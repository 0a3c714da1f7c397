//! The copies of the CAs that Kubernetes keeps in ConfigMaps.

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use towline_plan::{
    advance::Found,
    ledger::{KeySet, Keys},
};

use super::{none_of, pick};
use crate::errand::rejected;

const FOR_EXTENSIONS: &str = "extension-apiserver-authentication";

pub async fn published(client: &Client, set: &KeySet) -> Result<Found> {
    let lacks = |map: &ConfigMap| {
        let offered = map.data.as_ref().and_then(|data| data.get("ca.crt")).map_or("", String::as_str);
        !set.trusted.values().all(|certificate| offered.contains(certificate))
    };
    let lacking = pick(client, "metadata.name=kube-root-ca.crt", lacks).await?;
    Ok(match none_of(&lacking, "the controller manager has yet to update") {
        Found::Failed(reason) => Found::Pending(reason),
        done => done,
    })
}

/// An API server adds its CAs to this ConfigMap, and takes one out only when it expires.
pub async fn retract(client: &Client, keys: &Keys) -> Result<Found> {
    let data =
        json!({"client-ca-file": keys.kubernetes.bundle(), "requestheader-client-ca-file": keys.front_proxy.bundle()});
    let (maps, patch) =
        (Api::<ConfigMap>::namespaced(client.clone(), "kube-system"), Patch::Merge(json!({"data": data})));
    let patched = maps.patch(FOR_EXTENSIONS, &PatchParams::default(), &patch).await;
    patched.map_or_else(|error| rejected(FOR_EXTENSIONS, error), |_| Ok(Found::Done))
}
