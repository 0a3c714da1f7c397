//! Applies, prunes and probes the objects of cluster steps.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use towline_plan::advance::Found;
use towline_proto::{SealedStep, probe, resource::Kind};

use super::rejected;

struct Object {
    api: Api<DynamicObject>,
    /// Its kind and name.
    title: String,
    body: DynamicObject,
}

fn objects(client: &Client, step: &SealedStep) -> Result<Vec<Object>> {
    let object = |json: &String| {
        let body: DynamicObject = serde_json::from_str(json)?;
        let kind = GroupVersionKind::try_from(body.types.as_ref().context("an object has no kind")?)?;
        let (client, resource) = (client.clone(), ApiResource::from_gvk(&kind));
        let api = match body.namespace() {
            Some(namespace) => Api::namespaced_with(client, &namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        Ok(Object { api, title: format!("{} {}", kind.kind, body.name_any()), body })
    };
    step.kinds()
        .filter_map(|kind| if let Kind::Object(it) = kind { Some(&it.json) } else { None })
        .map(object)
        .collect()
}

pub async fn apply(client: &Client, step: Option<&SealedStep>, replaces: &[Arc<SealedStep>]) -> Result<Found> {
    let wanted = step.map(|step| objects(client, step)).transpose()?.unwrap_or_default();
    for Object { api, title, body } in &wanted {
        if let Err(error) =
            api.patch(&body.name_any(), &PatchParams::apply("towline").force(), &Patch::Apply(body)).await
        {
            return rejected(title, error);
        }
    }
    let is_wanted =
        |old: &Object| wanted.iter().any(|it| it.title == old.title && it.body.namespace() == old.body.namespace());
    for old in replaces {
        for Object { api, title, body } in objects(client, old)?.into_iter().rev().filter(|old| !is_wanted(old)) {
            match api.delete(&body.name_any(), &DeleteParams::background()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                Err(error) => return rejected(&title, error),
                Ok(_) => {}
            }
        }
    }
    Ok(Found::Done)
}

/// Passes once no pod of an older version is left, and one of this version serves.
pub async fn probe(client: &Client, step: &SealedStep) -> Result<Found> {
    let Some(probe::Kind::Deployment(path)) = step.probe.as_ref().and_then(|it| it.kind.as_ref()) else {
        return Ok(Found::Done);
    };
    let (namespace, name) = path.split_once('/').context("a Deployment is named as namespace/name")?;
    let deployment = Api::<Deployment>::namespaced(client.clone(), namespace).get(name).await?;
    let status = deployment.status.unwrap_or_default();
    let [all, updated, available] =
        [status.replicas, status.updated_replicas, status.available_replicas].map(Option::unwrap_or_default);
    Ok(if status.observed_generation >= deployment.metadata.generation && updated == all && available > 0 {
        Found::Done
    } else {
        Found::Pending(format!(
            "{available} available, {updated} of {all} up to date; see `kubectl -n {namespace} describe deployment {name}`"
        ))
    })
}
